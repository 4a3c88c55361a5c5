package noderemove

import (
	"context"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/text"
)

// Build learns the facts, makes every check and works out the steps. It changes nothing, and closes
// what it opens. Its error holds every problem that it found.
func (b *Builder) Build(ctx context.Context) (*Plan, error) {
	cfg := b.cfg
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	ctx = cfg.withLogger(ctx)
	s := newSession(ctx, cfg)
	defer s.close()
	v := &survey{session: s, thorough: true}
	if v.refuse("", s.open(ctx)); v.err() == nil {
		v.take(ctx)
	}
	if err := v.err(); err != nil {
		return nil, interrupted(ctx, err)
	}
	return v.plan(), nil
}

func (v *survey) plan() *Plan {
	p := &Plan{
		Server: v.server(), ClusterName: v.cluster.Name, Nodes: len(v.cluster.Nodes),
		Warnings: slices.Concat(v.cfg.warnings, v.warnings),
		cfg:      v.cfg, confirmed: map[string]scope{},
	}
	// The run then starts out on a survivor.
	p.cfg.apiServers, p.cfg.apiAvoid = v.apiServers, v.apiAvoid
	for i, warning := range p.Warnings {
		p.Warnings[i] = text.Line(warning)
	}
	for _, t := range v.targets {
		p.Targets = append(p.Targets, t.public())
		p.confirmed[t.Name] = scopeOf(t)
		if t.pending(StepReferences) {
			for _, ref := range v.referencesTo(t.own, v.survivors()) {
				p.References = append(p.References, ref.public(t, v.corrects(ref)))
			}
		}
	}
	for _, c := range v.etcd {
		if len(c.after.Members) > 0 && len(c.after.Members) < len(c.state.Members) {
			p.Etcd = append(p.Etcd, EtcdChange{Name: c.name, Before: c.state, After: c.after})
		}
	}
	return p
}

package noderemove

import (
	"context"
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// Build reads the cluster, runs every check and decides the steps. It changes
// nothing, and closes the connections that it opens. Its error contains every
// problem that it found.
func (b *Builder) Build(ctx context.Context) (*Plan, error) {
	cfg := b.cfg
	if cfg.hasResetGrace {
		cfg.reset.GracePeriod = new(cfg.resetGrace)
	}
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	ctx = cfg.withLogger(ctx)
	var refusals problems
	if cfg.hasSelector {
		var err error
		if cfg.names, err = cfg.match(ctx); err != nil {
			refusals.refuse("", err)
			return nil, interrupted(ctx, refusals.err())
		}
	}
	p, err := cfg.open(ctx)
	if refusals.refuse("", err); err != nil {
		return nil, interrupted(ctx, refusals.err())
	}
	defer p.session.Close()
	v := takeSurvey(ctx, &cfg, p, &refusals, true)
	if err := refusals.err(); err != nil {
		return nil, interrupted(ctx, err)
	}
	plan := v.plan(p.session.Server())
	if cfg.expectedDigest != "" && plan.Digest != cfg.expectedDigest {
		refusals.refuse("", reason.Mark(fmt.Errorf("%w: its digest is %s, not %s; review the new plan", ErrPlanOutdated, plan.Digest, cfg.expectedDigest), ErrPermanent))
		return nil, refusals.err()
	}
	return plan, nil
}

func (v *survey) plan(server string) *Plan {
	p := &Plan{
		Operation: v.cfg.operation(), Targets: []Target{}, Server: server, ClusterName: v.facts.Cluster.Name, Nodes: len(v.facts.Cluster.Nodes),
		Digest: v.digest(), Findings: v.allFindings(), cfg: *v.cfg, confirmed: map[string]scope{},
	}
	p.cfg.hints, p.cfg.unchecked = v.facts.Hints, v.unchecked
	if v.cfg.hasSelector {
		p.Selector, p.Matched = v.cfg.nodeSelector, len(v.facts.Machines.Where(v.cfg.selectsNode))
	}
	for _, t := range v.targets {
		p.Targets = append(p.Targets, t.public())
		p.confirmed[t.name] = scopeOf(t)
		if t.pending(StepReferences) {
			redirected := text.Strings(v.redirects(t))
			for _, ref := range v.facts.ReferencesTo(t.machine) {
				p.References = append(p.References, publicReference(ref, t, v.corrects(ref) || slices.Contains(redirected, ref.String())))
			}
		}
	}
	for _, c := range v.facts.Etcd {
		if after, _ := c.State.Without(v.leaving(c)...); len(after.Members) > 0 && len(after.Members) < len(c.State.Members) {
			p.Etcd = append(p.Etcd, EtcdChange{Name: c.Name, Before: c.State, After: after})
		}
	}
	return p
}

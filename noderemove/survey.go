package noderemove

import (
	"context"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/approval"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
	"github.com/kubenoderemove/kube-noderemove/internal/remaining"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
)

// survey is one look at the cluster and its hosts, with all that follows from it. Build takes one,
// and Run takes another before it acts.
type survey struct {
	*parts
	cfg *config
	// run is nil in Build.
	run     *run
	consent approval.Consent
	facts   *gather.Facts
	records *record.Cluster
	// remaining has the settings of the rest of the cluster, which the steps may correct.
	remaining *remaining.Cluster
	// volumes are the PersistentVolumes whose directories a reset must keep.
	volumes       clusterfacts.Volumes
	missingRights []string
	rightsErr     error
	targets       []*target
	findings      []Finding
	// unchecked is what is left out for lack of an optional right or an answer. It makes one finding.
	unchecked []finding.Skipped
}

// takeSurvey gathers the facts, lets each step decide, and makes the checks.
func takeSurvey(ctx context.Context, cfg *config, parts *parts, r *run, refusals *problems) *survey {
	v := &survey{parts: parts, cfg: cfg, run: r, records: &record.Cluster{Client: parts.session.Client, Log: cfg.log}}
	v.consent = v.newConsent()
	if err := v.gather(ctx); err != nil {
		refusals.refuse("", err)
		return nil
	}
	for _, m := range v.facts.Targets {
		v.targets = append(v.targets, v.newTarget(m))
	}
	if r != nil {
		v.records.Operation, v.records.Origin = operations[cfg.operation()].noun, r.origin.String()
		v.unchecked = slices.Clone(r.plan.unchecked)
	}
	if r == nil || v.facts.Forbidden != nil {
		v.reviewRights(ctx)
	}
	if v.isWhole() && len(v.missingRights) == 0 {
		v.planMoves(ctx, refusals)
		v.lookAhead(ctx, refusals)
	}
	v.check(refusals)
	if refusals.err() == nil {
		v.askCaller(ctx, refusals)
	}
	return v
}

func (v *survey) gather(ctx context.Context) (err error) {
	if v.facts, err = v.session.Gather(ctx); err != nil {
		return err
	}
	v.remaining = remaining.New(v.session, v.facts, v.cfg.On(option.UpdateSurvivors))
	if v.cfg.removes() && len(v.facts.Unknown) == 0 && v.facts.Forbidden == nil {
		if err := v.remaining.Search(ctx); err != nil {
			return err
		}
	}
	v.records.Clock, err = kube.ReadClock(ctx, v.session.Client)
	return err
}

// isWhole is false if gathering had to stop early, or met a distribution whose facts it cannot learn.
func (v *survey) isWhole() bool {
	return len(v.facts.Unknown) == 0 && v.facts.Forbidden == nil &&
		!slices.ContainsFunc(v.targets, func(t *target) bool { return t.checkDistribution() != nil })
}

// anyWill reports whether a step with one of the traits has work to do on any target.
func (v *survey) anyWill(traits trait) bool {
	return slices.ContainsFunc(v.targets, func(t *target) bool { return t.will(traits) })
}

// inspectSteps lets the built-in steps ask their components what they would do.
func (v *survey) inspectSteps(ctx context.Context, refusals *problems) {
	wait.ForEach(v.cfg.forks, v.targets, func(t *target) {
		if t.machine.Problem == nil {
			refusals.refuse(t.name, t.inspectAll(ctx, false))
		}
	})
}

// inspectAll calls either the caller's steps or the built-in ones.
func (t *target) inspectAll(ctx context.Context, custom bool) error {
	for _, s := range t.steps() {
		if b := s.base(); b.isPending() && isCustomStep(string(b.row.name)) == custom {
			if err := s.inspect(ctx); err != nil {
				return err
			}
			b.state = decideStep(s)
		}
	}
	return nil
}

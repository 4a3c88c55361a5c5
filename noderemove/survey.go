package noderemove

import (
	"context"
	"slices"
	"sync"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// survey is one look at the cluster and its hosts, with all that follows from it. Build takes one,
// and Run takes another before it acts.
type survey struct {
	cfg           *config
	facts         *gather.Facts
	caller        caller
	missingRights []string
	rightsErr     error
	targets       []*target
	findings      []Finding
	// unchecked is what is left out for lack of an optional right or an answer. It makes one finding.
	unchecked []finding.Skipped
}

// takeSurvey gathers the facts, lets each step decide, and makes the checks. Only a survey for the
// plan reviews the user's rights.
func takeSurvey(ctx context.Context, cfg *config, p *parts, refusals *problems, forPlan bool) *survey {
	facts, err := p.session.Gather(ctx)
	if refusals.refuse("", err); err != nil {
		return nil
	}
	v := &survey{cfg: cfg, facts: facts, caller: findCaller(), unchecked: slices.Clone(cfg.unchecked)}
	for _, m := range facts.Targets {
		t := &target{name: m.Name, machine: m}
		t.steps, v.targets = v.decideSteps(t), append(v.targets, t)
		t.drains = t.pending(StepDrain) && !cfg.undo
	}
	if forPlan || facts.Forbidden != nil {
		var optional sync.WaitGroup
		optional.Go(func() { v.unchecked = append(v.unchecked, reviewOptionalRights(ctx, p)...) })
		v.missingRights, v.rightsErr = kube.MissingRights(ctx, p.session.Client, v.neededRights())
		optional.Wait()
	}
	if v.isWhole() && len(v.missingRights) == 0 {
		v.lookAhead(ctx, p, cfg.previewer(p, forPlan))
	}
	v.findings = v.check(refusals)
	if v.refuseForbiddenFindings(refusals); refusals.err() == nil {
		v.askCaller(ctx, refusals)
	}
	return v
}

// isWhole is false if gathering had to stop early, or met a distribution whose facts it cannot learn.
func (v *survey) isWhole() bool {
	return len(v.facts.Unknown) == 0 && v.facts.Forbidden == nil && !slices.ContainsFunc(v.targets, func(t *target) bool {
		server, reset := v.isUnsupported(t)
		return server || reset
	})
}

// lookAhead asks the drainer and the resetter what they would do.
func (v *survey) lookAhead(ctx context.Context, p *parts, preview previewer) {
	var wg sync.WaitGroup
	defer wg.Wait()
	if preview != nil {
		wg.Go(func() { v.previewDrains(ctx, preview) })
	}
	resets := slices.DeleteFunc(slices.Clone(v.targets), func(t *target) bool { return !t.pending(StepReset) || t.machine.Problem != nil })
	if len(resets) == 0 {
		return
	}
	volumes, err := p.volumePaths(ctx)
	if err != nil {
		resets[0].inspectionErr = err
		return
	}
	wait.ForEach(v.cfg.forks, resets, func(t *target) {
		t.volumes = volumes
		t.inspection, t.inspectionErr = v.inspect(ctx, p, t)
		// With no host to ask, the resetter's word is all there is.
		if t.machine.Node == nil && v.cfg.connector == nil && len(t.inspection.Leftovers) == 0 {
			*t.state(StepReset) = StepState{Step: StepReset, Status: StatusAlreadyDone}
		}
	})
}

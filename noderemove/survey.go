package noderemove

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
)

// survey is one look at the cluster and its hosts, with all that follows from it. Build takes one,
// and Run takes another before it acts.
type survey struct {
	*parts
	cfg *config
	// run is nil in Build.
	run     *run
	facts   *gather.Facts
	records *record.Cluster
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
	if err := v.gather(ctx); err != nil {
		refusals.refuse("", err)
		return nil
	}
	for _, m := range v.facts.Targets {
		v.targets = append(v.targets, v.newTarget(m))
	}
	if r != nil {
		v.unchecked = slices.Clone(r.plan.unchecked)
	}
	if r == nil || v.facts.Forbidden != nil {
		v.reviewRights(ctx)
	}
	if v.isWhole() && len(v.missingRights) == 0 {
		var lookingAhead sync.WaitGroup
		lookingAhead.Go(func() { refusals.refuse("", v.previewDrains(ctx)) })
		v.inspectSteps(ctx, refusals)
		lookingAhead.Wait()
		for _, t := range v.targets {
			t.preview = t.relevant(t.preview)
		}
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
	if v.anyWill(wipesHost) {
		var err error
		if v.volumes, err = v.volumePaths(ctx); err != nil {
			refusals.refuse("", err)
			return
		}
	}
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

// previewDrains includes the targets that an earlier run has drained, since their data is still to lose.
func (v *survey) previewDrains(ctx context.Context) error {
	preview := v.pods.Preview
	if v.run != nil && !v.cfg.IsSet(option.FailOnWarnings) {
		preview = v.pods.PreviewLosses
	}
	targets := slices.DeleteFunc(slices.Clone(v.targets), func(t *target) bool { return t.machine.Node == nil || v.cfg.undo })
	previews, err := previewTargets(ctx, targets, preview)
	for i, preview := range previews {
		v.unchecked = append(v.unchecked, preview.Skipped...)
		targets[i].preview = preview
	}
	return err
}

type previewer func(context.Context, ...drain.Request) ([]drain.Preview, error)

func previewTargets(ctx context.Context, targets []*target, preview previewer) ([]drain.Preview, error) {
	if len(targets) == 0 {
		return nil, nil
	}
	var requests []drain.Request
	for _, t := range targets {
		requests = append(requests, t.drainRequest())
	}
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	return preview(ctx, requests...)
}

// findingCauses says which steps bring a finding of the preview about. For other codes, it is the drain.
var findingCauses = map[string]trait{
	finding.LastCopy:          evicts | wipesHost | deletesNode,
	finding.LastReflector:     wipesHost | deletesNode,
	finding.DeletedWithNode:   deletesNode,
	finding.ManagedNode:       wipesHost | deletesNode,
	drain.CodeNodeFinalizer:   deletesNode,
	drain.CodeStaleAttachment: awaitsVolumes,
}

// relevant leaves out what a preview says about the run as a whole, and about steps that will not run.
func (t *target) relevant(all drain.Preview) (kept drain.Preview) {
	if t.will(evicts) {
		kept = all
	}
	kept.Findings, kept.LeftToDo = nil, nil
	leaves := t.will(wipesHost | deletesNode)
	if leaves {
		kept.LeftToDo = all.LeftToDo
	}
	for _, f := range all.Findings {
		if f.Code == finding.LastCopy && !leaves {
			f = f.AsNotice() // its pod only waits
		}
		if f.Node != "" && t.will(cmp.Or(findingCauses[f.Code], evicts)) {
			kept.Findings = append(kept.Findings, f)
		}
	}
	return kept
}

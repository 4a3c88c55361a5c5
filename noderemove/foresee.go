package noderemove

import (
	"context"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/announce"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// previewer is one of drain's ways to look ahead.
type previewer func(context.Context, ...drain.Request) ([]drain.Preview, error)

// previewer returns the cheapest that tells a survey what it must know, or nil if it needs none.
func (c *config) previewer(p *parts, forPlan bool) previewer {
	switch {
	case c.undo:
	case forPlan || c.failsOnWarnings:
		return p.pods.Preview
	case c.isApproved():
		return p.pods.PreviewLosses
	}
	return nil
}

// previewDrains includes the targets that an earlier run has drained, since their data is still to lose.
func (v *survey) previewDrains(ctx context.Context, preview previewer) {
	var targets []*target
	var reqs []drain.Request
	for _, t := range v.targets {
		if t.drains || t.machine.Node != nil && t.is(StepDrain, StatusAlreadyDone) {
			targets, reqs = append(targets, t), append(reqs, v.drainRequest(t))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	previews, err := preview(ctx, reqs...)
	if err != nil {
		targets[0].previewErr = err
	}
	for i, preview := range previews {
		v.unchecked = append(v.unchecked, preview.Skipped...)
		targets[i].preview = targets[i].relevant(preview)
	}
}

// relevant leaves out what a preview says about the run as a whole, and about steps that will not run.
func (t *target) relevant(all drain.Preview) (kept drain.Preview) {
	if t.drains {
		kept = all
	}
	kept.Findings, kept.LeftToDo = nil, nil
	if t.pending(StepDelete) || t.pending(StepReset) {
		kept.LeftToDo = all.LeftToDo
	}
	for _, f := range all.Findings {
		applies := t.drains
		switch f.Code {
		case drain.CodeLastCopy:
			applies = t.drains || t.pending(StepDelete) || t.pending(StepReset)
		case drain.CodeNodeFinalizer:
			applies = t.pending(StepDelete)
		case drain.CodeStaleAttachment:
			applies = t.pending(StepVolumes)
		}
		if applies && f.Node != "" {
			kept.Findings = append(kept.Findings, f)
		}
	}
	return kept
}

// reviewOptionalRights notes the rights without which a run cannot show itself on the Node.
func reviewOptionalRights(ctx context.Context, p *parts) []finding.Skipped {
	missing, _ := kube.MissingRights(ctx, p.session.Client, announce.Rights()) // checkRights reports reviews that fail
	if len(missing) == 0 {
		return nil
	}
	return []finding.Skipped{{Subject: "Events and conditions on the Node", Permissions: missing}}
}

// checkNothingWasLeftOut gives the run's one finding for all that lacked an optional right or an answer.
func checkNothingWasLeftOut(v *survey, out *verdict) {
	unchecked := slices.Clone(v.unchecked)
	for _, what := range v.facts.Cluster.Unread {
		if v.cfg.removes() && v.facts.Targets.Any((*topology.Machine).IsControlPlane) {
			unchecked = append(unchecked, finding.Skipped{Subject: what, Permissions: []string{"list deployments.apps in kube-system"}})
		}
	}
	for _, f := range finding.OfSkipped(unchecked) {
		out.warn(f)
	}
}

// foreseen returns the findings about a target's drain and reset, except those that the run has made itself.
func (r *run) foreseen(t *target, made []Finding) []Finding {
	all := finding.Add(nil, t.name, slices.Concat(r.plan.confirmed[t.name].preview.Findings, t.inspection.Findings)...)
	return slices.DeleteFunc(all, func(f Finding) bool { return slices.Contains(made, f) })
}

// cleanupLeftToDo is what the plan foresaw as left to do, once the target cannot come back.
func (r *run) cleanupLeftToDo(t *target) []string {
	if t.is(StepDelete, StatusDone) || t.is(StepReset, StatusDone) {
		return r.plan.confirmed[t.name].preview.LeftToDo
	}
	return nil
}

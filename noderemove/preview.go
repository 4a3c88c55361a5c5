package noderemove

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/draining"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
)

// draining is what the preview and every step about pods start from.
func (t *target) draining() draining.Target {
	step := t.current // a drainer may report from another goroutine
	d := draining.Target{
		Options: t.cfg.Values, Consent: t.consent, Node: t.node, Drainer: t.drainer, Client: t.pods,
		Temporary: !t.cfg.resets() && !t.cfg.runs(deletesNode), Moves: t.moves, Preview: t.preview,
		Retrying: t.retrying, Warn: t.warn,
		Progress: func(message string, p *drain.Progress) {
			t.run.journal.emit(Event{Kind: EventProgress, Node: t.name, Step: step, Message: message, Progress: p})
		},
	}
	for _, other := range t.targets {
		if other.machine.Node != nil {
			d.AlsoLeaving = append(d.AlsoLeaving, other.machine.Node.Name)
		}
	}
	return d
}

func drainRequests(targets []*target) (requests []drain.Request) {
	for _, t := range targets {
		req := t.draining().Request()
		req.NoWait = req.NoWait || !t.will(evicts) // without a drain, nothing waits for unfinished work
		requests = append(requests, req)
	}
	return requests
}

// lookAhead previews the drains while the steps ask their components. It includes the targets that an
// earlier run has drained, since their data is still to lose.
func (v *survey) lookAhead(ctx context.Context, refusals *problems) {
	targets := slices.DeleteFunc(slices.Clone(v.targets), func(t *target) bool { return t.machine.Node == nil || v.cfg.undo })
	known := drain.PreviewOptions{Nodes: v.facts.Cluster.Nodes, OnlyLosses: v.run != nil && !v.cfg.IsSet(option.FailOnWarnings)}
	var err error
	if v.anyWill(wipesHost) {
		if known.Volumes, err = wait.Within(ctx, wait.CallTimeout, clusterfacts.ListVolumes, v.session.Client); err != nil {
			refusals.refuse("", err)
			return
		}
		v.volumes = clusterfacts.PathsOf(known.Volumes)
	}
	var previews []drain.Preview
	var previewing sync.WaitGroup
	requests := drainRequests(targets)
	previewing.Go(func() { previews, err = v.foresee(ctx, known, requests) })
	v.inspectSteps(ctx, refusals)
	previewing.Wait()
	refusals.refuse("", err)
	for i, preview := range previews {
		t := targets[i]
		v.unchecked, t.preview = append(v.unchecked, preview.Skipped...), t.relevant(preview)
		for _, s := range t.steps() {
			if b := s.base(); b.row.has(evicts) { // its time limit depends on the pods
				b.state = decideStep(s)
			}
		}
	}
}

// foresee counts the Nodes that other runs are removing as gone.
func (p *parts) foresee(ctx context.Context, options drain.PreviewOptions, requests []drain.Request) ([]drain.Preview, error) {
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	options.IsLeaving = record.IsLeaving
	return p.pods.PreviewWith(ctx, options, requests...)
}

// findingCauses says which steps bring a finding of the preview about. For other codes, it is the drain.
var findingCauses = map[string]trait{
	finding.LastCopy:        evicts | wipesHost | deletesNode,
	finding.LastReflector:   wipesHost | deletesNode,
	finding.DeletedWithNode: deletesNode,
	finding.ManagedNode:     wipesHost | deletesNode,
	finding.NodeFinalizer:   deletesNode,
	finding.ReleasedPod:     onNode,
	finding.StaleAttachment: awaitsVolumes,
}

// relevant leaves out what a preview says about the run as a whole, and about steps that will not run.
func (t *target) relevant(all drain.Preview) (kept drain.Preview) {
	if t.will(evicts) {
		kept = all
	}
	kept.Findings, kept.LeftToDo = nil, nil
	if t.will(wipesHost | deletesNode) {
		kept.LeftToDo = all.LeftToDo
	}
	for _, f := range all.Findings {
		causes := cmp.Or(findingCauses[f.Code], evicts)
		if f.IsLoss() && causes == evicts && !t.now().WasDrained() { // a pod that no drain takes away ends with its node
			causes |= wipesHost | deletesNode
		}
		if f.Node != "" && t.will(causes) {
			kept.Findings = append(kept.Findings, f)
		}
	}
	return kept
}

// previewLifetime is how long an answer about losses is good for.
const previewLifetime = 5 * time.Second

// checkLosses asks the cluster again what the targets would lose together. It returns an error for each.
func (r *run) checkLosses(ctx context.Context, targets ...*target) []error {
	previews, err := r.survey.foresee(ctx, drain.PreviewOptions{OnlyLosses: true}, drainRequests(targets))
	if err != nil {
		return slices.Repeat([]error{fmt.Errorf("checking for losses: %w", err)}, len(targets))
	}
	errs := make([]error, len(targets))
	for i, t := range targets {
		t.previewed = time.Now()
		latest := t.relevant(previews[i])
		if t.will(evicts) {
			t.preview = latest
		}
		losses := finding.Add(nil, t.name, finding.Where(latest.Findings, Finding.IsLoss)...)
		errs[i] = t.consent.Judge(losses)
		if errs[i] == nil {
			r.journal.warn(t.name, StepCheck, losses...)
		}
		// The plan has named what this user may never check.
		r.journal.warn("", StepCheck, finding.OfSkipped(slices.DeleteFunc(previews[i].Skipped, finding.Skipped.LacksPermission))...)
	}
	return errs
}

// checkLossesAfterCordon sees every pod that has arrived since the plan, and the cordons of other runs.
// Later batches count too, since they will take their room away.
func (r *run) checkLossesAfterCordon(ctx context.Context, batch, all []*target) {
	waiting := slices.DeleteFunc(slices.Clone(all), func(t *target) bool {
		return !t.will(evicts) || t.node.IsGone() || !r.mayGoOn(ctx, t, StepCheck)
	})
	for i, err := range r.checkLosses(ctx, waiting...) {
		if slices.Contains(batch, waiting[i]) {
			r.stop(ctx, waiting[i], StepCheck, r.explain(ctx, err))
		}
	}
}

// guardLosses stops the run before a loss that has appeared since it last looked.
func (t *target) guardLosses(ctx context.Context) error {
	if err := t.node.Refresh(ctx); err != nil || t.node.IsGone() {
		return err
	}
	return t.run.checkLosses(ctx, t)[0]
}

// guardPointOfNoReturn is the last look for losses, while an undo is still possible.
func (t *target) guardPointOfNoReturn(ctx context.Context) error {
	if t.checkCanUndo() != nil {
		return nil //nolint:nilerr // It is too late to avoid a loss, so the removal should finish.
	}
	return t.guardLosses(ctx)
}

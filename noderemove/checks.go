package noderemove

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/kube/lease"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
)

// checks are made by Build, and again by Run before any change. A check that concerns one step is
// a method of that step instead.
var checks = []check{
	{cluster: checkNames, early: true},
	{target: checkDistribution, early: true},
	{target: checkNodeIsTheExpectedOne, early: true},
	{target: checkTargetIsKnown, early: true, only: onEviction},
	{cluster: checkRights, early: true},
	{cluster: checkCallersWarnings},
	{cluster: checkNothingWasLeftOut},
	{cluster: checkSameCluster},
	{cluster: checkEtcdAnswered, only: onRemoval},
	{cluster: checkAnotherAPIServerRemains, only: onRemoval},
	{cluster: checkQuorum, only: onRemoval},
	{cluster: checkRebootKeepsQuorum, only: []Operation{OperationDrain}},
	{cluster: checkNobodyIsCutOff, only: onRemoval},
	{target: checkIsNoJumpHost, only: onRemoval},
	{target: checkDoesNotRunTheCaller, only: onEviction},
	{target: checkMovesAreFinished},
	{target: checkSteps, only: onEviction},
	{target: checkPreview, only: onEviction},
	{target: checkUndo, only: []Operation{OperationUndo}},
}

// check reads a survey and gives a verdict. It sets no state, so the order of the checks decides
// only the order of the messages.
type check struct {
	// Either cluster is called once, or target is called for each target.
	cluster func(*survey, *verdict)
	target  func(*target, *verdict)
	// early checks also run on a survey that is not whole.
	early bool
	// only names the operations that make the check. Nil means all.
	only []Operation
}

var (
	onRemoval  = []Operation{OperationRemove}
	onEviction = []Operation{OperationRemove, OperationDrain}
)

// verdict collects what the checks say about one target, or about the run as a whole.
type verdict struct {
	node     string
	refusals *problems
	findings []Finding
}

func (out *verdict) refuse(err error) { out.refusals.refuse(out.node, err) }
func (out *verdict) warn(findings ...Finding) {
	out.findings = finding.Add(out.findings, out.node, findings...)
}

// check makes the checks, and then judges what they have found.
func (v *survey) check(refusals *problems) {
	out := &verdict{refusals: refusals}
	for _, c := range checks {
		switch {
		case !c.early && !v.isWhole(), c.only != nil && !slices.Contains(c.only, v.cfg.operation()):
		case c.cluster != nil:
			out.node = ""
			c.cluster(v, out)
		default:
			for _, t := range v.targets {
				out.node = t.name
				c.target(t, out)
			}
		}
	}
	v.findings = out.findings
	refusals.refuse("", v.consent.Judge(v.findings))
	if !v.cfg.undo {
		v.consent.RefuseForbidden(v.findings, refusals.refuse)
	}
}

func checkSteps(t *target, out *verdict) {
	for _, s := range t.steps() {
		s.check(out)
	}
}

// checkPreview also keeps the plan's notices for the report, since a run asks only about losses.
func checkPreview(t *target, out *verdict) {
	out.warn(t.preview.Findings...)
	if t.run != nil {
		out.warn(finding.Where(t.run.plan.previews[t.name].Findings, func(f Finding) bool { return !f.IsLoss() })...)
	}
}

func checkCallersWarnings(v *survey, out *verdict) {
	for _, warning := range v.cfg.warnings {
		out.warn(finding.New("caller", "%s", warning))
	}
}

// reviewRights asks for every right at once, so that none is found to be missing halfway through a run.
func (v *survey) reviewRights(ctx context.Context) {
	var optional sync.WaitGroup
	defer optional.Wait()
	optional.Go(func() {
		if missing, _ := kube.MissingRights(ctx, v.session.Client, record.OptionalRights()); len(missing) > 0 {
			v.unchecked = append(v.unchecked, finding.Skipped{Subject: "Events and conditions on the Node", Permissions: missing})
		}
	})
	v.missingRights, v.rightsErr = kube.MissingRights(ctx, v.session.Client, v.neededRights())
}

func (v *survey) neededRights() []kube.Right {
	rights := append(clusterfacts.Rights(), kube.Right{Verb: "patch", Resource: "nodes"})
	if !v.cfg.drainOnly && v.facts.Targets.Any((*topology.Machine).IsControlPlaneOrEtcd) {
		rights = append(rights, lease.Rights()...)
	}
	for _, row := range v.cfg.steps {
		needs := row.rights
		if v.cfg.undo {
			needs = row.undoRights
		}
		if needs != nil && v.cfg.includes(row) && v.cfg.chooses(row) {
			rights = append(rights, slices.DeleteFunc(needs(v), func(r kube.Right) bool { return slices.Contains(rights, r) })...)
		}
	}
	return rights
}

func checkRights(v *survey, out *verdict) {
	switch {
	case len(v.missingRights) > 0:
		out.refuse(fmt.Errorf("%w; grant this user: %s", ErrPermission, strings.Join(v.missingRights, ", ")))
	case v.facts.Forbidden != nil:
		out.refuse(fmt.Errorf("%w: %w", ErrPermission, v.facts.Forbidden))
	case v.rightsErr != nil:
		out.warn(finding.New(finding.NotChecked, "the API server did not report whether this user has every permission: %v", v.rightsErr))
	}
}

// checkNothingWasLeftOut gives the run's one finding for all that lacked an optional right or an answer.
func checkNothingWasLeftOut(v *survey, out *verdict) {
	out.warn(finding.OfSkipped(slices.Concat(v.unchecked, v.remaining.Skipped()))...)
}

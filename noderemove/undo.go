package noderemove

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/handover"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
)

// undoTimeout bounds what is still done after cancellation. It includes the start of an API server.
const undoTimeout = handover.StartTimeout + time.Minute

// undoStep lets the runner take a step back as it would run any other.
type undoStep struct {
	baseStep
	of step
}

func (s *undoStep) applies() bool {
	if s.machine.Node == nil {
		return false
	}
	status, _ := s.of.decideUndo()
	return status != unlisted
}

func (s *undoStep) decide() (Status, string)                { return s.of.decideUndo() }
func (s *undoStep) act(ctx context.Context) (string, error) { return s.of.undo(ctx) }

// planUndo goes through the steps backwards. From here on, each read of the Node checks that it is not too late.
func (t *target) planUndo() {
	t.node.Require(t.checkCanUndo)
	for _, of := range slices.Backward(t.removal) {
		row := of.base().row
		s := &undoStep{of: of}
		s.target, s.row = t, stepRow{name: cmp.Or(row.undoName, "undo-"+row.name), traits: undoes}
		s.state = decideStep(s)
		t.undoing = append(t.undoing, s)
	}
}

// checkCanUndo is the point of no return: it fails once any run has taken the target past it.
func (t *target) checkCanUndo() error {
	if t.machine.Missing {
		return nil // ignore_missing: there is nothing to put back, and nothing to finish
	}
	why := ""
	for _, s := range slices.Backward(t.removal) {
		why = cmp.Or(why, s.passed())
	}
	noted := t.node.Record()
	if i := slices.IndexFunc(noted.Began, isCustomStep); i >= 0 {
		why = cmp.Or(why, "the step "+text.Line(noted.Began[i])+" has begun")
	}
	if noted.Inherited && record.WentPastDrain(t.node.Node()) {
		why = cmp.Or(why, "version 1.0 took it past the drain, and did not record how far")
	}
	if why == "" {
		return nil
	}
	return fmt.Errorf("%w, because %s; to finish the removal, run it again; the machine can then join as a new node", ErrCannotUndo, why)
}

// isCustomStep is true for the name of a [CustomStep], which may have destroyed the machine.
func isCustomStep(name string) bool {
	return !slices.ContainsFunc(steps, func(row stepRow) bool { return string(row.name) == name })
}

func checkUndo(t *target, out *verdict) {
	if err := t.checkCanUndo(); err != nil || t.machine.Node == nil {
		out.refuse(err)
		return
	}
	for _, s := range t.removal {
		s.checkUndo(out)
	}
}

func (t *target) isUndone() bool { return t.undoing != nil && areComplete(t.undoing) }

// canUndo reports whether an undo would find something to take back, and be allowed to. A write
// whose answer was lost may have left a record that this run has not seen.
func (t *target) canUndo() bool {
	return !t.node.IsGone() && t.checkCanUndo() == nil && (t.node.HasRecord() || t.isTouched() && !t.isUndone())
}

// undoAfterFailure is uncordon_on_failure. It also takes back the cordon of a run that has met a
// loss before its first eviction, since that cordon may be what leaves another run's pods no room.
func (r *run) undoAfterFailure(ctx context.Context, t *target) {
	metLoss := errors.Is(r.problems.err(), ErrLossNotAccepted) && t.node.StartedIt() && !t.hasBegun(evicts)
	lostLock := t.machine.IsControlPlaneOrEtcd() && errors.Is(context.Cause(ctx), ErrLock) // its new holder may be removing the host
	if r.cfg.undo || !t.stopped || !r.cfg.On(option.UncordonOnFailure) && !metLoss || lostLock || !t.canUndo() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	t.node.Require(t.checkCanUndo)
	if err := t.node.Refresh(ctx); errors.Is(err, ErrCannotUndo) || errors.Is(err, ErrPlanOutdated) {
		return
	}
	t.planUndo()
	t.stopped = false
	for _, s := range listed(t.undoing) {
		r.step(ctx, s)
	}
	if t.isUndone() {
		out := &verdict{refusals: &problems{}}
		checkUndo(t, out)
		t.warn(append(out.findings, finding.New("uncordoned", "its removal stopped, and has been undone"))...)
	}
}

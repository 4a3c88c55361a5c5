package noderemove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// undoTimeout bounds what is still done after cancellation. It includes the start of an API server.
const undoTimeout = startTimeout + time.Minute

// reversal takes back what any run has done in one step. It goes by the Node's record and the
// facts, and not by what this process remembers.
type reversal struct {
	decide func(*survey, *target) (Status, string)
	rights func(*survey) []kube.Right
	act    func(context.Context, *run, *target) (string, error)
}

// undoSteps is the table of steps backwards.
func (c *config) undoSteps() (rows []step) {
	for _, s := range slices.Backward(c.builtIn) {
		if s.undo.act != nil {
			rows = append(rows, step{
				name: s.name, tag: s.tag, onNode: true, applies: s.applies, rights: s.undo.rights,
				decide: s.undo.decide, guard: guardUndo, act: s.undo.act,
			})
		}
	}
	return rows
}

// whyNoUndo says what has taken a target past the point of no return, or returns "".
func (v *survey) whyNoUndo(t *target) string {
	if t.machine.Missing {
		return "" // ignore_missing: there is nothing to put back, and nothing to finish
	}
	for _, s := range slices.Backward(v.cfg.builtIn) {
		if s.passed != nil {
			if why := s.passed(v, t); why != "" {
				return why
			}
		}
	}
	for _, name := range t.machine.Record().Began {
		if v.cfg.isForeignStep(name) {
			return "the step " + text.Line(name) + " has begun"
		}
	}
	return ""
}

// isForeignStep is true for a [CustomStep], which may have destroyed the machine.
func (c *config) isForeignStep(name string) bool {
	return !slices.ContainsFunc(c.builtIn, func(s step) bool { return string(s.name) == name })
}

func cannotUndo(why string) error {
	return fmt.Errorf("%w, because %s; to finish the removal, run it again; the machine can then join as a new node", ErrCannotUndo, why)
}

func checkCanUndo(v *survey, t *target, out *verdict) {
	m, record := t.machine, t.machine.Record()
	if why := v.whyNoUndo(t); why != "" {
		out.refuse(cannotUndo(why))
		return
	}
	if m.Node == nil {
		return
	}
	if t.pending(StepAPIServer) || record.HasBegun(string(StepAPIServer)) && m.Host == nil {
		if m.Problem != nil {
			out.refuse(fmt.Errorf("cannot start its API server again: %w", m.Problem))
		} else if m.Host == nil {
			out.refuse(reason.Invalid("starting its API server again needs a way to reach the host: call WithSSH or WithConnector"))
		}
	}
	if record.Inherited {
		out.warn(finding.New("unknown-history", "version 1.0 did a part of this removal, and did not record whether the cordon and the label %s existed before it",
			corev1.LabelNodeExcludeBalancers).WithRemedy("compare the plan with the state that the Node should have"))
	}
	if m.Node.Spec.Unschedulable && !record.Cordoned {
		out.warn(finding.New("stays-cordoned", "it remains cordoned, because nothing shows that a removal cordoned it").
			WithRemedy("if it should accept pods again, run kubectl uncordon %s", m.Node.Name))
	}
	if slices.ContainsFunc(m.Node.Spec.Taints, topology.IsOutOfService) && !record.Tainted {
		out.warn(keepsTaint(m.Node))
	}
	if record.HasBegun(string(StepRedirect)) || record.HasBegun(string(StepEtcd)) || record.HasBegun(string(StepReferences)) {
		out.warn(finding.New("settings-stay", "settings that the removal has pointed at other servers are not changed back").
			WithRemedy("to use this host again, add it to them, for example with Kubespray's cluster.yml"))
	}
}

func keepsTaint(node *corev1.Node) Finding {
	return finding.New("out-of-service", "it keeps the taint %s", corev1.TaintNodeOutOfService).
		WithRemedy("before the machine is started again, run kubectl taint node %s %s-", node.Name, corev1.TaintNodeOutOfService)
}

// guardUndo reads the record again, since a worker's removal takes no lock and may still be running.
func guardUndo(ctx context.Context, r *run, t *target) error {
	node, err := r.parts.sameNode(ctx, t)
	if kube.IsGone(err) {
		return cannotUndo("its Node has been deleted")
	} else if err != nil {
		return err
	}
	t.machine.Node = node
	if why := r.survey.whyNoUndo(t); why != "" {
		return cannotUndo(why)
	}
	return nil
}

// undoIfAsked is uncordon_on_failure. It runs after cancellation too.
func (r *run) undoIfAsked(ctx context.Context, t *target) {
	if !r.cfg.uncordonOnFailure || !t.stopped || t.irreversible || t.machine.Node == nil {
		return
	}
	if t.machine.IsControlPlaneOrEtcd() && errors.Is(context.Cause(ctx), ErrLock) {
		return // the run that has the lock now may be removing it
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	for _, s := range r.cfg.undoSteps() {
		if s.applies != nil && !s.applies(r.survey, t) {
			continue
		}
		err := s.guard(ctx, r, t)
		if errors.Is(err, ErrCannotUndo) || errors.Is(err, ErrNodeReplaced) {
			return
		}
		if _, touched := topology.RecordOn(t.machine.Node); err == nil && touched {
			if status, _ := s.decide(r.survey, t); status == StatusPending {
				_, err = s.act(ctx, r, t)
				t.undone = err == nil && s.name == StepCordon
			}
		}
		if err != nil {
			r.problems.add(t.name, s.name, fmt.Errorf("undoing it: %w", err))
			return
		}
	}
}

package noderemove

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/announce"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

// waitEventPause is how long a step waits before an Event says so. It doubles, to spare the API.
const waitEventPause, longestWaitEventPause = 5 * time.Second, 5 * time.Minute

// eventNoun begins the reason of each Kubernetes Event, as in RemovalStarted.
var eventNoun = map[Operation]string{OperationRemove: "Removal", OperationDrain: "Drain", OperationUndo: "Undo"}

func (r *run) announceEvent(ctx context.Context, node *corev1.Node, eventType, what, message string) {
	if noun := eventNoun[r.cfg.operation()]; node != nil {
		r.announcer.Event(ctx, node, eventType, noun+what, noun+" "+message)
	}
}

func (r *run) setPhase(ctx context.Context, t *target, phase announce.Phase) {
	if t.machine.Node != nil && t.phase != phase {
		t.phase = phase
		r.announcer.SetPhase(ctx, t.machine.Node, phase, eventNoun[r.cfg.operation()]+" started "+r.origin.String())
	}
}

// announceStep is called just before a step acts. Call the result when the step has ended.
func (r *run) announceStep(ctx context.Context, t *target, s step) (ended func()) {
	if !t.announced {
		t.announced = true
		r.announceEvent(ctx, t.machine.Node, corev1.EventTypeNormal, "Started", "started "+r.origin.String())
	}
	if !r.cfg.undo && t.drains && s.tag == tagPreRemove {
		r.setPhase(ctx, t, announce.Draining)
	} else if t.phase == announce.Draining {
		r.setPhase(ctx, t, announce.Drained)
	}
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	node := t.machine.Node // the step may read it again meanwhile
	watching.Go(func() {
		said := ""
		for pause := waitEventPause; wait.Sleep(ctx, pause) == nil; {
			if now := r.journal.doing(t.name); now != said {
				said, pause = now, min(2*pause, longestWaitEventPause)
				r.announceEvent(ctx, node, corev1.EventTypeNormal, "Waiting", "is in the step "+string(s.name)+": "+now)
			}
		}
	})
	return func() { cancel(); watching.Wait() }
}

func (r *run) announceEnd(ctx context.Context, t *target) {
	switch {
	case !t.announced:
	case t.complete():
		if t.phase == announce.Draining {
			r.setPhase(ctx, t, announce.Drained)
		}
		r.announceEvent(ctx, t.machine.Node, corev1.EventTypeNormal, "Finished", "finished. "+r.stateOf(t))
	default:
		if t.phase == announce.Draining {
			r.setPhase(ctx, t, announce.Stopped)
		}
		why := "it was interrupted, or another node failed"
		if i := slices.IndexFunc(t.steps, func(s StepState) bool { return s.Status == StatusFailed }); i >= 0 {
			why = "the step " + string(t.steps[i].Step) + " failed: " + t.steps[i].Detail
		}
		r.announceEvent(ctx, t.machine.Node, corev1.EventTypeWarning, "Stopped", "stopped. "+r.stateOf(t)+" It stopped because "+why)
	}
}

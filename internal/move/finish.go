package move

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubectl/pkg/util/podutils"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

// finish follows the creation of the moved volumes.
func (a *attempt) finish(ctx context.Context) error {
	if a.to == nil {
		return fmt.Errorf("the volumes have moved to %s, and that Node has been deleted", a.To)
	}
	for i, saved := range a.intent.Volumes {
		if !hasLeft(saved, a.from) {
			a.intent.Volumes[i] = relocated(saved, a.from, a.to)
		}
	}
	if err := a.save(ctx, a.intent); err != nil {
		return err
	}
	for _, moved := range a.intent.Volumes {
		if err := a.onCopy(ctx, moved, "release"); err != nil {
			return err
		}
		if err := a.bind(ctx, moved, a.To); err != nil {
			return err
		}
		if err := a.endReservation(ctx, moved, true); err != nil {
			return err
		}
	}
	if a.ReadyTimeout > 0 {
		if err := a.awaitReady(ctx); err != nil {
			return fmt.Errorf("the volumes have moved to %s, but their pods are not ready: %w", a.To, err)
		}
	}
	return a.forget(ctx)
}

func (a *attempt) awaitReady(ctx context.Context) error {
	// A controller creates a pod in a moment, unless its workload has been scaled down or has ended.
	const creationTime = 30 * time.Second
	start, reported := time.Now(), time.Time{}
	return wait.Until(ctx, a.ReadyTimeout, 2*wait.Pause, func(ctx context.Context) error {
		users, err := a.users(ctx, a.intent.Volumes)
		waiting := slices.DeleteFunc(slices.Clone(users), isReady)
		switch ready := len(users) - len(waiting); {
		case err != nil:
			return err
		case ready >= a.Ready || len(waiting) == 0 && time.Since(start) > creationTime:
			return nil
		case len(waiting) == 0:
			err = errors.New("no pod has been created yet")
		default:
			err = fmt.Errorf("%s is %s", nameOf(waiting[0]), whyNotReady(waiting[0]))
		}
		if time.Since(reported) >= reportEvery {
			a.Progress(fmt.Sprintf("waiting for the pods to be ready on %s: %v", a.To, err))
			reported = time.Now()
		}
		return err
	})
}

// retreat follows a failure. It always gives the claims their volumes back. That is safe even without
// the lock, because only one volume can have the name. All else is left to a run that has the lock.
func (a *attempt) retreat(ctx context.Context, cause error) error {
	brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), restoreTimeout)
	defer cancel()
	unmoved, err := a.restoreAll(brief)
	switch {
	case err != nil:
		return fmt.Errorf("%w; a claim may be Lost until you run the command again, or with --undo: %w", cause, err)
	case ctx.Err() != nil || len(unmoved) < len(a.intent.Volumes) || a.Guard(ctx) != nil:
		return cause
	}
	if err := a.abandon(ctx); err != nil {
		cause = fmt.Errorf("%w; %s", cause, err.Error())
	}
	return fmt.Errorf("%w; the data is still on %s, where its pods start again after --undo", cause, a.from.Name)
}

// abandon ends a move whose volumes exist. A spare volume is offered again only once it is empty.
func (a *attempt) abandon(ctx context.Context) error {
	var left error
	for _, saved := range a.intent.Volumes {
		pv, err := a.volume(ctx, saved.Name)
		if err != nil {
			return err
		}
		if pv == nil || !a.isOriginal(pv, saved) { // The copy may be the current one.
			continue
		}
		if err := a.bind(ctx, saved, a.from.Name); err != nil {
			return err
		}
		if err := a.onCopy(ctx, saved, "discard"); err != nil {
			left = errors.Join(left, fmt.Errorf("%w from %s on %s: %w", ErrCopyLeft, pathOf(saved), a.To, err))
		} else if err := a.endReservation(ctx, saved, false); err != nil {
			return err
		}
	}
	if left != nil {
		return left
	}
	return a.forget(ctx)
}

func isReady(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && podutils.IsPodReady(pod) }

func whyNotReady(pod *corev1.Pod) string {
	for _, container := range pod.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil {
			return text.Line("in " + waiting.Reason)
		}
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			return "not scheduled: " + text.Cut(text.Line(c.Message), 200)
		}
	}
	return "not ready"
}

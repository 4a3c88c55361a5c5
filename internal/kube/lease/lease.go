// Package lease is the lock that keeps two runs from changing the control plane at once.
//
// It uses the Lease as client-go's leader election does, so the two exclude each other. It does not
// use that package, whose elector silently takes a Lease again after it has lost it.
package lease

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"

	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// The Lease.
const (
	Namespace = metav1.NamespaceSystem
	Name      = "noderemove"

	fullName = "the Lease " + Namespace + "/" + Name
	// lastHolder still names a run after it has released the Lease.
	lastHolder = "kube-noderemove/last-holder"
)

var (
	// ErrNoAPI means that the wait ended, or the lock was lost, because no API server answered any more.
	ErrNoAPI = errors.New("no API server is responding")
	// ErrLost means that another run may have changed the cluster since the lock was taken.
	ErrLost = reason.Mark(errors.New("this run lost the lock"), reason.ErrLock)

	errReleased = errors.New("this run has released the lock")
)

// Rights are the permissions that the lock needs.
func Rights() (rights []kube.Right) {
	for verb, name := range map[string]string{"create": "", "get": Name, "update": Name} {
		rights = append(rights, kube.Right{Verb: verb, Group: coordinationv1.GroupName, Resource: "leases",
			Namespace: Namespace, Name: name})
	}
	return rights
}

// Config sets how the lock is acquired and held.
type Config struct {
	// Duration is how long the lock remains held after its holder is killed, in
	// whole seconds. A holder that cannot renew for four fifths of that stops, so
	// it has stopped before anyone else starts.
	Duration time.Duration
	// Timeout bounds the wait for another holder that is alive.
	Timeout time.Duration
	// Waiting, if set, is told of each other holder.
	Waiting func(holder string)
	// Lost, if set, is called once if the lock is lost before its release. It must not use the Lock.
	Lost func(error)
}

func (c Config) period() time.Duration      { return c.Duration / 15 }
func (c Config) callTimeout() time.Duration { return c.Duration / 3 }

// Lock is a lock that [Hold] has taken. It is safe for concurrent use.
//
// Its identity is unique, and after Hold it is written only over a version of the Lease that has it
// already. So a renewal that succeeds proves, without any clock, that there was no other holder.
type Lock struct {
	cfg      Config
	leases   coordinationclient.LeaseInterface
	identity string

	// life ends when the lock is lost or released, and its cause says which.
	life    context.Context
	end     context.CancelCauseFunc
	keeper  sync.WaitGroup
	release sync.Once

	// turn is held during a renewal, and guards the Lease as it was last written, and when.
	turn    chan struct{}
	written *coordinationv1.Lease
	renewed time.Time
}

// Check renews the Lease, and returns nil only if no other run has held it since [Hold]. After it
// has returned [ErrLost], it always does, even if ctx has ended. A nil Lock always passes.
func (l *Lock) Check(ctx context.Context) error {
	if l == nil {
		return nil
	}
	if l.life.Err() != nil {
		return context.Cause(l.life)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(l.life, func() { cancel(context.Cause(l.life)) })()
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	for l.life.Err() == nil {
		// The last try starts after the deadline, so that a process which was frozen learns what happened.
		left := time.Until(l.renewed.Add(l.cfg.Duration * 2 / 3))
		timeout := min(left, l.cfg.callTimeout())
		if left <= 0 {
			timeout = 2 * l.cfg.period()
		}
		switch err := l.renew(ctx, timeout); {
		case err == nil:
			return context.Cause(l.life)
		case errors.Is(err, ErrLost):
			l.lose(err)
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case left <= 0:
			// The cause is not wrapped, or its deadline would pass for the caller's own.
			l.lose(reason.Mark(fmt.Errorf("%w: %s could not be renewed: %s", ErrLost, fullName, err.Error()), ErrNoAPI))
		default:
			_ = wait.Sleep(ctx, l.cfg.period()/4) // the next try notices if ctx has ended
		}
	}
	return context.Cause(l.life)
}

// Explain prefers the loss of the lock to an error that may only be the other run's doing.
func (l *Lock) Explain(ctx context.Context, err error) error {
	if err == nil || errors.Is(err, reason.ErrLock) {
		return err
	}
	switch lockErr := l.Check(ctx); {
	case !errors.Is(lockErr, reason.ErrLock):
		return err
	case errors.Is(lockErr, ErrNoAPI) && !errors.Is(err, context.Canceled): // both may have one cause
		return fmt.Errorf("%w; meanwhile, %w", err, lockErr)
	default:
		return lockErr
	}
}

func (l *Lock) renew(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := l.write(ctx, l.written.DeepCopy()); !apierrors.IsConflict(err) && !kube.IsGone(err) {
		return err
	}
	// A conflict may also come from a write of our own whose answer was lost.
	lease, err := l.leases.Get(ctx, Name, metav1.GetOptions{})
	switch {
	case kube.IsGone(err):
		return fmt.Errorf("%w: %s was deleted", ErrLost, fullName)
	case err != nil:
		return err
	case holderOf(lease) == l.identity:
		return l.write(ctx, lease)
	case holderOf(lease) != "":
		return fmt.Errorf("%w to %s, which now holds %s", ErrLost, text.Line(holderOf(lease)), fullName)
	}
	if last := lease.Annotations[lastHolder]; last != "" && last != l.identity {
		return fmt.Errorf("%w to %s, which took %s and has released it", ErrLost, text.Line(last), fullName)
	}
	return fmt.Errorf("%w: another run or a person took %s and has released it", ErrLost, fullName)
}

// write fails with a conflict if the Lease has changed or been deleted since it was read.
func (l *Lock) write(ctx context.Context, lease *coordinationv1.Lease) error {
	now := time.Now()
	lease.Spec.RenewTime = new(metav1.NewMicroTime(now))
	lease, err := l.leases.Update(ctx, lease, metav1.UpdateOptions{})
	if err == nil {
		l.written, l.renewed = lease, now
	}
	return err
}

func (l *Lock) lose(err error) {
	err = fmt.Errorf("%w; the cluster may have changed, so run the command again to make a new plan", err)
	l.end(err)
	if errors.Is(context.Cause(l.life), err) && l.cfg.Lost != nil {
		l.cfg.Lost(err)
	}
}

func (l *Lock) keep() {
	for wait.Sleep(l.life, l.cfg.period()) == nil {
		_ = l.Check(l.life) // a loss ends life, and Lost is told
	}
}

// Release frees the Lease, unless another run holds it. If that fails, the Lease expires by itself.
func (l *Lock) Release() {
	l.release.Do(func() {
		l.end(errReleased)
		l.keeper.Wait()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(l.life), l.cfg.callTimeout())
		defer cancel()
		_ = kube.Retry(ctx, func(ctx context.Context) error {
			lease, err := l.leases.Get(ctx, Name, metav1.GetOptions{})
			if err != nil || holderOf(lease) != l.identity {
				return err
			}
			lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds = new(""), new(int32(1))
			_, err = l.leases.Update(ctx, lease, metav1.UpdateOptions{})
			return err
		})
	})
}

func holderOf(lease *coordinationv1.Lease) string { return ptr.Deref(lease.Spec.HolderIdentity, "") }

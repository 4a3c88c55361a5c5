package lease

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// Hold waits for the lock. It stays held until it is released or lost, even if
// ctx ends, so that the holder can finish its work safely.
func Hold(ctx context.Context, client kubernetes.Interface, cfg Config) (*Lock, error) {
	host, _ := os.Hostname()
	l := &Lock{
		cfg: cfg, leases: client.CoordinationV1().Leases(Namespace), turn: make(chan struct{}, 1),
		identity: fmt.Sprintf("%s/pid-%d/%s", host, os.Getpid(), rand.Text()[:8]),
	}
	l.life, l.end = context.WithCancelCause(context.WithoutCancel(ctx))
	w := &waiter{lock: l, start: time.Now(), answered: time.Now()}
	if err := w.await(ctx); err != nil {
		l.end(err)
		if w.wrote { // the write may have taken effect
			l.Release()
		}
		switch {
		case errors.Is(err, ErrNoAPI):
			// The other run has removed every control plane that this one meant to keep.
			return nil, fmt.Errorf("%w: %w", reason.ErrLastControlPlane, err)
		case ctx.Err() == nil:
			return nil, fmt.Errorf("%w: %w", reason.ErrLock, err)
		}
		return nil, err
	}
	l.keeper.Go(l.keep)
	return l, nil
}

// waiter is what has been seen of the Lease during the wait for it.
type waiter struct {
	lock            *Lock
	start, answered time.Time
	wrote           bool

	// holder's renewal was first seen at seen. It expires by our clock, since the holder's may differ.
	holder        string
	renewal, seen time.Time
	// alive means that a holder has been seen to renew.
	alive bool
}

func (w *waiter) await(ctx context.Context) error {
	cfg := w.lock.cfg
	for {
		taken, err := w.try(ctx)
		waited := time.Since(w.start)
		switch {
		case taken:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err):
			return err
		case err != nil && time.Since(w.answered) > cfg.Duration:
			return fmt.Errorf("%w: %w", ErrNoAPI, err)
		case err != nil && waited > cfg.Timeout+2*cfg.Duration:
			return fmt.Errorf("%s cannot be written: %w", fullName, err)
		// A killed holder's Lease is waited out, however short the timeout is.
		case err == nil && waited >= cfg.Timeout && (w.alive || waited >= 2*cfg.Duration):
			return fmt.Errorf("%s still holds %s after %s (lock_timeout)", text.Line(w.holder), fullName, cfg.Timeout)
		}
		if err := wait.Sleep(ctx, cfg.period()); err != nil {
			return err
		}
	}
}

func (w *waiter) try(ctx context.Context) (taken bool, err error) {
	l := w.lock
	ctx, cancel := context.WithTimeout(ctx, l.cfg.callTimeout())
	defer cancel()
	lease, err := l.leases.Get(ctx, Name, metav1.GetOptions{})
	missing := kube.IsGone(err)
	if missing {
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: Name}}
	} else if err != nil {
		return false, err
	}
	if w.answered = time.Now(); w.heldByAnother(lease) {
		return false, nil
	}
	w.wrote, l.renewed = true, time.Now()
	now := new(metav1.NewMicroTime(l.renewed))
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, lastHolder, l.identity)
	lease.Spec = coordinationv1.LeaseSpec{
		HolderIdentity: new(l.identity), LeaseDurationSeconds: new(int32(l.cfg.Duration / time.Second)),
		AcquireTime: now, RenewTime: now, LeaseTransitions: new(ptr.Deref(lease.Spec.LeaseTransitions, -1) + 1),
	}
	if missing {
		l.written, err = l.leases.Create(ctx, lease, metav1.CreateOptions{})
	} else {
		err = l.write(ctx, lease)
	}
	return err == nil, err
}

func (w *waiter) heldByAnother(lease *coordinationv1.Lease) bool {
	holder, renewal := holderOf(lease), ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime{}).Time
	if holder == "" || holder == w.lock.identity {
		return false
	}
	if holder != w.holder && w.lock.cfg.Waiting != nil {
		w.lock.cfg.Waiting(holder)
	}
	if holder != w.holder || !renewal.Equal(w.renewal) {
		w.alive = w.holder != ""
		w.holder, w.renewal, w.seen = holder, renewal, time.Now()
	}
	seconds := ptr.Deref(lease.Spec.LeaseDurationSeconds, int32(w.lock.cfg.Duration/time.Second))
	return time.Since(w.seen) < time.Duration(seconds)*time.Second
}

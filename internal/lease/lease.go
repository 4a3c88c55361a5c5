// Package lease is the lock that keeps two runs from changing the control plane at once.
package lease

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/kubenoderemove/kube-noderemove/internal/retry"
)

// The Lease.
const (
	Namespace = metav1.NamespaceSystem
	Name      = "noderemove"
)

// ErrNoAPI means that the wait ended because no API server answered any more.
var ErrNoAPI = errors.New("no API server answers")

// Config shapes one hold of the lock.
type Config struct {
	// Duration is how long a killed holder keeps it, in whole seconds. A holder that cannot renew
	// for two thirds of that stops, so it has stopped before anyone else starts.
	Duration time.Duration
	// Timeout bounds the wait for another holder that is alive.
	Timeout time.Duration
	// Waiting is told of each other holder.
	Waiting func(holder string)
	// Lost is told if the lock is lost before its release.
	Lost func(error)
}

// Acquire waits for the lock. It stays held until release is called, even if ctx ends, so that the
// holder can wind down under it.
func Acquire(ctx context.Context, client kubernetes.Interface, cfg Config) (release func(), err error) {
	host, _ := os.Hostname()
	lock := &watchedLock{cfg: cfg, giveUp: make(chan error, 1), start: time.Now(), answered: time.Now(), Interface: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: Namespace, Name: Name},
		Client:     client.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: fmt.Sprintf("%s/pid-%d/%s", host, os.Getpid(), rand.Text()[:8])},
	}}
	electing, stop := context.WithCancel(context.WithoutCancel(ctx))
	acquired := make(chan struct{})
	// ReleaseOnCancel is off: the elector would try to release before it tells of a loss.
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: cfg.Duration, RenewDeadline: cfg.Duration * 2 / 3, RetryPeriod: cfg.Duration / 15,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { close(acquired) },
			OnStoppedLeading: func() {
				if electing.Err() == nil {
					cfg.Lost(fmt.Errorf("the Lease %s could not be renewed", lock.Describe()))
				}
			},
		},
	})
	if err != nil {
		stop()
		return nil, err
	}
	var wg sync.WaitGroup
	wg.Go(func() { elector.Run(electing) })
	release = func() {
		stop()
		wg.Wait()
		lock.release(context.WithoutCancel(ctx))
	}
	select {
	case <-acquired:
		return release, nil
	case err = <-lock.giveUp:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	release()
	return nil, err
}

// watchedLock gives each of the elector's calls a deadline, and learns from their answers, which
// the elector only logs. The elector makes one call at a time.
type watchedLock struct {
	resourcelock.Interface
	cfg    Config
	giveUp chan error

	start, answered time.Time
	holder          string
	renewed         time.Time
	// alive means that a holder has been seen to renew.
	wrote, held, alive bool
}

func (l *watchedLock) Get(ctx context.Context) (record *resourcelock.LeaderElectionRecord, raw []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, l.cfg.Duration/3)
	defer cancel()
	record, raw, err = l.Interface.Get(ctx)
	l.note(err)
	if err != nil || record.HolderIdentity == "" || record.HolderIdentity == l.Identity() {
		return record, raw, err
	}
	l.alive = l.alive || !l.renewed.IsZero() && !l.renewed.Equal(record.RenewTime.Time)
	l.renewed = record.RenewTime.Time
	switch holder, waited := record.HolderIdentity, time.Since(l.start); {
	case l.held:
		l.cfg.Lost(fmt.Errorf("the Lease %s has gone to %s", l.Describe(), holder))
	// The elector counts a dead holder's time from when it first saw it, so a shorter wait would never end.
	case waited >= l.cfg.Timeout && (l.alive || waited >= 2*l.cfg.Duration):
		l.fail(fmt.Errorf("%s still holds the Lease %s after %s (lock_timeout)", holder, l.Describe(), l.cfg.Timeout))
	case holder != l.holder:
		l.holder = holder
		l.cfg.Waiting(holder)
	}
	return record, raw, nil
}

func (l *watchedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, l.Interface.Create, record)
}

func (l *watchedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, l.Interface.Update, record)
}

func (l *watchedLock) write(ctx context.Context, call func(context.Context, resourcelock.LeaderElectionRecord) error,
	record resourcelock.LeaderElectionRecord,
) error {
	ctx, cancel := context.WithTimeout(ctx, l.cfg.Duration/3)
	defer cancel()
	l.wrote = true
	err := call(ctx, record)
	l.held = l.held || err == nil
	l.note(err)
	if err != nil && time.Since(l.start) > l.cfg.Timeout+l.cfg.Duration {
		l.fail(fmt.Errorf("the Lease %s cannot be written: %w", l.Describe(), err))
	}
	return err
}

func (l *watchedLock) note(err error) {
	switch {
	case err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
		l.answered = time.Now()
	case apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err):
		l.fail(err)
	case time.Since(l.answered) > l.cfg.Duration:
		l.fail(fmt.Errorf("%w: %w", ErrNoAPI, err))
	}
}

func (l *watchedLock) fail(err error) {
	select {
	case l.giveUp <- err:
	default:
	}
}

// release may fail unheard: the Lease then runs out by itself.
func (l *watchedLock) release(ctx context.Context) {
	if !l.wrote {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, l.cfg.Duration/3)
	defer cancel()
	_ = retry.API(ctx, func(ctx context.Context) error {
		record, _, err := l.Interface.Get(ctx)
		if err != nil || record.HolderIdentity != l.Identity() {
			return err
		}
		record.HolderIdentity, record.LeaseDurationSeconds = "", 1
		return l.Interface.Update(ctx, *record)
	})
}

package lease_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/kubenoderemove/kube-noderemove/internal/kube/lease"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

const duration = 15 * time.Second

type cluster struct {
	*testing.T
	api    *simapi.Server
	client kubernetes.Interface
}

func simulate(t *testing.T, name string, test func(*cluster)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			api := simapi.New()
			t.Cleanup(api.Close)
			test(&cluster{t, api, api.PipeClient()})
		})
	})
}

func (c *cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) lease() *coordinationv1.Lease {
	l, err := c.client.CoordinationV1().Leases(lease.Namespace).Get(c.Context(), lease.Name, metav1.GetOptions{})
	c.must(err)
	return l
}

func (c *cluster) holder() string { return *c.lease().Spec.HolderIdentity }

// run is one holder of the lock. While frozen is locked, its requests and their deadlines go unnoticed.
type run struct {
	*lease.Lock
	lost   chan error
	frozen chan struct{}
}

type transport func(*http.Request) (*http.Response, error)

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) { return t(req) }

func (c *cluster) hold() *run {
	c.Helper()
	r := &run{lost: make(chan error, 8), frozen: make(chan struct{}, 1)}
	cfg := c.api.PipeConfig()
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transport(func(req *http.Request) (*http.Response, error) {
			r.frozen <- struct{}{}
			<-r.frozen
			return next.RoundTrip(req)
		})
	})
	var err error
	r.Lock, err = lease.Hold(c.Context(), kubernetes.NewForConfigOrDie(cfg), lease.Config{
		Duration: duration, Timeout: time.Minute, Waiting: func(string) {}, Lost: func(err error) { r.lost <- err },
	})
	c.must(err)
	c.Cleanup(r.Release)
	return r
}

func (r *run) freeze() (wake func()) {
	r.frozen <- struct{}{}
	return func() { <-r.frozen }
}

// elect takes the lock as version 1.0 does.
func (c *cluster) elect() (leading <-chan struct{}, release func()) {
	started, done := make(chan struct{}), make(chan struct{})
	ctx, cancel := context.WithCancel(logr.NewContext(c.Context(), logr.Discard()))
	go func() {
		defer close(done)
		leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
			Lock: &resourcelock.LeaseLock{
				LeaseMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "noderemove"},
				Client:    c.client.CoordinationV1(), LockConfig: resourcelock.ResourceLockConfig{Identity: "elector"},
			},
			LeaseDuration: duration, RenewDeadline: duration * 2 / 3, RetryPeriod: duration / 15, ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) { close(started) }, OnStoppedLeading: func() {}},
		})
	}()
	release = func() { cancel(); <-done }
	c.Cleanup(release)
	return started, release
}

// wantLost also wants the loss to be told once, without a call of Check, and to last.
func (c *cluster) wantLost(r *run, words string) {
	c.Helper()
	time.Sleep(2 * time.Second)
	if len(r.lost) != 1 {
		c.Fatalf("the loss was told %d times", len(r.lost))
	}
	time.Sleep(time.Minute)
	ended, cancel := context.WithCancel(c.Context())
	cancel()
	for _, err := range []error{<-r.lost, r.Check(c.Context()), r.Check(ended)} {
		if !errors.Is(err, lease.ErrLost) || !strings.Contains(err.Error(), words) || len(r.lost) > 0 {
			c.Errorf("got %v, want one loss that mentions %q", err, words)
		}
	}
}

func TestALostLockStaysLost(t *testing.T) {
	simulate(t, "another run came and went while this one was frozen", func(c *cluster) {
		first := c.hold()
		wake := first.freeze()
		second := c.hold()
		name := c.holder()
		second.Release()
		wake()
		c.wantLost(first, name)
		if c.holder() != "" {
			c.Errorf("%s took the Lease again", c.holder())
		}
	})
	simulate(t, "another run still holds it, and keeps it", func(c *cluster) {
		first := c.hold()
		wake := first.freeze()
		second := c.hold()
		wake()
		c.wantLost(first, c.holder())
		first.Release()
		c.must(second.Check(c.Context()))
	})
	simulate(t, "leader election came and went", func(c *cluster) {
		first := c.hold()
		wake := first.freeze()
		leading, release := c.elect()
		<-leading
		release()
		wake()
		c.wantLost(first, "another run")
	})
	simulate(t, "the machine was suspended, so no time has passed on its clock", func(c *cluster) {
		first, released := c.hold(), c.lease()
		released.Spec.HolderIdentity = new("")
		c.api.Add(released)
		if err := first.Check(c.Context()); !errors.Is(err, lease.ErrLost) {
			c.Errorf("got %v", err)
		}
		c.wantLost(first, "another run")
	})
	simulate(t, "the Lease was deleted", func(c *cluster) {
		first := c.hold()
		c.api.Remove(c.lease())
		c.wantLost(first, "deleted")
	})
	simulate(t, "the API fails until the Lease is about to expire, and then recovers", func(c *cluster) {
		first, end := c.hold(), time.Now().Add(duration-2*time.Second)
		c.failUntil(end)
		if err := first.Check(c.Context()); err == nil || time.Now().After(end) {
			c.Errorf("got %v, %s after the end of the fault", err, time.Since(end))
		}
		c.wantLost(first, "could not be renewed")
	})
}

func (c *cluster) failUntil(end time.Time) {
	c.api.Intercept(func(w http.ResponseWriter, _ simapi.Request, serve func(http.ResponseWriter)) {
		if time.Now().Before(end) {
			simapi.Fail(w, io.EOF)
		} else {
			serve(w)
		}
	})
}

func TestALockThatNobodyElseTookIsKept(t *testing.T) {
	for name, disturb := range map[string]func(*cluster, *run){
		"a short outage": func(c *cluster, _ *run) { c.failUntil(time.Now().Add(8 * time.Second)) },
		"a long freeze": func(_ *cluster, r *run) {
			defer r.freeze()()
			time.Sleep(time.Hour)
		},
		"a write whose answer is lost": func(c *cluster, _ *run) { c.loseOneAnswer() },
	} {
		simulate(t, name, func(c *cluster) {
			r := c.hold()
			disturb(c, r)
			c.must(r.Check(c.Context()))
			time.Sleep(duration)
			if r.Release(); len(r.lost) > 0 || c.holder() != "" || r.Check(c.Context()) == nil {
				c.Errorf("after the release: %d losses, and the holder is %q", len(r.lost), c.holder())
			}
		})
	}
}

func (c *cluster) loseOneAnswer() {
	var done atomic.Bool
	c.api.Intercept(func(w http.ResponseWriter, req simapi.Request, serve func(http.ResponseWriter)) {
		if req.IsWrite() && !done.Swap(true) {
			serve(httptest.NewRecorder())
			simapi.Drop()
		}
		serve(w)
	})
}

func TestLeaderElectionAndHoldExcludeEachOther(t *testing.T) {
	simulate(t, "leader election waits", func(c *cluster) {
		r := c.hold()
		leading, _ := c.elect()
		select {
		case <-leading:
			c.Fatal("both hold the lock")
		case <-time.After(4 * duration):
		}
		c.must(r.Check(c.Context()))
		r.Release()
		select {
		case <-leading:
		case <-time.After(3 * time.Second):
			c.Error("the release went unnoticed")
		}
	})
	simulate(t, "Hold waits", func(c *cluster) {
		leading, release := c.elect()
		<-leading
		var told []string
		start := time.Now()
		_, err := lease.Hold(c.Context(), c.client, lease.Config{Duration: duration, Timeout: time.Minute, Waiting: func(h string) { told = append(told, h) }})
		if err == nil || !strings.Contains(err.Error(), "elector") || time.Since(start) != time.Minute || len(told) != 1 {
			c.Fatalf("got %v after %s, waiting for %v", err, time.Since(start), told)
		}
		release()
		if c.hold(); time.Since(start) != time.Minute {
			c.Error("a released Lease was waited for")
		}
	})
}

func TestTheWaitForTheLock(t *testing.T) {
	cfg := lease.Config{Duration: duration, Timeout: time.Minute}
	simulate(t, "a lost answer does not make a run wait for itself", func(c *cluster) {
		c.loseOneAnswer()
		start := time.Now()
		if c.hold(); time.Since(start) > time.Second {
			c.Errorf("it took %s", time.Since(start))
		}
	})
	simulate(t, "it ends on cancellation", func(c *cluster) {
		first := c.hold()
		ctx, cancel := context.WithTimeout(c.Context(), 3*time.Second)
		defer cancel()
		if _, err := lease.Hold(ctx, c.client, cfg); !errors.Is(err, context.DeadlineExceeded) {
			c.Errorf("got %v", err)
		}
		c.must(first.Check(c.Context()))
	})
	simulate(t, "it ends when the API is gone", func(c *cluster) {
		c.failUntil(time.Now().Add(time.Hour))
		if _, err := lease.Hold(c.Context(), c.client, cfg); !errors.Is(err, lease.ErrNoAPI) {
			c.Errorf("got %v", err)
		}
	})
	simulate(t, "it ends without the right to write", func(c *cluster) {
		c.api.Deny(func(r authorizationv1.ResourceAttributes) bool { return r.Verb == "create" })
		if _, err := lease.Hold(c.Context(), c.client, cfg); !apierrors.IsForbidden(err) {
			c.Errorf("got %v", err)
		}
	})
}

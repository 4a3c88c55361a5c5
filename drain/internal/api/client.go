// Package api is how a drain talks to the API server: one limit on concurrent requests, the meaning
// of each answer, and lists that a watch keeps up to date.
package api

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/semaphore"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

const (
	// MaxInFlight bounds a Client's requests, over all its drains. An open watch does not count.
	MaxInFlight = 32
	// MaxNamespaces is how many namespaces are listed side by side. Each holds a page in memory.
	MaxNamespaces = 4
	// requestTimeout ends a request whose answer was lost. A webhook may take 30 s.
	requestTimeout = 40 * time.Second
	// startUp is how long after an outage a 403 is not believed: an API server that has just started
	// refuses everyone until it has read its roles.
	startUp = 10 * time.Second
)

// Client is a clientset. Make each of its requests inside [Client.Send] or [Client.Retry].
type Client struct {
	kubernetes.Interface
	fake  bool
	slots *semaphore.Weighted
	clock atomic.Pointer[kube.Clock]

	mu          sync.Mutex
	pausedUntil time.Time
	lastOutage  time.Time
}

// New returns a Client.
func New(client kubernetes.Interface) *Client {
	if kube.Server(client) == "" {
		// A test's reactors need not be safe for concurrent use.
		return &Client{Interface: client, fake: true, slots: semaphore.NewWeighted(1)}
	}
	return &Client{Interface: client, slots: semaphore.NewWeighted(MaxInFlight)}
}

// Send makes one request, once it is its turn.
func (c *Client) Send(ctx context.Context, request func(context.Context) error) error {
	if err := c.slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.slots.Release(1)
	c.mu.Lock()
	pause := time.Until(c.pausedUntil)
	c.mu.Unlock()
	if wait.Sleep(ctx, pause) != nil {
		return ctx.Err()
	}
	limited, cancel := context.WithTimeout(quiet(ctx), requestTimeout)
	defer cancel()
	err := request(limited)
	if err == nil {
		return nil
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	switch answer := Classify(err); {
	case answer == Overloaded:
		c.pausedUntil = time.Now().Add(max(RetryAfter(err), time.Until(c.pausedUntil)))
	case connectionFailed(err) && ctx.Err() == nil:
		c.lastOutage = time.Now()
	case answer == Forbidden && time.Since(c.lastOutage) > startUp:
		return Final(fmt.Errorf("%w: %w", ErrForbidden, err))
	}
	return err
}

// Retry is Send under [kube.Retry].
func (c *Client) Retry(ctx context.Context, request func(context.Context) error) error {
	return kube.Retry(ctx, func(ctx context.Context) error {
		err := c.Send(ctx, request)
		if IsFinal(err) {
			return wait.Final{Err: err}
		}
		return err
	})
}

// Getter is the Get method of a typed client.
type Getter[T any] func(context.Context, string, metav1.GetOptions) (*T, error)

// Find returns nil for an object that has gone.
func Find[T any](ctx context.Context, c *Client, get Getter[T], name string) (found *T, err error) {
	err = c.Retry(ctx, func(ctx context.Context) (err error) {
		found, err = get(ctx, name, metav1.GetOptions{})
		return err
	})
	if kube.IsGone(err) {
		return nil, nil
	}
	return found, err
}

// EachPage is [kube.EachPage] within the Client's limit.
func EachPage[L metav1.ListInterface](ctx context.Context, c *Client, list kube.Lister[L], options metav1.ListOptions,
	use func(L) (more bool),
) error {
	inTurn := func(ctx context.Context, options metav1.ListOptions) (page L, err error) {
		err = c.Send(ctx, func(ctx context.Context) (err error) {
			page, err = list(ctx, options)
			return err
		})
		return page, err
	}
	return kube.EachPage(ctx, inTurn, options, use)
}

// Evict asks for one eviction.
func (c *Client) Evict(ctx context.Context, namespace, name string, options metav1.DeleteOptions) error {
	body := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, DeleteOptions: &options}
	if c.fake {
		return c.PolicyV1().Evictions(namespace).Evict(ctx, body)
	}
	// The typed call would sit out a budget's Retry-After of 10 s, however soon the budget is ready.
	return c.CoreV1().RESTClient().Post().Namespace(namespace).Resource("pods").Name(name).SubResource("eviction").
		MaxRetries(0).Body(body).Do(ctx).Error()
}

// GetJSON reads a path of an API that client-go has no types for.
func (c *Client) GetJSON(path string) *rest.Request {
	return c.CoreV1().RESTClient().Get().AbsPath(path).SetHeader("Accept", runtime.ContentTypeJSON)
}

// Serves reports whether the cluster has an API, such as "longhorn.io/v1beta2". Every user may ask that,
// whereas a list is refused to a user without the permission even if the API does not exist. It reads
// the list of all APIs, because a 404 for one of them could also be a gateway's.
func (c *Client) Serves(ctx context.Context, groupVersion string) (bool, error) {
	if c.fake {
		return false, nil
	}
	var groups metav1.APIGroupList
	err := c.Retry(ctx, func(ctx context.Context) error { return c.GetJSON("/apis").Do(ctx).Into(&groups) })
	return slices.Contains(metav1.ExtractGroupVersions(&groups), groupVersion), err
}

// Clock returns the API server's clock, for comparing with a time that the cluster has stored.
func (c *Client) Clock(ctx context.Context) (kube.Clock, error) {
	if known := c.clock.Load(); known != nil {
		return *known, nil
	}
	clock, err := kube.ReadClock(ctx, c.Interface)
	if err == nil {
		c.clock.Store(&clock)
	}
	return clock, err
}

// quiet keeps client-go from falling back on its global logger, which writes to standard error.
func quiet(ctx context.Context) context.Context {
	if _, err := logr.FromContext(ctx); err != nil {
		return logr.NewContext(ctx, logr.Discard())
	}
	return ctx
}

// Backoff is the pause of a wait that has been in vain so many times in a row: from 0.1 s to 3.2 s.
func Backoff(times int) time.Duration { return 50 * time.Millisecond << min(times, 6) }

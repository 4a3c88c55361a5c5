package drain

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

const (
	// maxInFlight bounds a Client's requests, over all its drains. An open watch does not count.
	maxInFlight = 32
	// requestTimeout ends a request whose answer was lost. A webhook may take 30 s.
	requestTimeout = 40 * time.Second
	// retryTimeout is how long a call that is not itself a wait retries temporary errors.
	retryTimeout = 30 * time.Second
	// startUp is how long after an outage a 403 is not believed: an API server that has just started
	// refuses everyone until it has read its roles.
	startUp = 10 * time.Second
)

// Client is the [Drainer] that talks to an API server. Use one for all the
// nodes of a cluster: its drains share their watches of PodDisruptionBudgets,
// and one limit on concurrent requests.
type Client struct {
	kube        kubernetes.Interface
	fake        bool
	watches     openWatches
	slots       chan struct{}
	budgets     pool[*budget]
	attachments pool[attachment]
	replicas    pool[replica]

	mu          sync.Mutex
	pausedUntil time.Time
	lastOutage  time.Time
}

var _ Drainer = (*Client)(nil)

// New returns a Client. The rate limits of client apply to it.
func New(client kubernetes.Interface) *Client {
	if isFake(client) {
		return &Client{kube: client, fake: true, slots: make(chan struct{}, 1)}
	}
	return &Client{kube: client, slots: make(chan struct{}, maxInFlight)}
}

// Permissions lists what a [Client] must be allowed to do, in all namespaces.
// [Request.BypassBudgets] also needs "delete" on pods, and [Request.Surge] needs [SurgePermissions].
func Permissions() []authorizationv1.ResourceAttributes {
	all := []authorizationv1.ResourceAttributes{{Verb: "create", Resource: "pods", Subresource: "eviction"}}
	add := func(group, resource string, verbs ...string) {
		for _, verb := range verbs {
			all = append(all, authorizationv1.ResourceAttributes{Verb: verb, Group: group, Resource: resource})
		}
	}
	add("", "nodes", "get", "list", "watch", "patch")
	add("", "pods", "list", "watch")
	add("", "persistentvolumeclaims", "get")
	add("", "persistentvolumes", "get", "list")
	add("apps", "daemonsets", "list")
	add("policy", "poddisruptionbudgets", "list", "watch")
	add("storage.k8s.io", "volumeattachments", "list", "watch")
	return all
}

// send makes one request, once it is its turn.
func (c *Client) send(ctx context.Context, request func(context.Context) error) error {
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	c.mu.Lock()
	pause := time.Until(c.pausedUntil)
	c.mu.Unlock()
	if wait.Sleep(ctx, pause) != nil {
		return ctx.Err()
	}
	if c.fake {
		c.watches.catchUp()
	}
	limited, cancel := context.WithTimeout(quiet(ctx), requestTimeout)
	defer cancel()
	err := request(limited)
	if err == nil {
		return nil
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	switch answer := classify(err); {
	case answer == overloaded:
		c.pausedUntil = time.Now().Add(max(retryAfter(err), time.Until(c.pausedUntil)))
	case connectionFailed(err) && ctx.Err() == nil:
		c.lastOutage = time.Now()
	case answer == forbidden && time.Since(c.lastOutage) > startUp:
		return fmt.Errorf("%w: %w", ErrForbidden, err)
	}
	return err
}

// retry sends a request until it gets a lasting answer, or retryTimeout or ctx runs out.
func (c *Client) retry(ctx context.Context, request func(context.Context) error) error {
	start := time.Now()
	for failures := 1; ; failures++ {
		err := c.send(ctx, request)
		if err == nil || ctx.Err() != nil || !isTemporary(err) || time.Since(start) > retryTimeout {
			return err
		}
		if wait.Sleep(ctx, backoff(failures)) != nil {
			return ended(ctx, err)
		}
	}
}

// read is retry for a call of client-go that takes only options.
func read[O, R any](ctx context.Context, c *Client, call func(context.Context, O) (R, error), options O) (result R, err error) {
	err = c.retry(ctx, func(ctx context.Context) (err error) {
		result, err = call(ctx, options)
		return err
	})
	return result, err
}

// quiet keeps client-go from falling back on its global logger, which writes to standard error.
func quiet(ctx context.Context) context.Context {
	if _, err := logr.FromContext(ctx); err != nil {
		return logr.NewContext(ctx, logr.Discard())
	}
	return ctx
}

// backoff is the pause after so many failures in a row: from 0.1 s to 3.2 s.
func backoff(failures int) time.Duration { return 50 * time.Millisecond << min(failures, 6) }

func retryAfter(err error) time.Duration {
	seconds, _ := apierrors.SuggestsClientDelay(err)
	return time.Duration(seconds) * time.Second
}

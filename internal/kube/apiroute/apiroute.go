// Package apiroute keeps one Kubernetes client working while API servers come and go.
package apiroute

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// A silent server is left within checkEvery + probeTimeout + headStart, well inside the ten
// seconds in which the lock must be renewed.
const (
	checkEvery   = 2 * time.Second
	probeTimeout = 3 * time.Second
	headStart    = 250 * time.Millisecond
)

// Route sends a client's requests to one API server, and moves when that one fails.
type Route struct {
	// Client follows the route.
	Client kubernetes.Interface

	base *url.URL
	// Only main keeps its connections open, and anonymous runs no credential plugin.
	main, fresh, anonymous connections
	suspect                chan struct{}
	stop                   func()

	mu      sync.Mutex
	current string
	others  []string
}

// connections is a transport whose sockets can be closed under it.
type connections struct {
	transport http.RoundTripper
	dialer    *connrotation.Dialer
}

func connect(cfg *rest.Config) (connections, error) {
	cfg = rest.CopyConfig(cfg)
	if cfg.Dial == nil {
		cfg.Dial = (&net.Dialer{Timeout: 10 * time.Second}).DialContext
	}
	dialer := connrotation.NewDialer(cfg.Dial)
	cfg.Dial = dialer.DialContext
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return afterLogin{next} })
	transport, err := rest.TransportFor(cfg)
	return connections{transport, dialer}, err
}

// send ends with the request's context, which client-go ignores while it waits for credentials.
func (c connections) send(req *http.Request) (*http.Response, error) {
	return wait.For(req.Context(), func() (*http.Response, error) { return c.transport.RoundTrip(req) })
}

// New starts at the server that cfg names. ctx bounds the route's life, as Close does.
func New(ctx context.Context, cfg *rest.Config) (*Route, error) {
	base, _, err := rest.DefaultServerUrlFor(cfg)
	if err != nil {
		return nil, err
	}
	cfg = rest.CopyConfig(cfg)
	cfg.UserAgent = cmp.Or(cfg.UserAgent, kube.UserAgent())
	r := &Route{base: base, current: base.Host, suspect: make(chan struct{}, 1)}
	if r.main, err = connect(cfg); err != nil {
		return nil, err
	}
	if r.fresh, err = connect(cfg); err != nil {
		return nil, err
	}
	anonymous := rest.CopyConfig(cfg)
	anonymous.ExecProvider, anonymous.AuthProvider = nil, nil
	if r.anonymous, err = connect(anonymous); err != nil {
		return nil, err
	}
	if cfg.QPS == 0 && cfg.RateLimiter == nil {
		cfg.QPS = -1 // client-go's 5 a second would pace a drain; the drainer bounds what is in flight
	}
	// cfg.Timeout is left out, since it would cut watches short. Each call has a deadline of its own.
	cfg.Timeout = 0
	if r.Client, err = kubernetes.NewForConfigAndClient(cfg, &http.Client{Transport: r}); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() { r.watch(ctx) })
	r.stop = func() { cancel(); wg.Wait() }
	return r, nil
}

// Close ends the route and its connections.
func (r *Route) Close() {
	r.stop()
	for _, c := range []connections{r.main, r.fresh, r.anonymous} {
		utilnet.CloseIdleConnectionsFor(c.transport)
		c.dialer.CloseAll()
	}
}

// RoundTrip sends req to the current server, whose certificate must then hold that server's address.
func (r *Route) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.URL.Host, req.Host = r.Current(), ""
	resp, err := r.main.send(req)
	if err != nil && req.Context().Err() == nil {
		select {
		case r.suspect <- struct{}{}:
		default:
		}
	}
	return resp, err
}

// Current is the host:port in use.
func (r *Route) Current() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current
}

// URL is the address of the server in use.
func (r *Route) URL() string { return r.base.Scheme + "://" + r.Current() }

// Use sets the servers to fail over to, and selects one that is ready: the
// current one, unless it fails or is on a host to avoid. A server whose
// readiness is unknown is accepted, but not one that rejects the credentials.
func (r *Route) Use(ctx context.Context, servers []string, avoid address.Set) error {
	r.mu.Lock()
	r.others = nil
	for _, server := range slices.Concat([]string{r.current, r.base.Host}, servers) {
		if !avoid.Has(server) && !slices.Contains(r.others, server) {
			r.others = append(r.others, server)
		}
	}
	candidates := r.others
	r.mu.Unlock()
	// Logging in comes first, so that it uses up no head start, and fails once only.
	if err := r.login(ctx); err != nil {
		return err
	}
	// The head start is long, so that a server that is merely far away is not left.
	server, err := r.choose(ctx, r.main, candidates, time.Second)
	if err == nil {
		r.moveTo(server)
	}
	return err
}

// choose moves to a server that gives no verdict only if no other is ready.
func (r *Route) choose(ctx context.Context, via connections, candidates []string, headStart time.Duration) (string, error) {
	var answering atomic.Pointer[string]
	current := r.Current()
	server, err := wait.ForFirst(ctx, candidates, headStart, func(ctx context.Context, server string) (string, error) {
		err := r.probe(ctx, via, server)
		if usable(err) {
			if server == current {
				return server, nil
			}
			answering.CompareAndSwap(nil, &server)
		}
		return server, err
	}, nil)
	if other := answering.Load(); err != nil && other != nil {
		return *other, nil
	}
	return server, err
}

func usable(verdict error) bool {
	return verdict == nil || errors.Is(verdict, ErrNoVerdict) && !errors.Is(verdict, ErrUnauthorized)
}

func (r *Route) moveTo(server string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.current = server
}

// watch probes on a timer, because a server that lost power sends no error.
func (r *Route) watch(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.suspect:
		case <-time.After(checkEvery):
		}
		r.mu.Lock()
		current := r.current
		others := slices.DeleteFunc(slices.Clone(r.others), func(s string) bool { return s == current })
		r.mu.Unlock()
		if len(others) == 0 || usable(r.probe(ctx, r.main, current)) {
			continue
		}
		// The current server comes last: only the connection to it may be dead.
		if server, err := r.choose(ctx, r.fresh, append(others, current), headStart); err == nil {
			r.moveTo(server)
			r.main.dialer.CloseAll() // wakes the calls and watches that hang on the old one
		}
	}
}

package noderemove

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/address"
	"github.com/kubenoderemove/kube-noderemove/internal/apiroute"
	"github.com/kubenoderemove/kube-noderemove/internal/race"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// session is what one Build or one Run has open.
type session struct {
	cfg config
	// life outlasts the caller's context, so that a cancelled run can still release its lock.
	life context.Context
	end  context.CancelFunc

	hosts  *hostPool
	client kubernetes.Interface
	route  *apiroute.Route // nil behind a caller's own client
	// tunnelled means that the API is reached through SSH, and so is every API server.
	tunnelled bool

	pods     *drain.Client // reads back, whichever drainer acts
	drainer  drain.Drainer
	resetter reset.Resetter
	deleter  NodeDeleter
}

func newSession(ctx context.Context, cfg config) *session {
	s := &session{cfg: cfg}
	s.life, s.end = context.WithCancel(context.WithoutCancel(ctx))
	s.hosts = newHostPool(s.life, cfg.connector)
	return s
}

func (s *session) close() {
	s.end()
	if s.route != nil {
		s.route.Close()
	}
	s.hosts.close()
}

// withLogger also keeps client-go from writing to standard error.
func (c *config) withLogger(ctx context.Context) context.Context {
	if c.log == nil {
		c.log = slog.New(slog.DiscardHandler)
	}
	return logr.NewContext(ctx, logr.FromSlogHandler(c.log.Handler()))
}

// open makes the client, and from it the parts that were not swapped.
func (s *session) open(ctx context.Context) error {
	// A login takes as long as all that comes before its first use.
	for _, h := range s.cfg.hosts {
		if s.cfg.resets() && s.cfg.connector != nil && s.cfg.isNamed(h) && h.Address != "" {
			s.hosts.startProbe(h)
		}
	}
	if s.client = s.cfg.client; s.client == nil {
		if err := s.openRoute(ctx); err != nil {
			return s.explainByEtcd(ctx, err)
		}
		s.client = s.route.Client
	}
	s.pods = drain.New(s.client)
	s.drainer = cmp.Or[drain.Drainer](s.cfg.drainer, s.pods)
	s.resetter = cmp.Or[reset.Resetter](s.cfg.resetter, reset.New())
	s.deleter = cmp.Or(s.cfg.deleter, NewNodeDeleter(s.client))
	return nil
}

func (s *session) openRoute(ctx context.Context) (err error) {
	cfg := s.cfg.restConfig
	if cfg == nil {
		if cfg, err = s.configFromSurvivor(ctx); err != nil {
			return err
		}
	}
	if s.route, err = apiroute.New(s.life, cfg); err != nil {
		return invalidf("the Kubernetes client's settings: %w", err)
	}
	_, port := address.Split(s.route.Current())
	servers := slices.Clone(s.cfg.apiServers)
	for _, h := range s.cfg.describedSurvivors(RoleControlPlane) {
		if own := h.ownAddresses(); len(own) > 0 {
			servers = append(servers, net.JoinHostPort(own[0], cmp.Or(port, "6443")))
		}
	}
	avoid := s.cfg.apiAvoid
	for _, h := range s.cfg.hosts {
		if s.cfg.isNamed(h) && len(servers) > 0 {
			avoid = avoid.With(h.ClusterAddresses...)
		}
	}
	err = s.route.Use(ctx, servers, avoid)
	if errors.Is(err, apiroute.ErrNotReady) && !avoid.Has(s.route.Current()) {
		// One failing check need not keep a server from answering, unless etcd is behind it.
		if quorumErr := s.lostQuorum(ctx); quorumErr != nil {
			return quorumErr
		}
		return nil
	}
	if err != nil {
		return fmt.Errorf("no API server that stays can be reached; point the kubeconfig at one, or describe the control planes: %w", err)
	}
	return nil
}

// configFromSurvivor does as the playbook does: it takes admin.conf, and talks from where that lies.
func (s *session) configFromSurvivor(ctx context.Context) (*rest.Config, error) {
	survivors := s.cfg.describedSurvivors(RoleControlPlane)
	if len(survivors) == 0 {
		return nil, fmt.Errorf("%w: every control plane is a target", ErrLastControlPlane)
	}
	s.tunnelled = true
	s.hosts.tunnelThrough(survivors)
	cfg, err := race.First(ctx, survivors, headStart, func(ctx context.Context, h Host) (*rest.Config, error) {
		facts, err := s.hosts.facts(ctx, h)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", h.Name, err)
		}
		cfg, err := facts.AdminConfig()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", h.Name, err)
		}
		// admin.conf may name a load balancer or a target. This host's own server is neither.
		if own := facts.APIServer.APIEndpoint(); own != "" {
			cfg.Host = "https://" + own
		}
		s.hosts.prefer(h)
		return cfg, nil
	}, nil)
	if err != nil {
		return nil, fmt.Errorf("no surviving control plane gave its admin.conf: %w", err)
	}
	cfg.Dial, cfg.Proxy = s.hosts.dial, http.ProxyURL(nil)
	return cfg, nil
}

// server is the API's URL, if it is known.
func (s *session) server() string {
	if s.route != nil {
		return s.route.URL()
	}
	// A fake clientset has a nil pointer here.
	if client, _ := s.client.CoreV1().RESTClient().(*rest.RESTClient); client != nil {
		u := client.Get().URL()
		return u.Scheme + "://" + u.Host
	}
	return ""
}

// within calls a part under a deadline.
func within[T any](ctx context.Context, timeout time.Duration, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return call(ctx)
}

func withinDo(ctx context.Context, timeout time.Duration, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return call(ctx)
}

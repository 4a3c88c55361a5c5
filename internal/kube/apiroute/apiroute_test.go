package apiroute_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/kube/apiroute"
)

const (
	refuses = iota
	silent
)

// servers answers for each name with a status, or refuses, or is silent. It opens no socket.
type servers struct{ sync.Map }

func (s *servers) RoundTrip(req *http.Request) (*http.Response, error) {
	stored, _ := s.Load(req.URL.Host)
	switch status, _ := stored.(int); status {
	case refuses:
		return nil, syscall.ECONNREFUSED
	case silent:
		<-req.Context().Done()
		return nil, req.Context().Err()
	default:
		return &http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader("[+]ping ok\n[-]etcd failed\n"))}, nil
	}
}

func open(t *testing.T, cfg *rest.Config) *apiroute.Route {
	route, err := apiroute.New(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(route.Close)
	return route
}

// simulate starts a route at the server a, and gives a, b and c these states.
func simulate(t *testing.T, auth *clientcmdapi.AuthProviderConfig, states ...int) (*apiroute.Route, *servers) {
	s := &servers{}
	for i, state := range states {
		s.Store(string(rune('a'+i)), state)
	}
	return open(t, &rest.Config{Host: "http://a", Transport: s, AuthProvider: auth}), s
}

func TestOnlyAnAnswerThatShowsReadinessIsServing(t *testing.T) {
	for state, want := range map[int]struct{ ready, notReady, noVerdict, unauthorized, alive bool }{
		200:     {ready: true, alive: true},
		302:     {noVerdict: true, alive: true},
		401:     {noVerdict: true, unauthorized: true, alive: true},
		403:     {noVerdict: true, alive: true},
		404:     {noVerdict: true, alive: true},
		429:     {noVerdict: true, alive: true},
		500:     {notReady: true, alive: true},
		refuses: {},
		silent:  {},
	} {
		synctest.Test(t, func(t *testing.T) {
			route, _ := simulate(t, nil, state)
			err, got := route.Serving(t.Context(), "a"), want
			got.ready, got.notReady, got.alive = err == nil, errors.Is(err, apiroute.ErrNotReady), route.Alive(t.Context(), "a")
			got.noVerdict, got.unauthorized = errors.Is(err, apiroute.ErrNoVerdict), errors.Is(err, apiroute.ErrUnauthorized)
			if got != want || got.notReady && !strings.Contains(err.Error(), "failing: etcd") {
				t.Errorf("%d: got %+v, want %+v: %v", state, got, want, err)
			}
		})
	}
}

func TestUseSettlesOnTheBestServer(t *testing.T) {
	for name, tc := range map[string]struct {
		states      []int
		avoid, want string
		err         error
	}{
		"the current one is ready":          {states: []int{200, 200}, want: "a"},
		"the current one hides its state":   {states: []int{403, 200}, want: "a"},
		"the current one is to be avoided":  {states: []int{200, 200}, avoid: "a", want: "b"},
		"a ready one comes before the rest": {states: []int{silent, 429, 200}, want: "c"},
		"one that answers will do":          {states: []int{500, 401, 403}, want: "c"},
		"none is ready":                     {states: []int{500, 500}, want: "a", err: apiroute.ErrNotReady},
		"the credentials have expired":      {states: []int{401, 401}, want: "a", err: apiroute.ErrUnauthorized},
	} {
		synctest.Test(t, func(t *testing.T) {
			route, _ := simulate(t, nil, tc.states...)
			err := route.Use(t.Context(), []string{"b", "c"}, address.Set{}.With(tc.avoid))
			if !errors.Is(err, tc.err) || route.Current() != tc.want {
				t.Errorf("%s: settled on %s: %v", name, route.Current(), err)
			}
		})
	}
}

func TestTheRouteLeavesAServerThatFailsBeforeTheLockExpires(t *testing.T) {
	for _, failure := range []int{refuses, silent, 500} {
		for _, other := range []int{200, 403} {
			synctest.Test(t, func(t *testing.T) {
				route, s := simulate(t, nil, 200, other)
				if err := route.Use(t.Context(), []string{"b"}, nil); err != nil {
					t.Fatal(err)
				}
				s.Store("a", failure)
				if time.Sleep(9 * time.Second); route.Current() != "b" {
					t.Errorf("it stays at a server in state %d, although the other is in state %d", failure, other)
				}
			})
		}
	}
}

// slowLogin takes its time before every request, and ignores cancellation as client-go's plugins do.
type slowLogin struct {
	delay time.Duration
	next  http.RoundTripper
}

func (slowLogin) Login() error { return nil }

func (l slowLogin) WrapTransport(next http.RoundTripper) http.RoundTripper {
	return slowLogin{l.delay, next}
}

func (l slowLogin) RoundTrip(req *http.Request) (*http.Response, error) {
	time.Sleep(l.delay)
	return l.next.RoundTrip(req)
}

var registerSlowLogin = sync.OnceValue(func() error {
	return rest.RegisterAuthProviderPlugin("slow", func(_ string, settings map[string]string, _ rest.AuthProviderConfigPersister) (rest.AuthProvider, error) {
		delay, err := time.ParseDuration(settings["delay"])
		return slowLogin{delay: delay}, err
	})
})

func TestLoggingInHasADeadlineOfItsOwn(t *testing.T) {
	if err := registerSlowLogin(); err != nil {
		t.Fatal(err)
	}
	for name, tc := range map[string]struct {
		delay          string
		state          int
		patience, took time.Duration
		want           string
	}{
		"a slow login":                 {"1m", 200, time.Hour, 2 * time.Minute, "<nil>"},
		"a silent server after it":     {"1m", silent, time.Hour, 2*time.Minute + 3*time.Second, "cannot connect"},
		"a login that does not finish": {"1h", 200, time.Hour, 5 * time.Minute, "credential plugin"},
		"a caller that gives up":       {"1h", 200, time.Second, time.Second, "deadline exceeded"},
	} {
		synctest.Test(t, func(t *testing.T) {
			route, _ := simulate(t, &clientcmdapi.AuthProviderConfig{Name: "slow", Config: map[string]string{"delay": tc.delay}}, tc.state)
			ctx, cancel := context.WithTimeout(t.Context(), tc.patience)
			defer cancel()
			start := time.Now()
			if err := route.Use(ctx, nil, nil); !strings.Contains(fmt.Sprint(err), tc.want) || time.Since(start) != tc.took {
				t.Errorf("%s: got %v after %s", name, err, time.Since(start))
			}
			time.Sleep(time.Hour) // for the login that was left running
		})
	}
}

func startTLS(t *testing.T, settings *tls.Config) (host string) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.TLS, server.Config.ErrorLog = settings, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestAFailingCredentialPluginRunsOnceAndHidesNoServer(t *testing.T) {
	host, runs := startTLS(t, nil), filepath.Join(t.TempDir(), "runs")
	route := open(t, &rest.Config{Host: "https://" + host, TLSClientConfig: rest.TLSClientConfig{Insecure: true}, ExecProvider: &clientcmdapi.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
		Command: "sh", Args: []string{"-c", `echo >>"$0"; exit 1`, runs},
	}})
	err, alive := route.Use(t.Context(), []string{startTLS(t, nil)}, nil), route.Alive(t.Context(), host)
	if ran, _ := os.ReadFile(runs); !strings.Contains(fmt.Sprint(err), "logging in") || len(ran) != 1 || !alive {
		t.Errorf("the plugin ran %d times; alive: %t: %v", len(ran), alive, err)
	}
}

func TestAServerThatFailsTheHandshakeIsAlive(t *testing.T) {
	untrusted := startTLS(t, nil)
	if route := open(t, &rest.Config{Host: "https://" + untrusted}); !route.Alive(t.Context(), untrusted) || route.Serving(t.Context(), untrusted) == nil {
		t.Error("a server with an unknown certificate must be alive and not serving")
	}
	strict := startTLS(t, &tls.Config{ClientAuth: tls.RequireAnyClientCert, MaxVersion: tls.VersionTLS12})
	route := open(t, &rest.Config{Host: "https://" + strict, TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
	if !route.Alive(t.Context(), strict) {
		t.Errorf("a server that wants a certificate: %v", route.Serving(t.Context(), strict))
	}
	closed, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	if closed.Close(); route.Alive(t.Context(), closed.Addr().String()) {
		t.Error("a closed port is alive")
	}
}

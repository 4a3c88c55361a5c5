// Package simapi is a simulated Kubernetes API server that speaks real HTTP, for tests and the sandbox.
//
// It stores objects, serves watches, answers evictions as kube-apiserver does, keeps the status of
// budgets up to date, and plays the kubelets and a controller that replaces pods. For the
// Deployments given to [Server.Deploy], it also plays the controllers of Deployments, ReplicaSets and
// EndpointSlices. It validates little, runs no general garbage collector, and treats a write to a status
// as a write to the whole object.
package simapi

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Server is one cluster. It is an [http.Handler], so several listeners can share it.
type Server struct {
	http   *http.Server
	listen func() string

	// mu guards all below. Stored objects are never changed, only replaced.
	mu sync.Mutex
	store
	simulation
	hooks    []Hook
	deny     func(authorizationv1.ResourceAttributes) bool
	requests []Request
}

// New returns a server that holds the objects. Close it after use.
func New(objects ...runtime.Object) *Server {
	s := &Server{store: newStore(), simulation: newSimulation()}
	s.http = &http.Server{Handler: s, ErrorLog: log.New(io.Discard, "", 0)}
	s.listen = sync.OnceValue(func() string {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(err)
		go s.http.Serve(listener) //nolint:errcheck // It ends with Close.
		return "http://" + listener.Addr().String()
	})
	s.Add(objects...)
	return s
}

// Add stores copies of the objects as they are, status included, in place of any of the same name.
// It fills in a missing UID, and the status of a budget.
func (s *Server) Add(objects ...runtime.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, obj := range objects {
		stored := obj.DeepCopyObject().(object)
		k := kindOf(stored)
		if old := s.get(k, stored.GetNamespace(), stored.GetName()); old != nil && stored.GetUID() == "" {
			stored.SetUID(old.GetUID())
		}
		s.save(k, stored)
	}
}

// Remove takes the objects of these kinds and names away at once, whatever holds them.
func (s *Server) Remove(objects ...runtime.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, obj := range objects {
		named := obj.(object)
		if old := s.get(kindOf(named), named.GetNamespace(), named.GetName()); old != nil {
			s.erase(kindOf(named), old)
		}
	}
}

// RESTConfig reaches the server on a loopback port. It sets no rate limit of its own.
func (s *Server) RESTConfig() *rest.Config { return &rest.Config{Host: s.listen()} }

// Client reaches the server on a loopback port, with no rate limit.
func (s *Server) Client() kubernetes.Interface {
	return kubernetes.NewForConfigOrDie(&rest.Config{Host: s.listen(), QPS: -1})
}

// PipeConfig reaches the server without a socket, as testing/synctest needs, and with no rate limit.
func (s *Server) PipeConfig() *rest.Config {
	pipes := &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
	go s.http.Serve(pipes) //nolint:errcheck // It ends with Close.
	return &rest.Config{Host: "http://127.0.0.1", QPS: -1, Transport: &http.Transport{DialContext: pipes.dial}}
}

// PipeClient is the client of [Server.PipeConfig].
func (s *Server) PipeClient() kubernetes.Interface {
	return kubernetes.NewForConfigOrDie(s.PipeConfig())
}

// Close ends the server's own connections, every watch, and the simulation.
func (s *Server) Close() {
	s.http.Close()
	s.BreakWatches()
	s.mu.Lock()
	defer s.mu.Unlock()
	for timer := range s.timers {
		timer.Stop()
	}
}

// Requests returns every request so far, oldest first.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Writes returns the requests that asked for a change, whether or not they got it.
func (s *Server) Writes() []Request {
	return slices.DeleteFunc(s.Requests(), func(r Request) bool { return !r.IsWrite() })
}

// Hook stands between a request and its effect. It can answer with [Fail] and never call serve, or
// call serve with an httptest.ResponseRecorder and then [Drop], so that only the answer is lost.
// Hooks run concurrently, and may call the Server's methods.
type Hook func(w http.ResponseWriter, req Request, serve func(http.ResponseWriter))

// Intercept adds a hook. The latest runs first.
func (s *Server) Intercept(hook Hook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hooks = append(s.hooks, hook)
}

// Deny plays RBAC: what it returns true for gets a 403, and a "no" from an access review.
func (s *Server) Deny(deny func(authorizationv1.ResourceAttributes) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deny = deny
}

// Drop cuts the connection without an answer. It is for a [Hook], and does not return.
func Drop() { panic(http.ErrAbortHandler) }

// must is for faults in the program that uses the server, which no caller could handle.
func must(err error) {
	if err != nil {
		panic("simapi: " + err.Error())
	}
}

type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case l.conns <- server:
		return client, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error   { close(l.closed); return nil }
func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }

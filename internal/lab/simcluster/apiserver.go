package simcluster

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"

	"google.golang.org/grpc/test/bufconn"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

const pipeBuffer = 4 << 10

// RESTConfig is aimed at a control plane, and can reach the others. It has no TLS, for speed.
func (c *Cluster) RESTConfig(controlPlane string) *rest.Config {
	return &rest.Config{
		Host: "http://" + c.Host(controlPlane).APIEndpoint(), QPS: -1, Proxy: http.ProxyURL(nil),
		Dial: func(ctx context.Context, _, addr string) (net.Conn, error) {
			if h := c.at(addr); h != nil && h.plain != nil {
				return h.dialAPI(ctx, h.plain)
			}
			return nil, refused(addr)
		},
	}
}

func (h *Host) dialAPI(ctx context.Context, listener *bufconn.Listener) (net.Conn, error) {
	var down bool
	if h.cluster.locked(func() { down = !h.silent && h.running(APIServerManifest) == "" }); down {
		return nil, refused(h.APIEndpoint())
	}
	return listener.DialContext(ctx)
}

func (c *Cluster) startAPIServers() {
	c.API.Intercept(c.serveAPI)
	for _, h := range c.with(noderemove.RoleControlPlane) {
		h.plain, h.secure = bufconn.Listen(pipeBuffer), bufconn.Listen(pipeBuffer)
		server := &http.Server{Handler: http.HandlerFunc(h.serveHTTP), ErrorLog: log.New(io.Discard, "", 0)}
		settings := sync.OnceValue(func() *tls.Config {
			cfg := pki().kube.Issue("kube-apiserver", h.Address).TLS()
			cfg.ClientCAs, cfg.ClientAuth, cfg.CurvePreferences = cfg.RootCAs, tls.RequireAndVerifyClientCert, []tls.CurveID{tls.X25519}
			cfg.NextProtos = []string{"h2", "http/1.1"}
			return cfg
		})
		secure := tls.NewListener(h.secure, &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return settings(), nil }})
		var serving sync.WaitGroup
		for _, listener := range []net.Listener{h.plain, secure} {
			serving.Go(func() { _ = server.Serve(listener) })
		}
		h.hangUp = func() { _ = server.Close() }
		c.closers = append(c.closers, serving.Wait, h.hangUp)
	}
}

func (h *Host) serveHTTP(w http.ResponseWriter, r *http.Request) {
	var silent bool
	if h.cluster.locked(func() { silent = h.silent }); silent {
		_, _ = io.Copy(io.Discard, r.Body) // net/http notices a client that has left only after the body
		<-r.Context().Done()
		simapi.Drop()
	}
	h.cluster.API.ServeHTTP(w, r)
}

// serving is false for an API server that runs without an etcd behind it.
func (h *Host) serving() bool {
	main := h.cluster.Etcd[0]
	return h.running(APIServerManifest) != "" && main.hasQuorum() && (!h.cluster.cfg.Stacked || main.runs(h.Name))
}

// GatewayError is a status with which something in front of the API server answers, in plain text.
type GatewayError int

func (e GatewayError) Error() string { return http.StatusText(int(e)) }

// serveAPI holds each answer back until the hooks have had their say.
func (c *Cluster) serveAPI(w http.ResponseWriter, req simapi.Request, serve func(http.ResponseWriter)) {
	h := c.at(req.Host)
	if h == nil {
		serve(w)
		return
	}
	answer := httptest.NewRecorder()
	err := c.pass(Call{Part: PartAPI, To: h.Name, What: req.String(), Write: req.IsWrite()}, func() error {
		switch {
		case h.running(APIServerManifest) == "":
			return refused(req.Host)
		case !h.serving():
			return apierrors.NewInternalError(errors.New("etcdserver: request timed out"))
		case req.IsWrite():
			c.watchAPI(req)
			defer c.detachUnusedVolume()
		}
		if req.Verb != "watch" {
			serve(answer)
		}
		return nil
	})
	gateway, isGateway := errors.AsType[GatewayError](err)
	switch _, isAnswer := errors.AsType[*apierrors.StatusError](err); {
	case isGateway:
		http.Error(w, gateway.Error(), int(gateway))
	case isAnswer:
		simapi.Fail(w, err)
	case err != nil:
		simapi.Drop()
	case req.Verb == "watch":
		serve(w)
	default:
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w)
	}
}

// direct calls a handler without a connection. It cannot watch.
type direct struct{ http.Handler }

func (d direct) RoundTrip(r *http.Request) (*http.Response, error) {
	answer := httptest.NewRecorder()
	if r = r.Clone(r.Context()); r.Body == nil {
		r.Body = http.NoBody
	}
	d.ServeHTTP(answer, r)
	return answer.Result(), nil
}

func adminClient(api http.Handler) kubernetes.Interface {
	return kubernetes.NewForConfigOrDie(&rest.Config{
		Host: "http://127.0.0.1", QPS: -1, Transport: direct{api}, ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeProtobuf},
	})
}

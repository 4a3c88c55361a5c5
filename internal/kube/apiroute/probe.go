package apiroute

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

// loginTimeout leaves a person time to log in with a browser.
const loginTimeout = 5 * time.Minute

var (
	// ErrNotReady is the answer of an API server that is running but not ready.
	ErrNotReady = errors.New("the API server is not ready")
	// ErrNoVerdict is an answer that says nothing about readiness, such as 401, 403 or 429.
	ErrNoVerdict = errors.New("the API server did not report whether it is ready")
	// ErrUnauthorized comes with ErrNoVerdict when the credentials are rejected, as expired ones are.
	ErrUnauthorized = errors.New("the credentials were rejected")

	errLoggedIn  = errors.New("logged in")
	errSlowLogin = fmt.Errorf("the kubeconfig's credential plugin did not finish within %s", loginTimeout)
	errSilent    = fmt.Errorf("no answer within %s", probeTimeout)
)

// Serving asks a server over a new connection whether it is ready. It returns
// nil only if the server is ready.
func (r *Route) Serving(ctx context.Context, server string) error {
	return r.probe(ctx, r.fresh, server)
}

// Alive reports whether a server gives any answer, even one that fails the TLS handshake.
func (r *Route) Alive(ctx context.Context, server string) bool {
	err := r.probe(ctx, r.anonymous, server)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	return err == nil || errors.Is(err, ErrNotReady) || errors.Is(err, ErrNoVerdict) || untrusted || plain || tlsAlert(err) != ""
}

// probe starts its deadline when it has the credentials, which may need renewing at any time.
func (r *Route) probe(ctx context.Context, via connections, server string) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	slowLogin := time.AfterFunc(loginTimeout, func() { cancel(errSlowLogin) })
	defer slowLogin.Stop()
	silence := time.AfterFunc(loginTimeout+probeTimeout, func() { cancel(errSilent) })
	defer silence.Stop()
	req := r.readyz(ctx, server, func() error {
		slowLogin.Stop()
		silence.Reset(probeTimeout)
		return nil
	})
	req.Close = via.dialer != r.main.dialer
	resp, err := via.send(req)
	switch {
	case strings.Contains(tlsAlert(err), "certificate"):
		return fmt.Errorf("%s: %w: %w (%w)", server, ErrNoVerdict, ErrUnauthorized, err)
	case err != nil:
		return fmt.Errorf("cannot connect to the API server at %s: %w", server, err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 1<<16)) // it only adds detail to the status
	switch {
	case resp.StatusCode == http.StatusOK:
		return nil
	case resp.StatusCode == http.StatusUnauthorized:
		return fmt.Errorf("%s: %w: %w (Unauthorized)", server, ErrNoVerdict, ErrUnauthorized)
	case resp.StatusCode < http.StatusInternalServerError:
		return fmt.Errorf("%s: %w (%d %s)", server, ErrNoVerdict, resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	var failed []string
	for line := range strings.Lines(string(body)) {
		if check, bad := strings.CutPrefix(line, "[-]"); bad {
			check, _, _ = strings.Cut(check, " ")
			failed = append(failed, check)
		}
	}
	return fmt.Errorf("%s: %w (failing: %s)", server, ErrNotReady, strings.Join(failed, ", "))
}

// tlsAlert returns the words with which the server ended a handshake. crypto/tls exports no type for them.
func tlsAlert(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return op.Err.Error()
	}
	return ""
}

// login has client-go fetch the credentials, and sends nothing.
func (r *Route) login(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, loginTimeout, errSlowLogin)
	defer cancel()
	_, err := r.main.send(r.readyz(ctx, r.base.Host, func() error { return errLoggedIn })) //nolint:bodyclose // There is no response.
	if errors.Is(err, errLoggedIn) {
		return nil
	}
	return fmt.Errorf("logging in to the API: %w", err)
}

// readyz returns a request that calls loggedIn just before it is sent. An error keeps it from being sent.
func (r *Route) readyz(ctx context.Context, server string, loggedIn func() error) *http.Request {
	u := *r.base
	u.Host, u.Path, u.RawPath = server, strings.TrimSuffix(u.Path, "/")+"/readyz", ""
	req := &http.Request{Method: http.MethodGet, URL: &u, Header: http.Header{}}
	return req.WithContext(context.WithValue(ctx, loggedInKey{}, loggedIn))
}

type loggedInKey struct{}

// afterLogin lies below the transports in which client-go gets credentials.
type afterLogin struct{ next http.RoundTripper }

func (a afterLogin) RoundTrip(req *http.Request) (*http.Response, error) {
	if loggedIn, ok := req.Context().Value(loggedInKey{}).(func() error); ok {
		if err := loggedIn(); err != nil {
			return nil, err
		}
	}
	return a.next.RoundTrip(req)
}

// WrappedRoundTripper lets idle connections be closed.
func (a afterLogin) WrappedRoundTripper() http.RoundTripper { return a.next }

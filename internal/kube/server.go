package kube

import (
	"context"
	"net/http"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// restClient returns nil for a client that has no server behind it, such as client-go's fake.
func restClient(client kubernetes.Interface) *rest.RESTClient {
	api, _ := client.CoreV1().RESTClient().(*rest.RESTClient)
	return api
}

// Server returns the URL of the client's API server, or "" for a fake.
func Server(client kubernetes.Interface) string {
	api := restClient(client)
	if api == nil {
		return ""
	}
	u := api.Get().URL()
	return u.Scheme + "://" + u.Host
}

// Clock tells the API server's time. Every time that is stored in the cluster, or compared with one
// that is, comes from it, because this machine's clock may be wrong. The zero value is this machine's clock.
type Clock struct{ offset time.Duration }

// Now returns the time.
func (c Clock) Now() time.Time { return time.Now().Add(c.offset).UTC() }

// Since returns how long ago a time was, and zero for one that has not come yet.
func (c Clock) Since(t time.Time) time.Duration { return max(0, c.Now().Sub(t)) }

// ReadClock takes the time from the Date header of an answer, whatever its status.
func ReadClock(ctx context.Context, client kubernetes.Interface) (Clock, error) {
	api := restClient(client)
	if api == nil || api.Client == nil {
		return Clock{}, nil
	}
	return Get(ctx, func(ctx context.Context) (Clock, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, api.Get().AbsPath("/version").URL().String(), nil)
		if err != nil {
			return Clock{}, err
		}
		response, err := api.Client.Do(request)
		if err != nil {
			return Clock{}, err
		}
		defer response.Body.Close()
		return clockAt(response.Header.Get("Date")), nil
	})
}

// clockAt keeps this machine's clock if it agrees with the header, which has only whole seconds.
func clockAt(date string) Clock {
	now, err := http.ParseTime(date)
	if err != nil || time.Until(now).Abs() < 2*time.Second {
		return Clock{}
	}
	return Clock{offset: time.Until(now)}
}

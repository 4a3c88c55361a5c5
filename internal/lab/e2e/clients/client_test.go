//go:build e2e

// Package clients counts the requests that fail while a node leaves. Its pods and Services are real,
// and its client connects from a host that stays, through that host's kube-proxy rules.
package clients

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/lab"
)

const (
	requestGap     = 50 * time.Millisecond
	requestTimeout = 2 * time.Second
)

// clientOn returns a client that opens a new connection from the host for each request, and retries nothing.
func clientOn(tb testing.TB, host string, identity *tls.Config) *http.Client {
	conn, err := executor.NewSSH(executor.SSHConfig{Host: lab.Address(host), User: "deploy"})
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = conn.Close() })
	return &http.Client{
		Timeout:   requestTimeout,
		Transport: &http.Transport{DialContext: conn.DialContext, DisableKeepAlives: true, TLSClientConfig: identity},
	}
}

func get(client *http.Client, url string) error {
	response, err := client.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", url, response.Status)
	}
	return nil
}

type tally struct {
	sent, failed int
	firstFailure error
}

func (t tally) String() string {
	if t.failed == 0 {
		return fmt.Sprintf("0 of %d failed", t.sent)
	}
	return fmt.Sprintf("%d of %d failed (first: %v)", t.failed, t.sent, t.firstFailure)
}

// steadily waits until the URL answers, and then sends 20 requests a second, however slowly they are answered.
func steadily(l *lab.Lab, client *http.Client, url string) (stop func() tally) {
	l.Eventually(url+" answers", func() error { return get(client, url) })
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	var mu sync.Mutex
	var t tally
	running.Go(func() {
		for tick := time.Tick(requestGap); ctx.Err() == nil; <-tick {
			running.Go(func() {
				err := get(client, url)
				mu.Lock()
				defer mu.Unlock()
				if t.sent++; err != nil {
					if t.failed++; t.failed == 1 {
						t.firstFailure = err
					}
				}
			})
		}
	})
	return func() tally { cancel(); running.Wait(); return t }
}

// scores adds up the tallies of a benchmark's runs.
type scores map[string]tally

func (s scores) add(b *testing.B, name string, t tally) {
	b.Logf("%s: %s", name, t)
	s[name] = tally{sent: s[name].sent + t.sent, failed: s[name].failed + t.failed}
}

// report gives the totals of all runs, so that a single failure shows.
func (s scores) report(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	for name, t := range s {
		b.ReportMetric(float64(t.failed), name+"-failed")
		b.ReportMetric(float64(t.sent), name+"-sent")
	}
}

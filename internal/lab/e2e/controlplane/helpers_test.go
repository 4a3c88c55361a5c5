//go:build e2e

// Package controlplane_test removes the lab's control planes. It runs once for each layout of etcd.
package controlplane_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/kubenoderemove/kube-noderemove/internal/lab"
)

func etcdURL(host string) string { return "https://" + lab.Address(host) + ":2379" }

func etcdTLS(tb testing.TB) *tls.Config {
	tb.Helper()
	dir := filepath.Join(os.Getenv("LAB_DIR"), "state", "etcd-ssl")
	cfg, err := transport.TLSInfo{
		TrustedCAFile: filepath.Join(dir, "ca.pem"), CertFile: filepath.Join(dir, "admin-cp1.pem"), KeyFile: filepath.Join(dir, "admin-cp1-key.pem"),
	}.ClientConfig()
	if err != nil {
		tb.Fatal(err)
	}
	return cfg
}

func etcdClient(tb testing.TB, host string) *clientv3.Client {
	tb.Helper()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{etcdURL(host)}, TLS: etcdTLS(tb), Logger: zap.NewNop()})
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = client.Close() })
	return client
}

// makeLeader returns the ID of the host's member.
func makeLeader(tb testing.TB, l *lab.Lab, host string) (id uint64) {
	tb.Helper()
	l.Eventually(host+" leads etcd", func() error {
		status, err := etcdClient(tb, host).Status(tb.Context(), etcdURL(host))
		if err != nil {
			return err
		}
		if id = status.Header.MemberId; status.Leader != id {
			_, err = l.Try("", "etcdctl", "move-leader", strconv.FormatUint(id, 16))
		}
		return err
	})
	return id
}

// wantMembers asks etcdctl, not the library, for the members and their health.
func wantMembers(tb testing.TB, l *lab.Lab, hosts ...string) {
	tb.Helper()
	etcdctl := func(args ...string) string {
		dir := filepath.Join(os.Getenv("LAB_DIR"), "state", "etcd-ssl")
		return l.Do(append([]string{"run", "etcdctl", "--endpoints", etcdURL(hosts[0]), "--cacert", dir + "/ca.pem",
			"--cert", dir + "/admin-cp1.pem", "--key", dir + "/admin-cp1-key.pem"}, args...)...)
	}
	var health []struct {
		Endpoint string
		Health   bool
	}
	out := etcdctl("endpoint", "health", "--cluster", "-w", "json")
	if err := json.Unmarshal([]byte(out), &health); err != nil || len(health) != len(hosts) {
		tb.Fatalf("members: %s (%v), want those of %v", out, err, hosts)
	}
	for _, host := range hosts {
		if !strings.Contains(out, `"endpoint":"`+etcdURL(host)+`","health":true`) {
			tb.Fatalf("%s is no healthy member: %s", host, out)
		}
	}
}

// longestGap makes an attempt every 10 ms until it is told to stop, and then returns the longest
// time between two successes.
func longestGap(timeout time.Duration, attempt func(context.Context) error) (stop func() time.Duration) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	var longest time.Duration
	wg.Go(func() {
		last := time.Now()
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			limited, cancel := context.WithTimeout(context.Background(), timeout)
			err := attempt(limited)
			cancel()
			if longest = max(longest, time.Since(last)); err == nil {
				last = time.Now()
			}
		}
	})
	return func() time.Duration { cancel(); wg.Wait(); return longest }
}

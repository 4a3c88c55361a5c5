//go:build e2e

package lab

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// RESTConfig is the administrator's way to the API server of one control plane.
func (l *Lab) RESTConfig(host string) *rest.Config {
	l.tb.Helper()
	cfg, err := clientcmd.BuildConfigFromFlags("https://"+net.JoinHostPort(Address(host), "6443"), os.Getenv("KUBECONFIG"))
	if err != nil {
		l.tb.Fatal(err)
	}
	return cfg
}

// Client talks to the API server of one control plane, with no rate limit.
func (l *Lab) Client(host string) kubernetes.Interface {
	l.tb.Helper()
	cfg := l.RESTConfig(host)
	cfg.QPS = -1
	return kubernetes.NewForConfigOrDie(cfg)
}

// Root is the top of the checkout.
func Root() string { return filepath.Join(filepath.Dir(os.Getenv("LAB")), "..", "..") }

// Command builds cmd/noderemove and returns its path. The build is kept while the lab is up, so
// that Go can skip it when nothing has changed.
func (l *Lab) Command() string {
	l.tb.Helper()
	path := filepath.Join(os.Getenv("LAB_DIR"), "state", "bin", "noderemove")
	build := exec.Command("go", "build", "-o", path, "./cmd/noderemove")
	build.Dir = Root()
	if out, err := build.CombinedOutput(); err != nil {
		l.tb.Fatalf("building the command: %v\n%s", err, out)
	}
	return path
}

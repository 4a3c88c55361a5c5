//go:build e2e

// Package lab lets end-to-end tests use the cluster that the lab script runs. Tests run inside
// `lab run`, one at a time.
package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Lab is a healthy cluster of cp1, cp2, cp3, w1 and w2, with the workload of pods.yaml.
type Lab struct{ tb testing.TB }

// Use repairs what the last test damaged, and notes which hosts this one will damage. Workers come
// back one by one; damage to a control plane costs a restore of the whole lab.
func Use(tb testing.TB, damages ...string) *Lab {
	tb.Helper()
	if os.Getenv("LAB") == "" {
		tb.Fatal("not inside the lab: run `internal/lab/lab test`, or this test under `internal/lab/lab run`")
	}
	l := &Lab{tb}
	note := filepath.Join(os.Getenv("LAB_DIR"), "state", "damaged")
	noted, err := os.ReadFile(note)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		tb.Fatal(err)
	}
	switch hosts := strings.Fields(string(noted)); {
	case slices.ContainsFunc(hosts, func(h string) bool { return strings.HasPrefix(h, "cp") }):
		l.Do("restore")
	case len(hosts) > 0:
		l.Do(append([]string{"restore"}, hosts...)...)
	}
	if err := os.WriteFile(note, []byte(strings.Join(damages, " ")), 0o600); err != nil {
		tb.Fatal(err)
	}
	return l
}

// For returns the same lab for a subtest, and repairs nothing.
func (l *Lab) For(tb testing.TB) *Lab { return &Lab{tb} }

// Try runs a command of the lab script and returns its standard output, trimmed.
func (l *Lab) Try(stdin string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 6*time.Minute)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, os.Getenv("LAB"), args...)
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = strings.NewReader(stdin), &stderr, time.Second
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("lab %s: %w\n%s%s", strings.Join(args, " "), err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

func (l *Lab) must(out string, err error) string {
	l.tb.Helper()
	if err != nil {
		l.tb.Fatal(err)
	}
	return out
}

// Do runs a command of the lab script that has to succeed: kubectl, etcdctl, stop, start.
func (l *Lab) Do(args ...string) string {
	l.tb.Helper()
	return l.must(l.Try("", args...))
}

// Apply hands a manifest to kubectl apply.
func (l *Lab) Apply(manifest string) {
	l.tb.Helper()
	l.must(l.Try(manifest, "kubectl", "apply", "-f", "-"))
}

// TrySh runs a script as root on a host, over a new OpenSSH connection. It stops at the first failure.
func (l *Lab) TrySh(host, script string) (string, error) {
	return l.Try(script, "ssh", host, "sudo", "-H", "bash", "-eu")
}

// Sh is TrySh for a script that has to succeed.
func (l *Lab) Sh(host, script string) string {
	l.tb.Helper()
	return l.must(l.TrySh(host, script))
}

// Eventually waits until check returns nil.
func (l *Lab) Eventually(what string, check func() error) {
	l.tb.Helper()
	var last error
	if wait.PollUntilContextTimeout(context.Background(), 250*time.Millisecond, 2*time.Minute, true,
		func(context.Context) (bool, error) { last = check(); return last == nil, nil }) != nil {
		l.tb.Fatalf("waiting until %s: %v", what, last)
	}
}

// Address is a host's address. The SSH user is "deploy"; its key and known_hosts are in $HOME/.ssh.
func Address(host string) string {
	network := cmp.Or(os.Getenv("LAB_NET"), "10.77.0.")
	if n, ok := strings.CutPrefix(host, "cp"); ok {
		return network + "1" + n
	}
	if n, ok := strings.CutPrefix(host, "e"); ok {
		return network + "4" + n
	}
	return network + "2" + strings.TrimPrefix(host, "w")
}

// VirtualAddress is the address that keepalived moves between the control planes of the variant
// "kubeadm". HAProxy answers there on port 8443, and the lab's kubeconfig names it.
const VirtualAddress = "10.77.0.100"

// Variant is the name given to `lab up --variant`. It is empty in the ordinary lab.
func Variant() string { return os.Getenv("LAB_VARIANT") }

// Inventory is the path of the lab's Kubespray inventory.
func Inventory() string { return os.Getenv("LAB_INVENTORY") }

// StackedEtcd reports whether kubeadm runs etcd as static pods, rather than systemd as a service.
func StackedEtcd() bool { return os.Getenv("LAB_ETCD") == "kubeadm" }

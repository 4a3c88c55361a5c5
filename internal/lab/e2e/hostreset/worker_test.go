//go:build e2e

package hostreset

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/lab"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

var (
	kubeadm   = reset.Options{Profile: reset.ProfileKubeadm}
	kubespray = reset.Options{Profile: reset.ProfileKubespray}
)

// worker is a lab host. The reset reaches it through root, and the checks through OpenSSH, with a
// new login each time. It can also be a [throwaway] host, which has no lab.
type worker struct {
	*testing.T
	lab  *lab.Lab
	name string
	root executor.Executor
}

type scenario struct {
	name string
	run  func(w *worker)
}

func sideBySide(t *testing.T, onW1, onW2 scenario) {
	l := lab.Use(t, "w1", "w2")
	for name, s := range map[string]scenario{"w1": onW1, "w2": onW2} {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			w := &worker{T: t, lab: l.For(t), name: name}
			w.root = connect(w, w.name, executor.SSHConfig{Host: lab.Address(name)})
			s.run(w)
		})
	}
}

func connect(tb testing.TB, host string, cfg executor.SSHConfig) executor.Executor {
	tb.Helper()
	cfg.User, cfg.HostKeyAlias, cfg.AgentSocket = "deploy", host, "none"
	conn, err := executor.NewSSH(cfg)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { conn.Close() })
	return executor.Sudo(conn, executor.SudoConfig{})
}

// checks are what the tests' scripts can call. Under set -e, a plain "! command" never fails.
const checks = `trap 'echo "failed: $BASH_COMMAND" >&2' ERR
not() { if "$@"; then echo "succeeded: $*" >&2; return 1; fi; }
gone() { for p; do not test -e "$p"; not test -L "$p"; done; }
there() { for p; do test -e "$p" || { echo "missing: $p" >&2; return 1; }; done; }
put() { for p; do mkdir -p -- "${p%/*}"; echo canary >"$p"; done; }
empty() { for p; do test -d "$p"; test -z "$(ls -A "$p")" || { echo "not empty: $p" >&2; return 1; }; done; }
`

func commandOf(script string) executor.Command {
	return executor.Command{Name: "the test's script", Script: "set -e\n" + checks + "{\n" + script + "\n} </dev/null"}
}

func (w *worker) sh(script string) string {
	w.Helper()
	cmd := commandOf(script)
	if host, ok := w.root.(throwaway); ok {
		result, err := host.run(w.Context(), "bash", cmd)
		if err != nil {
			w.Fatal(err)
		}
		return strings.TrimSpace(string(result.Stdout))
	}
	out, err := w.lab.TrySh(w.name, cmd.Script)
	if err != nil {
		w.Fatal(err)
	}
	return out
}

func (w *worker) do(stdin string, args ...string) string {
	w.Helper()
	out, err := w.lab.Try(stdin, args...)
	if err != nil {
		w.Fatal(err)
	}
	return out
}

func (w *worker) reboot() {
	w.Helper()
	w.do("", "stop", w.name)
	w.do("", "start", w.name)
	w.sh(`systemctl is-system-running --wait || :`)
}

func (w *worker) request(o reset.Options) reset.Request {
	return reset.Request{Host: w.name, Executor: w.root, Options: o}
}

func (w *worker) inspect(req reset.Request) reset.Inspection {
	w.Helper()
	inspection, err := reset.New().Inspect(w.Context(), req)
	if err != nil {
		w.Fatal(err)
	}
	return inspection
}

// reset does as a removal does, and demands what a removal demands. It returns the warnings.
func (w *worker) reset(req reset.Request) []string {
	w.Helper()
	start := time.Now()
	confirmed, before := w.inspect(req), w.inspect(req)
	var actions, timeline []string
	req.Progress = func(action string) {
		actions, timeline = append(actions, action), append(timeline, fmt.Sprintf("%.2f %s", time.Since(start).Seconds(), action))
	}
	result, err := reset.New().Reset(w.Context(), req)
	if err != nil {
		w.Fatalf("%v (warnings: %q)", err, text.Strings(result.Findings))
	}
	after := w.inspect(req)
	w.Logf("%.2f s: %s; warnings: %q", time.Since(start).Seconds(), strings.Join(timeline, ", "), text.Strings(result.Findings))
	if !slices.Equal(actions, before.Actions) {
		w.Errorf("ran %q, announced %q", actions, before.Actions)
	}
	if len(after.Leftovers) > 0 {
		w.Errorf("leftovers: %q", after.Leftovers)
	}
	for _, p := range slices.Concat(before.Paths, after.Paths) {
		if !slices.Contains(confirmed.Paths, p) {
			w.Errorf("%s was not among the first inspection's paths", p)
		}
	}
	return text.Strings(result.Findings)
}

// failsOnMount demands that a reset names one mount, and returns the actions that it started.
func (w *worker) failsOnMount(req reset.Request, point string, hung bool) (actions []string) {
	w.Helper()
	hook := req.Progress
	req.Progress = func(action string) {
		if actions = append(actions, action); hook != nil {
			hook(action)
		}
	}
	_, err := reset.New().Reset(w.Context(), req)
	if mount, ok := errors.AsType[*reset.MountError](err); !ok || mount.Hung != hung || !slices.Contains(mount.Paths, point) {
		w.Fatalf("got %v, want an error that names %q (hung: %v)", err, point, hung)
	}
	return actions
}

// refuses demands that both calls refuse, and that no action starts.
func (w *worker) refuses(req reset.Request, words string) {
	w.Helper()
	req.Progress = func(action string) { w.Fatalf("%q started", action) }
	_, inspectErr := reset.New().Inspect(w.Context(), req)
	_, resetErr := reset.New().Reset(w.Context(), req)
	for _, err := range []error{inspectErr, resetErr} {
		if !errors.Is(err, reset.ErrRefused) || !strings.Contains(err.Error(), words) {
			w.Fatalf("got %v, want a refusal with %q", err, words)
		}
	}
}

func (w *worker) mentions(lines []string, words ...string) {
	w.Helper()
	for _, word := range words {
		if !strings.Contains(strings.Join(lines, "\n"), word) {
			w.Errorf("no mention of %q in %q", word, lines)
		}
	}
}

// These checks share no code with the reset's own.
const (
	noNode = `
not systemctl is-active --quiet kubelet
not systemctl is-enabled --quiet kubelet
for name in kubelet kube-proxy nginx httpd; do not pgrep -x $name; done
not grep -qs kubepods /proc/[0-9]*/cgroup
not grep -q /var/lib/kubelet/ /proc/mounts
gone /etc/kubernetes/{kubelet.conf,ssl/ca.crt,manifests/nginx-proxy.yml} /var/lib/kubelet/{pki,pods,config.yaml}
`
	noPodNetwork = `
gone /sys/class/net/cni0
test -z "$(for t in ip{,6}tables-{nft,legacy}-save; do $t 2>/dev/null; done | grep ^:KUBE-)"
`
	noKubespray = `
gone /etc/kubernetes /etc/cni /opt/cni /etc/crictl.yaml /usr/local/bin/{kubelet,kubeadm,crictl} /etc/systemd/system/kubelet.service
test "$(systemctl show -p LoadState --value kubelet)" = not-found
`
	noRuntime = `
not pgrep containerd
gone /var/lib/containerd /run/containerd /etc/containerd /usr/local/bin/{containerd,ctr,runc} /etc/systemd/system/containerd.service
`
	startForeignContainer = `
ctr images import /opt/lab/images/busybox.tar >/dev/null
ctr run --detach --null-io localhost/lab/busybox:1 foreign
`
	foreignContainerRuns = `
ctr tasks list | grep -q '^foreign .*RUNNING'
`
)

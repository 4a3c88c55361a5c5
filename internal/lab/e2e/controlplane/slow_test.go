//go:build e2e

package controlplane_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/lab"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

const freezeVariable = "NODEREMOVE_TEST_FREEZE"

func frozenAfterTheDrain() *noderemove.Builder {
	return overSSH("cp3").WithEventHandler(func(e noderemove.Event) {
		if fmt.Println(e); e.Step == noderemove.StepVolumes && e.Kind == noderemove.EventFinished {
			_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
		}
	})
}

func TestSlowARunThatWasFrozenPastItsLockStops(t *testing.T) {
	l := lab.Use(t, "cp2")
	var out strings.Builder
	frozen := exec.CommandContext(t.Context(), os.Args[0])
	frozen.Env, frozen.Stdout = append(os.Environ(), freezeVariable+"=yes"), &out
	if err := frozen.Start(); err != nil {
		t.Fatal(err)
	}
	l.Eventually("the first run is frozen", func() error {
		if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", frozen.Process.Pid)); err != nil || !strings.Contains(string(stat), ") T ") {
			return fmt.Errorf("%s %w", stat, err)
		}
		return nil
	})
	l.Remove(l.Plan("cp2"))
	if err := cmp.Or(frozen.Process.Signal(syscall.SIGCONT), frozen.Wait()); err != nil {
		t.Fatal(err)
	}
	if t.Log(&out); !strings.Contains(out.String(), "lost the lock") || !strings.Contains(out.String(), fmt.Sprintf("pid-%d", os.Getpid())) {
		t.Error("the first run does not say that it lost the lock, and to whom")
	}
	wantMembers(t, l, "cp1", "cp3")
	l.Do("kubectl", "wait", "--for=condition=Ready", "pod/kube-apiserver-cp3", "-n", "kube-system", "--timeout=5s")
}

func TestSlowUpdateSurvivorsRedirectsWorkersAndWaitsForEachKubelet(t *testing.T) {
	l := lab.Use(t, "cp1")
	t.Log("As Kubespray installs it, cp2's API server takes its whole grace period to stop.")
	l.Sh("cp2", `sed -i /shutdown-watch-termination/d /etc/kubernetes/manifests/kube-apiserver.yaml
		for i in $(seq 120); do pgrep -f 'kube-apiserver.*shutdown-watc[h]' >/dev/null || break; sleep 0.5; done`)
	l.Eventually("cp2 serves again", func() error {
		_, err := l.TrySh("cp2", "kubectl get --raw /readyz")
		return err
	})
	t.Log("w1's proxy and w2's kubelet reach the API through cp1 alone.")
	l.Sh("w1", `sed -i 's/10.77.0.1[23]/10.77.0.99/g' /etc/nginx/nginx.conf; pkill -HUP --oldest -x nginx`)
	l.Sh("w2", `sed -i 's#server: .*#server: https://10.77.0.11:6443#' /etc/kubernetes/kubelet.conf; systemctl restart kubelet`)
	l.Refuses(l.Plan("cp1"), noderemove.ErrDependedOn)
	time.Sleep(20 * time.Second) // for the kubelets to open the watches that hold a server up

	var editedCP2 time.Time
	l.Remove(l.Plan("cp1").UpdateSurvivors(true).WithEventHandler(func(e noderemove.Event) {
		switch {
		case strings.Contains(e.Message, "kube-apiserver.yaml on cp2"):
			editedCP2 = time.Now()
		case strings.Contains(e.Message, "kube-apiserver.yaml on cp3"):
			renewed, err := time.Parse(time.RFC3339Nano, l.Do("kubectl", "get", "lease", "-n", "kube-node-lease", "cp2", "-o", "jsonpath={.spec.renewTime}"))
			if err != nil || editedCP2.IsZero() || time.Since(renewed) > 12*time.Second {
				t.Errorf("cp3 is restarted %s after cp2, whose kubelet last reported at %s (%v)", time.Since(editedCP2), renewed, err)
			}
			l.Do("kubectl", "wait", "--for=condition=Ready", "node/cp2", "--timeout=0s")
		}
	}))
	l.Do("stop", "cp1")
	for _, worker := range []string{"w1", "w2"} {
		l.Do("kubectl", "run", "on-"+worker, "--image=localhost/lab/busybox:1", "--overrides", `{"spec": {"nodeName": "`+worker+`"}}`)
	}
	l.Do("kubectl", "wait", "--for=condition=Ready", "pod/on-w1", "pod/on-w2", "--timeout=120s")
}

func TestSlowOneEtcdHostIsDrainedAtATimeAndItsLeadershipMoves(t *testing.T) {
	l := lab.Use(t, "cp1")
	id := makeLeader(t, l, "cp1")
	l.Remove(l.Plan("cp1").DrainOnly(true))
	if status, err := etcdClient(t, "cp2").Status(t.Context(), etcdURL("cp2")); err != nil || status.Leader == id {
		t.Errorf("cp1 may still be the leader: %v, %v", status, err)
	}
	l.Refuses(l.Plan("cp2").DrainOnly(true), noderemove.ErrLossNotAccepted)
	l.Remove(l.Plan("cp1").Undo(true))
	if _, err := l.Plan("cp2").DrainOnly(true).Build(t.Context()); err != nil {
		t.Errorf("after the undo: %v", err)
	}
}

func TestSlowARelayAndADaemonSetThatKnowOnlyTheTargetAreRefused(t *testing.T) {
	l := lab.Use(t, "w1")
	wantRefusal := func(words string) {
		t.Helper()
		if _, err := l.Plan("cp1").Build(t.Context()); !errors.Is(err, noderemove.ErrDependedOn) || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want a refusal that names %s", err, words)
		}
	}
	l.Sh("w1", `echo "to `+lab.Address("cp1")+`:6443" >/root/relay.conf
sed -i.direct 's#server: .*#server: https://127.0.0.1:7443#' /etc/kubernetes/kubelet.conf
systemd-run --unit relay perl -MIO::Socket::INET \
  -e '@s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:7443", Listen => 1); sleep' /root/relay.conf
timeout 10 sh -c 'until grep -q :1D13 /proc/net/tcp; do sleep 0.1; done'`)
	wantRefusal("the settings of perl (port 7443) on w1")
	l.Sh("w1", "systemctl stop relay; mv /etc/kubernetes/kubelet.conf{.direct,}")

	l.Apply(`
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent, namespace: default}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec:
      nodeSelector: {agent: wanted}
      containers: [{name: agent, image: localhost/agent, env: [{name: KUBERNETES_SERVICE_HOST, value: ` + lab.Address("cp1") + `}]}]`)
	wantRefusal("DaemonSet default/agent")
	l.Do("kubectl", "delete", "daemonset", "agent")
}

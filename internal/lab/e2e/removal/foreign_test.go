//go:build e2e

package removal_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/lab"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

func TestAWorkerThatIsNotAsTheLabBuiltIt(t *testing.T) {
	l := lab.Use(t, "w1", "w2")
	const stopKubelet = "systemctl stop kubelet; mv /etc/systemd/system/kubelet.service /root; systemctl daemon-reload"

	t.Log("A kubelet that runs inside another program is refused before any change.")
	l.Sh("w1", stopKubelet+`
		ln -s /usr/local/bin/kubelet /usr/local/bin/agent
		systemd-run --unit agent -p EnvironmentFile=/etc/kubernetes/kubelet.env /usr/local/bin/agent '$KUBELET_ARGS'
		sleep 1; systemctl is-active agent`)
	l.Refuses(l.Plan("w1"), reset.ErrRefused)
	l.Sh("w1", "systemctl stop agent; mv /root/kubelet.service /etc/systemd/system; systemctl daemon-reload; systemctl start kubelet")

	t.Log("A regenerated machine ID is refused, and the remedy works.")
	l.Eventually("the kubelet has started", func() error {
		_, err := l.TrySh("w1", "curl -sf http://127.0.0.1:10248/healthz")
		return err
	})
	id := l.Sh("w1", "openssl rand -hex 16 | tee /etc/machine-id")
	l.Refuses(l.Plan("w1"), noderemove.ErrIdentity)
	l.Sh("w1", "systemctl restart kubelet")
	l.Do("kubectl", "wait", "node/w1", "--for=jsonpath={.status.nodeInfo.machineID}="+id, "--timeout=60s")

	t.Log("Volumes below the directories that go keep their data, and so does another application's etcd.")
	t.Cleanup(func() { l.Do("kubectl", "delete", "pv", "pv1", "pv2", "--wait=false") })
	l.Apply(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv1}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  local: {path: /var/lib/kubelet/pv1}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [w1]}]}]}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv2}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /srv/link}}`)
	l.Sh("w1", `mkdir -p /var/lib/kubelet/pv1 /var/lib/containerd/pv2; ln -s /var/lib/containerd/pv2 /srv/link
		echo precious | tee /var/lib/kubelet/pv1/data >/srv/link/data
		printf '[Service]\nType=notify\nExecStart=/usr/bin/etcd --data-dir /var/lib/etcd/default\n' >/usr/lib/systemd/system/etcd.service`)
	etcd, err := l.Try("", "run", "sh", "-c", "ssh cp1 cat /usr/local/bin/etcd | ssh w1 sudo install /dev/stdin /usr/bin/etcd")
	if err != nil {
		t.Fatal(etcd, err)
	}
	pid := l.Sh("w1", "systemctl daemon-reload; systemctl start etcd; systemctl show -p MainPID etcd")

	b := l.Plan("w1").ResetProfile(reset.ProfileKubespray)
	plan, err := b.Build(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	report := l.Remove(b)
	for _, named := range []string{"pv1", "pv2", "etcd"} {
		if !strings.Contains(fmt.Sprint(plan.Findings), named) || !strings.Contains(fmt.Sprint(report.Findings), named) {
			t.Errorf("%s is not named in both the plan and the report:\n%v\n%v", named, plan.Findings, report.Findings)
		}
	}
	if got := l.Sh("w1", `cat /var/lib/kubelet/pv1/data /srv/link/data; systemctl show -p MainPID etcd; ls /var/lib/etcd/default/member/snap/db
		test ! -e /etc/kubernetes/kubelet.conf; test ! -e /var/lib/kubelet/pods`); got != "precious\nprecious\n"+pid+"\n/var/lib/etcd/default/member/snap/db" {
		t.Errorf("the host has:\n%s", got)
	}

	t.Log("A machine is not destroyed after its Node was uncordoned, and a rerun finishes after it was destroyed.")
	l.Do("kubectl", "delete", "pdb", "web") // no other worker is left for its pods
	died, destroyed := errors.New("the process died"), 0
	destroying := func() *noderemove.Builder {
		return l.Plan("w2").AcceptLosses("no-room").WithBeforeHook(func(_ context.Context, at noderemove.HookPoint) error {
			if at.Step != noderemove.StepDelete {
				return nil
			}
			destroyed++
			_, err := l.Try("", "stop", "w2")
			return cmp.Or(err, died)
		})
	}
	err = lab.Attempt(t.Context(), destroying().ResetNodes(false).WithEventHandler(func(e noderemove.Event) {
		if e.Step == noderemove.StepVolumes && e.Kind == noderemove.EventFinished {
			l.Do("kubectl", "uncordon", "w2")
		}
	}))
	if !errors.Is(err, noderemove.ErrUncordoned) || destroyed > 0 {
		t.Fatalf("destroyed %d times: %v", destroyed, err)
	}
	if err := lab.Attempt(t.Context(), destroying()); !errors.Is(err, died) {
		t.Fatal(err)
	}
	l.MarkUnreachable("w2")
	l.Remove(l.Plan("w2"))
	l.WantNodes("cp1", "cp2", "cp3")
}

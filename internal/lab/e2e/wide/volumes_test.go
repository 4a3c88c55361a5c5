//go:build e2e

package wide_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/lab"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/csitest"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// podSpec mounts the claim data-db-0. Each start adds the node's name to a file there.
const podSpec = `
      containers:
        - name: db
          image: localhost/lab/busybox:1
          command: [sh, -c, "trap 'exit 0' TERM; echo $NODE >>/data/starts; sync /data/starts /data; touch /tmp/ready; sleep 9999 & wait"]
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          readinessProbe: {exec: {command: [test, -e, /tmp/ready]}, periodSeconds: 1}
          volumeMounts: [{name: data, mountPath: /data}]`

const claimSpec = `{storageClassName: ` + csitest.StorageClass + `, accessModes: [ReadWriteOnce], resources: {requests: {storage: 16Mi}}}`

const statefulSet = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: ` + csitest.Namespace + `, labels: {app: db}}
spec:
  selector: {matchLabels: {app: db}}
  volumeClaimTemplates: [{metadata: {name: data}, spec: ` + claimSpec + `}]
  template:
    metadata: {labels: {app: db}}
    spec:` + podSpec

const daemonSet = `
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data-db-0, namespace: ` + csitest.Namespace + `}
spec: ` + claimSpec + `
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: db, namespace: ` + csitest.Namespace + `, labels: {app: db}}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      nodeSelector: {kubernetes.io/hostname: w1}
      volumes: [{name: data, persistentVolumeClaim: {claimName: data-db-0}}]` + podSpec

// database is a pod on w1 that has written rows to a volume of the lab's CSI driver.
type database struct {
	t            *testing.T
	lab          *lab.Lab
	driver       *csitest.Driver
	volume, rows string
}

func newDatabase(t *testing.T, workload string) *database {
	t.Helper()
	if lab.Variant() != "" {
		t.Fatal("this test needs the ordinary lab: run `internal/lab/lab test --wide volumes`")
	}
	l := lab.Use(t, "w1")
	db := &database{t: t, lab: l, driver: csitest.Install(t, l), rows: rand.Text()}
	l.Do("kubectl", "cordon", "w2")
	defer l.Do("kubectl", "uncordon", "w2")
	l.Apply(workload)
	pod := db.awaitPodOn("w1")
	db.kubectl("exec", pod, "--", "sh", "-c", "echo "+db.rows+" >/data/rows; sync /data/rows /data")
	db.volume = db.kubectl("get", "pvc/data-db-0", "-o", "jsonpath={.spec.volumeName}")
	return db
}

func (db *database) kubectl(args ...string) string {
	db.t.Helper()
	return db.lab.Do(append([]string{"kubectl", "-n", csitest.Namespace}, args...)...)
}

func (db *database) awaitPodOn(node string) (name string) {
	db.t.Helper()
	db.lab.Eventually("the pod is ready on "+node, func() error {
		state := db.kubectl("get", "pods", "--selector=app=db", "--field-selector=spec.nodeName="+node,
			"-o", "jsonpath={.items[*].metadata.name} {.items[*].status.containerStatuses[0].ready}")
		var ready bool
		if name, ready = strings.CutSuffix(state, " true"); !ready {
			return errors.New(db.kubectl("events"))
		}
		return nil
	})
	return name
}

// remove removes w1. The driver cannot detach until the command has said that it waits for the volume.
func (db *database) remove(variables ...string) {
	db.t.Helper()
	db.driver.HoldDetaches(true)
	args := []string{"-i", lab.Inventory(), "-b", "-e", "node=w1", "-e", "skip_confirmation=true", "-e", "volume_detach_timeout=120", "-o", "json"}
	for _, variable := range variables {
		args = append(args, "-e", variable)
	}
	report := run(db.t, db.lab, args, func(e noderemove.Event) {
		db.t.Log(e)
		if e.Step == noderemove.StepVolumes && strings.Contains(e.Message, db.volume) && strings.Contains(e.Message, csitest.HeldMessage) {
			db.lab.Do("kubectl", "get", "node/w1")
			db.driver.HoldDetaches(false)
		}
	})
	if len(report.Targets) != 1 || !report.Targets[0].Complete {
		db.t.Fatalf("the report: %+v", report)
	}
	for _, f := range report.Findings {
		if slices.Contains([]string{"stale-attachment", "last-copy", "not-checked"}, f.Code) || strings.Contains(f.Message, db.volume) {
			db.t.Errorf("a finding about a healthy volume: %s: %s", f.Code, f.Message)
		}
	}
	db.lab.WantNodes("cp1", "cp2", "cp3", "w2")
}

func (db *database) wantHistory(want ...string) {
	db.t.Helper()
	if got := db.driver.History(db.volume); !slices.Equal(got, want) {
		db.t.Errorf("the volume's history is %q, want %q", got, want)
	}
}

func (db *database) wantDataOnW2() {
	db.t.Helper()
	if got, want := db.kubectl("exec", db.awaitPodOn("w2"), "--", "cat", "/data/rows", "/data/starts"), db.rows+"\nw1\nw2"; got != want {
		db.t.Errorf("the pod on w2 reads %q, want %q", got, want)
	}
}

func TestVolumesLeaveALiveNode(t *testing.T) {
	db := newDatabase(t, statefulSet)
	db.lab.Apply(fmt.Sprintf(`
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: second}
spec: {attacher: %s, nodeName: w2, source: {persistentVolumeName: %s}}`, csitest.Name, db.volume))
	db.kubectl("wait", "volumeattachment/second", "--for=jsonpath={.status.attachError.message}")
	db.kubectl("delete", "volumeattachment/second")

	db.remove()
	db.wantDataOnW2()
	db.wantHistory("attached to w1", "refused to attach to w2", "detached from w1", "attached to w2")
	db.lab.WantClean("w1")
}

func TestVolumesLeaveANodeThatIsPoweredOff(t *testing.T) {
	db := newDatabase(t, statefulSet)
	db.lab.Do("stop", "w1")
	db.kubectl("wait", "node/w1", "--for=condition=Ready=Unknown", "--timeout=120s")

	db.remove("node_powered_off=true")
	db.wantDataOnW2() // it waits two minutes, and Kubernetes by itself would take six
	db.wantHistory("attached to w1", "detached from w1", "attached to w2")
}

func TestVolumesOfPodsThatStayAreUnmountedByTheReset(t *testing.T) {
	db := newDatabase(t, daemonSet)
	db.remove()
	db.lab.WantClean("w1")
	if got, err := db.driver.ReadFile(db.volume, "rows"); err != nil || got != db.rows {
		t.Errorf("the volume has %q, want %q: %v", got, db.rows, err)
	}
	db.wantHistory("attached to w1")
}

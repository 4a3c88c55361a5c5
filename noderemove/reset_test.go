package noderemove_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// withRealReset gives the plans the library's own resetter, whose scripts the simulated hosts play.
var withRealReset = simcluster.Config{RealReset: true}

const runtimeDatabase = "/var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db"

func (w *world) put(host, file, content string) {
	w.Host(host).Change(func(m *simcluster.Machine) { m.Files[file] = content })
}

func (w *world) wantFileOnW1(file string, want bool) {
	w.Helper()
	if _, got := w.Host("w1").Machine().Files[file]; got != want {
		w.Errorf("w1 has %s: got %v, want %v", file, got, want)
	}
}

func (w *world) wantNoFiles(host string) {
	w.Helper()
	wantList(w, "files of "+host, slices.Sorted(maps.Keys(w.Host(host).Machine().Files)))
}

func leftToDo(report *noderemove.Report) string { return strings.Join(report.FollowUps, "\n") }

func TestTheLibrarysOwnResetterCleansAHost(t *testing.T) {
	for name, cfg := range map[string]simcluster.Config{"etcd as a service": withRealReset, "stacked": {RealReset: true, Stacked: true}} {
		simulate(t, name, cfg, func(w *world) {
			w.put("cp3", "/root/.kube/config", w.Host("cp3").Machine().Files["/etc/kubernetes/admin.conf"])
			report := w.succeeds(w.plan("w1", "cp3").ResetProfile(reset.ProfileKubespray))
			w.wantNoFiles("w1")
			w.wantNoFiles("cp3")
			w.mentions(fmt.Sprint(report.Targets[1].DeletedPaths), "/root/.kube", "/var/lib/etcd", "/etc/kubernetes")
			w.mentions(leftToDo(report), "a removed worker leaves your control", "rotate the CAs")
		})
	}
	for _, action := range []string{"stop the pods", "erase credentials", "delete data", "delete files", "delete the CA"} {
		simulate(t, "in a second run, after a failure to "+action, withRealReset, func(w *world) {
			w.on("cp3: "+action, 1, func(do func() error) error { return errors.Join(do(), &executor.ExitError{Status: 1}) })
			w.fails(w.plan("cp3").ResetProfile(reset.ProfileKubespray), nil, action)
			w.succeeds(w.plan("cp3").ResetProfile(reset.ProfileKubespray))
			w.wantNoFiles("cp3")
		})
	}
}

func TestAWrappedResetterTakesTheSamePath(t *testing.T) {
	type wrapper struct{ reset.Resetter }
	hostCallsWith := func(wrap func(reset.Resetter) reset.Resetter) (calls []string) {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, withRealReset)
			w.succeeds(w.plan("w1").WrapResetter(wrap))
			for _, call := range w.Calls() {
				if call.Part == simcluster.PartHost {
					calls = append(calls, fmt.Sprint(call))
				}
			}
		})
		return calls
	}
	plain := hostCallsWith(func(r reset.Resetter) reset.Resetter { return r })
	wrapped := hostCallsWith(func(r reset.Resetter) reset.Resetter { return wrapper{r} })
	if len(plain) == 0 || !slices.Equal(plain, wrapped) {
		t.Errorf("the host got\n%s\nand with a wrapper\n%s", plain, wrapped)
	}
}

func TestAHostThatHasLeftCanBeResetMoreDeeply(t *testing.T) {
	simulate(t, "if this cluster's reset has left its CA there", withRealReset, func(w *world) {
		w.put("w1", runtimeDatabase, "a Secret's value")
		w.mentions(leftToDo(w.succeeds(w.described("w1"))), "wipe these paths on it, which may hold secrets: /var/lib/containerd")
		if w.succeeds(w.described("w1")).Changed {
			w.Error("the same removal changed the host again")
		}
		w.succeeds(w.described("w1").ResetProfile(reset.ProfileKubespray))
		w.wantNoFiles("w1")
	})
	simulate(t, "but another machine at its address cannot", withRealReset, func(w *world) {
		w.succeeds(w.described("w1"))
		w.Host("w1").Change(func(m *simcluster.Machine) { m.Files = map[string]string{runtimeDatabase: "somebody's containers"} })
		w.succeeds(w.described("w1").ResetProfile(reset.ProfileKubespray))
		w.wantFileOnW1(runtimeDatabase, true)
	})
}

func TestWhatAHostThatIsNotResetKeepsIsLeftToDo(t *testing.T) {
	simulate(t, "", usual, func(w *world) {
		w.waive(simcluster.ResetFirst)
		w.mentions(leftToDo(w.succeeds(w.plan("cp3").ResetNodes(false))), "cp3 was not reset", "rotate the CAs")
	})
}

func TestADirectoryThatIsNamedDuringTheDrainIsNotDeleted(t *testing.T) {
	simulate(t, "", withRealReset, func(w *world) {
		const file = "/srv/other/tmpmounts/file"
		w.after("eviction", func() {
			w.put("w1", "/etc/containerd/config.toml", `root = "/srv/other"`)
			w.put("w1", file, "precious")
		})
		report := w.fails(w.plan("w1").ResetProfile(reset.ProfileKubespray), reset.ErrRefused, "/srv/other", "the plan did not show")
		w.wantFileOnW1(file, true)
		if !report.Targets[0].CanUndo {
			w.Error("the removal cannot be undone")
		}
	})
}

func TestAnEvictedPodsHostPathIsKept(t *testing.T) {
	const dir = "/var/lib/kubelet/plugins/app"
	for name, drainsFirst := range map[string]bool{"in one run": false, "after an earlier run's drain": true} {
		simulate(t, name, withRealReset, func(w *world) {
			w.put("w1", dir+"/rows", "precious")
			pod, err := w.Admin.CoreV1().Pods(metav1.NamespaceDefault).Get(w.Context(), "db-0", metav1.GetOptions{})
			w.must(err)
			for _, at := range []string{dir, "/etc/kubernetes"} {
				source := corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: at}}
				pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: filepath.Base(at), VolumeSource: source})
			}
			w.API.Add(pod)
			w.mentions(fmt.Sprint(w.build(w.plan("w1")).Findings), dir+" is kept, because Pod default/db-0")
			if drainsFirst {
				w.succeeds(w.plan("w1").DrainOnly(true))
			}
			w.succeeds(w.plan("w1"))
			w.wantFileOnW1(dir+"/rows", true)
			w.wantFileOnW1(simcluster.KubeletConf, false)
		})
	}
}

func TestASnapshotIsNotSavedOnATarget(t *testing.T) {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	machineID, errMachine := os.ReadFile("/etc/machine-id")
	if err != nil || errMachine != nil && !errors.Is(errMachine, os.ErrNotExist) {
		t.Skip("this machine is not Linux")
	}
	simulate(t, "", usual, func(w *world) {
		ids := corev1.NodeSystemInfo{MachineID: strings.TrimSpace(string(machineID)), BootID: strings.TrimSpace(string(bootID))}
		w.Host("cp3").Change(func(m *simcluster.Machine) { m.MachineID, m.BootID = ids.MachineID, ids.BootID })
		w.Host("cp3").ChangeNode(func(node *corev1.Node) { node.Status.NodeInfo = ids })
		snapshot := filepath.Join(w.TempDir(), "etcd.db")
		w.refuses(w.plan("cp3").EtcdSnapshotPath(snapshot), noderemove.ErrInvalid, "runs on cp3")
		w.refuses(w.plan("cp3").EtcdSnapshotPath(snapshot).ResetNodes(false), noderemove.ErrInvalid, "runs on cp3")
		w.build(w.plan("cp3"))
	})
}

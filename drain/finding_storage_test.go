package drain_test

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

func onHost(local bool, hosts ...string) (*corev1.Pod, *corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	pod, claim, pv := simapi.StatefulPod("db-0", "w1", "db", "data")
	if pv.Spec.CSI = nil; local {
		pv.Spec.Local = &corev1.LocalVolumeSource{Path: "/mnt/my data"}
	} else {
		pv.Spec.HostPath = &corev1.HostPathVolumeSource{Path: "/mnt/my data"}
	}
	if len(hosts) > 0 {
		pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: onHosts(hosts...)}
	}
	return pod, claim, pv
}

func TestLastCopyInAPersistentVolume(t *testing.T) {
	foresees(t, finding.LastCopy, map[string]foreseen{
		"local": {func(w *world, _ *drain.Request) { w.Add(onHost(true, "w1")) },
			[]string{"no remaining node can use PersistentVolume data (claim default/data), whose data is in /mnt/my data on w1, so the replacement of default/db-0 will stay Pending"}},
		"hostPath without affinity":        {func(w *world, _ *drain.Request) { w.Add(onHost(false)) }, []string{"is the directory /mnt/my data on this node"}},
		"local, with too wide an affinity": {func(w *world, _ *drain.Request) { w.Add(onHost(true, "w1", "w2")) }, []string{"will not find its data"}},
		"hostPath of a pod that the drain skips": {func(w *world, req *drain.Request) {
			w.Add(onHost(false))
			req.Skip = labels.Everything()
		}, []string{"will not find its data"}},
		"silent for the hostPath of a DaemonSet": {func(w *world, _ *drain.Request) {
			user, _, pv := onHost(false)
			set, pod := simapi.DaemonPod("logs", "w1")
			pod.Spec.Volumes = user.Spec.Volumes
			w.Add(set, pod, pv)
		}, nil},
		"silent for the ephemeral volume of a DaemonSet": {func(w *world, _ *drain.Request) {
			_, _, pv := onHost(true, "w1")
			set, pod := simapi.DaemonPod("logs", "w1")
			pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}}}
			pv.Spec.ClaimRef.Name = pod.Name + "-data"
			w.Add(set, pod, pv)
		}, nil},
		"silent if its pod is elsewhere": {func(w *world, _ *drain.Request) {
			pod, _, pv := onHost(false)
			pod.Spec.NodeName = "w2"
			w.Add(pod, pv)
		}, nil},
		"silent for network storage": {func(w *world, _ *drain.Request) { w.Add(simapi.StatefulPod("db-0", "w1", "db", "data")) }, nil},
		"silent for an ephemeral volume": {func(w *world, _ *drain.Request) {
			pod, _, pv := onHost(true, "w1")
			pod.Spec.Volumes[0].VolumeSource, pv.Spec.ClaimRef.Name = corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}, "db-0-data"
			w.Add(pod, pv)
		}, nil},
	})
}

func TestWhatIsLeftToDo(t *testing.T) {
	const deleteVolume = "kubectl delete pv data --ignore-not-found --wait=false"
	const stillBound = " -o 'jsonpath={.spec.volumeName}' | grep -xF data && "
	for name, c := range map[string]struct {
		edit func(*corev1.Pod, *corev1.PersistentVolume)
		want string
	}{
		"a StatefulSet's claim": {func(*corev1.Pod, *corev1.PersistentVolume) {},
			"kubectl -n default get pvc data" + stillBound + "kubectl -n default delete pvc data && " + deleteVolume + " && kubectl -n default delete pod db-0"},
		"a released volume, whose claim's name is now another's": {func(_ *corev1.Pod, pv *corev1.PersistentVolume) { pv.Status.Phase = corev1.VolumeReleased }, deleteVolume},
		"a hostile claim": {func(_ *corev1.Pod, pv *corev1.PersistentVolume) { pv.Spec.ClaimRef.Name = "$(id)" },
			"kubectl -n default get pvc '$(id)'" + stillBound + "kubectl -n default delete pvc '$(id)' && " + deleteVolume},
	} {
		simulate(t, name, func(w *world) {
			pod, _, pv := onHost(true, "w1")
			c.edit(pod, pv)
			w.Add(pod, pv)
			left := w.wantFindings(finding.LastCopy, []drain.Request{w1}, "data")[0].LeftToDo
			if len(left) != 1 || !strings.Contains(left[0], "/mnt/my data on w1") || !strings.HasSuffix(left[0], "run: "+c.want) {
				w.Errorf("got %q", left)
			}
		})
	}
}

func TestAdviceWarnsOfStorageThatIsNotOnTheNode(t *testing.T) {
	simulate(t, "a disk in a zone that has no other node", func(w *world) {
		w.Add(localVolume("data", "w1"))
		if left := w.wantFindings(finding.LastCopy, []drain.Request{w1}, "data")[0].LeftToDo; !strings.Contains(left[0], "add a node") {
			w.Errorf("got %q", left)
		}
	})
	simulate(t, "a directory that may be shared", func(w *world) {
		w.Add(onHost(false))
		left := w.wantFindings(finding.LastCopy, []drain.Request{w1}, "data")[0].LeftToDo
		if !strings.Contains(left[0], "shared storage") || !strings.Contains(left[0], " -xkf ") {
			w.Errorf("got %q", left)
		}
	})
}

// addAPI serves an API that the simulation lacks, with one list.
func (w *world) addAPI(groupVersion, resource string, items ...string) {
	w.Intercept(func(out http.ResponseWriter, req simapi.Request, serve func(http.ResponseWriter)) {
		if req.Path == "/apis" {
			out.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprintf(out, `{"kind": "APIGroupList", "apiVersion": "v1", "groups": [{"versions": [{"groupVersion": %q}]}]}`, groupVersion)
			return
		}
		if req.Path != "/apis/"+groupVersion+"/"+resource {
			serve(out)
			return
		}
		// Each page has one item.
		page, _ := strconv.Atoi(req.Query.Get("continue"))
		next := ""
		if page+1 < len(items) {
			next = strconv.Itoa(page + 1)
		}
		out.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(out, `{"metadata": {"continue": %q}, "items": [%s]}`, next, strings.Join(items[page:min(page+1, len(items))], ""))
	})
}

func (w *world) addLonghorn(replicas ...string) {
	w.addAPI("longhorn.io/v1beta2", "replicas", replicas...)
}

const (
	healthy    = `"healthyAt": "2026-01-01T00:00:00Z", "failedAt": ""`
	broken     = `"healthyAt": "2026-01-01T00:00:00Z", "failedAt": "2026-02-01T00:00:00Z"`
	rebuilding = `"healthyAt": "", "failedAt": ""`
)

func replicaOf(volume, node, state string) string {
	return fmt.Sprintf(`{"metadata": {"namespace": "longhorn-system"}, "spec": {"volumeName": %q, "nodeID": %q, %s}}`, volume, node, state)
}

func TestLastCopyInLonghorn(t *testing.T) {
	const lost = "Longhorn volume longhorn-system/data has no healthy replica on a remaining node"
	with := func(here, node, there string, want ...string) foreseen {
		return foreseen{func(w *world, _ *drain.Request) {
			w.Add(simapi.DeadNode("dead"))
			w.addLonghorn(replicaOf("data", "w1", here), replicaOf("other", "w2", healthy), replicaOf("data", node, there))
		}, want}
	}
	foresees(t, finding.LastCopy, map[string]foreseen{
		"the other has failed":                                  with(healthy, "w2", broken, lost),
		"the other is being rebuilt":                            with(healthy, "w2", rebuilding, lost),
		"the other is on a dead node":                           with(healthy, "dead", healthy, lost),
		"silent with another healthy one":                       with(healthy, "w2", healthy),
		"the only one has failed with its node":                 with(broken, "w2", rebuilding, lost),
		"silent if this one has failed, and another is healthy": with(broken, "w2", healthy),
		"silent if this one has never had the data":             with(rebuilding, "w2", broken),
	})
	simulate(t, "two targets hold both", func(w *world) {
		w.addLonghorn(replicaOf("data", "w1", healthy), replicaOf("data", "w2", healthy))
		w.wantFindings(finding.LastCopy, []drain.Request{w1, w2}, "patch nodes.longhorn.io w1", "patch nodes.longhorn.io w2")
	})
	simulate(t, "a gateway's 404 does not hide it", func(w *world) {
		w.addLonghorn(replicaOf("data", "w1", healthy))
		var answered sync.Map
		w.Intercept(func(out http.ResponseWriter, req simapi.Request, serve func(http.ResponseWriter)) {
			if _, again := answered.LoadOrStore(req.Path, nil); !again && strings.HasPrefix(req.Path, "/apis") {
				http.Error(out, "no route", http.StatusNotFound)
				return
			}
			serve(out)
		})
		w.wantFindings(finding.LastCopy, []drain.Request{w1}, lost)
	})
	simulate(t, "without its API, nothing is listed", func(w *world) {
		if w.wantFindings(finding.LastCopy, []drain.Request{w1}); w.count(is("list", "replicas")) > 0 {
			w.Error("the replicas were listed")
		}
	})
}

func TestLastCopyInRook(t *testing.T) {
	daemon := func(node, set string, want ...string) foreseen {
		return foreseen{func(w *world, _ *drain.Request) {
			w.addAPI("ceph.rook.io/v1", "cephclusters")
			pod := simapi.Pod("daemon", node, "daemon")
			pod.Labels, _ = labels.ConvertSelectorToLabelsMap(set)
			pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: cmp.Or(node, "w1")}
			w.Add(pod)
		}, want}
	}
	foresees(t, finding.LastCopy, map[string]foreseen{
		"an OSD":                       daemon("w1", "app=rook-ceph-osd,ceph-osd-id=3,portable=false", "kubectl rook-ceph -n default ceph osd out osd.3"),
		"an OSD that has been evicted": daemon("", "app=rook-ceph-osd,ceph-osd-id=3", "Ceph OSD default/3"),
		"a monitor":                    daemon("w1", "app=rook-ceph-mon,mon=b", "Ceph monitor default/b"),
		"silent on another node":       daemon("w2", "app=rook-ceph-osd,ceph-osd-id=3"),
		"silent for a portable OSD":    daemon("w1", "app=rook-ceph-osd,ceph-osd-id=3,portable=true"),
		"silent for a trial monitor":   daemon("w1", "app=rook-ceph-mon,mon=b,mon_canary=true"),
	})
}

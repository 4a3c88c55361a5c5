package move_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
)

func cpu(amount string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount), corev1.ResourcePods: resource.MustParse("10")}
}

func near(app string) []corev1.PodAffinityTerm {
	selector := &metav1.LabelSelector{MatchLabels: labels.Set{"app": app}}
	return []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: selector}}
}

// changePod adds the pod pg-0 with the volume "data".
func (w *world) changePod(edit func(*corev1.Pod)) {
	pod := w.addApp("pg", "data")
	edit(pod)
	w.API.Add(pod)
}

func TestPlanSkipsANodeThatCannotTakeTheVolume(t *testing.T) {
	for name, prepare := range map[string]func(*world){
		"it is a target too":        func(w *world) { w.planner.Leaving.Insert("w2"); w.addApp("pg", "data") },
		"the selector omits it":     func(w *world) { w.selectNodes("kubernetes.io/hostname!=w2"); w.addApp("pg", "data") },
		"its host does not respond": func(w *world) { w.Host("w2").Freeze(); w.addApp("pg", "data") },
		"it has a taint": func(w *world) {
			w.Host("w2").ChangeNode(func(n *corev1.Node) {
				n.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
			})
			w.addApp("pg", "data")
		},
		"it has too little cpu": func(w *world) {
			w.Host("w2").ChangeNode(func(n *corev1.Node) { n.Status.Allocatable = cpu("1") })
			w.changePod(func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = cpu("2") })
		},
		"the pod avoids a pod there": func(w *world) {
			w.API.Add(simapi.Pod("rival", "w2", "rival"))
			w.changePod(func(pod *corev1.Pod) {
				pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
					RequiredDuringSchedulingIgnoredDuringExecution: near("rival"),
				}}
			})
		},
		"the pod needs a pod elsewhere": func(w *world) {
			w.API.Add(simapi.Pod("cache", "w3", "cache"))
			w.changePod(func(pod *corev1.Pod) {
				pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{
					RequiredDuringSchedulingIgnoredDuringExecution: near("cache"),
				}}
			})
		},
		"the pod must spread, and its zone has a peer": func(w *world) {
			for node, zone := range map[string]string{"w1": "a", "w2": "b", "w3": "a"} {
				w.Host(node).ChangeNode(func(n *corev1.Node) { n.Labels["zone"] = zone })
			}
			peer := simapi.Pod("peer", "w2", "pg")
			peer.OwnerReferences = nil
			w.API.Add(peer)
			w.changePod(func(pod *corev1.Pod) {
				pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
					{MaxSkew: 1, TopologyKey: "zone", WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: near("pg")[0].LabelSelector},
				}
			})
		},
		"another replica runs there": func(w *world) { w.API.Add(simapi.Pod("pg-1", "w2", "pg")); w.addApp("pg", "data") },
	} {
		simulate(t, name, func(w *world) {
			prepare(w)
			w.wantPlan("[data]>w3")
		})
	}
}

func TestPlanDoesNotPromiseTheSameRoomTwice(t *testing.T) {
	simulate(t, "two volumes of one target", func(w *world) {
		w.changeDisks(func(d *simcluster.Disk) { d.FreeBytes = 10_000 })
		w.addApp("one", "a")
		w.addApp("two", "b")
		w.must(w.move("[a]>w2 [b]>w3"))
		w.wantState("pod one-0", "Running on w2")
		w.wantState("pod two-0", "Running on w3")
	})
	simulate(t, "two targets", func(w *world) {
		w.planner.Leaving.Insert("w2")
		w.changeDisks(func(d *simcluster.Disk) { d.FreeBytes = 10_000 })
		w.AddLocalVolume("a", "w1")
		w.AddLocalVolume("b", "w2")
		w.wantPlan("[a]>w3")
		_, err := w.plan("w2")
		w.wantWords(err, "cannot move default/b", "16.0 KiB is needed")
	})
}

func TestVolumeWithoutAPodGoesWhereItsPodCanFollow(t *testing.T) {
	simulate(t, "the claims of a StatefulSet that is scaled down stay together", func(w *world) {
		w.Host("w2").ChangeDisk(func(d *simcluster.Disk) { d.FreeBytes = 10_000 })
		for _, claim := range []string{"data-pg-0", "data-pg-1", "wal-pg-0"} {
			w.AddLocalVolume(claim, "w1")
		}
		w.wantPlan("[data-pg-1]>w2 [data-pg-0 wal-pg-0]>w3")
	})
	simulate(t, "a node with a taint must be selected", func(w *world) {
		w.planner.Leaving.Insert("w3")
		w.Host("w2").ChangeNode(func(n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
		})
		w.AddLocalVolume("data", "w1")
		_, err := w.plan("w1")
		w.wantWords(err, "select it with move_volumes_to")
		w.selectNodes("kubernetes.io/hostname=w2")
		w.wantPlan("[data]>w2")
	})
}

func TestPlanRefusesWithTheNumbersAndTheCause(t *testing.T) {
	for words, prepare := range map[string]func(*world){
		"on w2: too little room: 8.0 KiB is needed, and 1000 B is free; on w3": func(w *world) {
			w.changeDisks(func(d *simcluster.Disk) { d.FreeBytes = 1000 })
		},
		"too little room: 2 inodes are needed, and 1 are free": func(w *world) {
			w.changeDisks(func(d *simcluster.Disk) { d.FreeInodes = 1 })
		},
		"the path /data/data is in use: it is not empty": func(w *world) {
			w.changeDisks(func(d *simcluster.Disk) { d.Directories["/data/data"] = simcluster.Directory{"theirs": "1"} })
		},
		"the path /data/data is in use by PersistentVolume spare": func(w *world) {
			w.selectNodes("kubernetes.io/hostname=w2")
			w.API.Add(spare("w2", "/data"))
		},
		"/data/data on w1 has a mount inside it, at /data/data/inner": func(w *world) {
			w.Host("w1").ChangeDisk(func(d *simcluster.Disk) { d.Mounts = []string{"/data/data/inner"} })
		},
		"host is unreachable": func(w *world) { w.Host("w2").Freeze(); w.Host("w3").Freeze() },
		"move_volumes_to (disk=ssd) selects none of the 2 schedulable nodes": func(w *world) { w.selectNodes("disk=ssd") },
		"no remaining node is Ready and schedulable":                         func(w *world) { w.planner.Leaving.Insert("w2", "w3") },
		"is not the record of a move": func(w *world) {
			w.Host("w1").ChangeNode(func(n *corev1.Node) {
				n.Annotations = map[string]string{"kube-noderemove/move-1": `{"volumes":[null]}`}
			})
		},
	} {
		simulate(t, words, func(w *world) {
			prepare(w)
			w.addApp("pg", "data")
			_, err := w.plan("w1")
			w.wantWords(err, words)
			if slices.ContainsFunc(w.Calls(), func(call simcluster.Call) bool { return call.Write }) {
				w.Errorf("the plan wrote: %v", w.Calls())
			}
		})
	}
}

func TestVolumeThatCannotMoveStaysWithTheReason(t *testing.T) {
	for reason, prepare := range map[string]func(*world){
		"is a block volume": func(w *world) {
			w.addWith(func(pv *corev1.PersistentVolume) { pv.Spec.VolumeMode = new(corev1.PersistentVolumeBlock) })
		},
		"only a local or hostPath volume can move": func(w *world) {
			w.addWith(func(pv *corev1.PersistentVolume) {
				pv.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "lvm"}}
			})
		},
		"allows other nodes": func(w *world) {
			w.addWith(func(pv *corev1.PersistentVolume) {
				pv.Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0].Values = []string{"w1", "w2"}
			})
		},
		"is a disk of its own, and no disk is mounted at that path": func(w *world) {
			w.Host("w1").ChangeDisk(func(d *simcluster.Disk) { d.Mounts = []string{"/data/data"} })
			w.addApp("pg", "data")
		},
		"that other hosts may share (fuseblk)": func(w *world) { // as GlusterFS is
			w.addWith(func(pv *corev1.PersistentVolume) { pv.Spec.NodeAffinity = nil })
			for _, host := range []string{"w1", "w2", "w3"} {
				files := w.Host("w1").Directory("/data/data")
				w.Host(host).ChangeDisk(func(d *simcluster.Disk) { d.FileSystem, d.Directories["/data/data"] = "fuseblk", files })
			}
		},
		"w1 is not Ready":        func(w *world) { w.addApp("pg", "data"); w.Host("w1").PowerOff() },
		"is not to be evicted":   func(w *world) { w.planner.Skip = labels.Everything(); w.addApp("pg", "data") },
		"belongs to a DaemonSet": func(w *world) { w.changePod(func(pod *corev1.Pod) { pod.OwnerReferences[0].Kind = "DaemonSet" }) },
		"tolerates the cordon": func(w *world) {
			w.changePod(func(pod *corev1.Pod) {
				pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
			})
		},
		"mounts /data/data as a hostPath": func(w *world) {
			w.changePod(func(pod *corev1.Pod) {
				direct := corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/data/data/logs"}}
				pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: direct})
			})
		},
	} {
		simulate(t, reason, func(w *world) {
			prepare(w)
			w.wantWords(w.wantPlan("").Outcomes["data"], reason)
		})
	}
}

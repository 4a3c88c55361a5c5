package preview

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

const (
	rookAPI     = "ceph.rook.io/v1"
	rookOSD     = "rook-ceph-osd"
	rookMonitor = "rook-ceph-mon"
)

// cephDaemon is an OSD or a monitor whose data is on one node.
type cephDaemon struct {
	app, namespace, id string
	node               string // empty if its pod is not scheduled
	hostname           string // the label that its pod selects
}

// cephDaemonOf leaves out a daemon that can follow its claim to another node, and a monitor's trial pod.
func cephDaemonOf(pod *corev1.Pod) (cephDaemon, bool) {
	d := cephDaemon{app: pod.Labels["app"], namespace: pod.Namespace, node: pod.Spec.NodeName}
	d.hostname = pod.Spec.NodeSelector[corev1.LabelHostname]
	switch d.app {
	case rookOSD:
		d.id = pod.Labels["ceph-osd-id"]
		return d, pod.Labels["portable"] != "true"
	case rookMonitor:
		d.id = pod.Labels["mon"]
		return d, pod.Labels["pvc_name"] == "" && pod.Labels["mon_canary"] == ""
	}
	return d, false
}

// isOn also knows a daemon that an earlier drain has evicted, whose new pod waits for the node.
func (d cephDaemon) isOn(t *Target) bool {
	return d.node == t.Node || d.node == "" && d.hostname != "" && t.Object != nil && d.hostname == t.Object.Labels[corev1.LabelHostname]
}

// checkRook reports Ceph daemons, whose data a drain does not move.
func checkRook(f *facts, reads *optionalReads) func(*Target) {
	var daemons []cephDaemon
	reads.start("Rook's OSDs and monitors", optionalTimeout, func(ctx context.Context) error {
		installed, err := f.Serves(ctx, rookAPI)
		if installed {
			selector := fmt.Sprintf("app in (%s,%s)", rookOSD, rookMonitor)
			daemons, err = api.NewSource(f.Client, f.CoreV1().Pods(metav1.NamespaceAll), cephDaemonOf).WithLabels(selector).All(ctx)
		}
		return err
	}, listPods)
	return func(t *Target) {
		// The target's own pods count even if that read has failed.
		for _, pod := range t.All {
			if d, ok := cephDaemonOf(pod); ok {
				d.addTo(t)
			}
		}
		for _, d := range daemons {
			if d.isOn(t) {
				d.addTo(t)
			}
		}
	}
}

func (d cephDaemon) addTo(t *Target) {
	plugin := func(args ...string) string {
		return pods.Kubectl(append([]string{"rook-ceph", "-n", d.namespace}, args...)...)
	}
	const whileAway = " keeps its data on this node, so it is down until the node is back"
	if d.app == rookMonitor {
		object, quorum := fmt.Sprintf("Ceph monitor %s/%s", d.namespace, d.id), plugin("ceph", "mon", "stat")
		lost := finding.New(finding.LastCopy, "%s keeps its data on this node, so Ceph will lack a monitor until Rook replaces it", object).
			About(object).WithRemedy("make sure that a majority of the monitors is in quorum on remaining nodes: %s", quorum)
		t.addUnlessTemporary(lost, object+whileAway)
		t.leave("%s has lost its node. Make sure that Rook has replaced it before you remove another: %s", object, quorum)
		return
	}
	object := fmt.Sprintf("Ceph OSD %s/%s", d.namespace, d.id)
	t.addUnlessTemporary(finding.New(finding.LastCopy, "%s keeps its data on this node, and a drain does not move that data", object).
		About(object).WithRemedy("let Ceph move it, and wait until every placement group is active+clean: %s",
		plugin("ceph", "osd", "out", "osd."+d.id)), object+whileAway)
	t.leave("%s has lost its node. Once every placement group is active+clean, purge it: %s && %s", object,
		pods.Kubectl("-n", d.namespace, "scale", "deployment", rookOSD+"-"+d.id, "--replicas=0"), plugin("rook", "purge-osd", d.id))
}

package drain

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	d := cephDaemon{app: pod.Labels["app"], namespace: pod.Namespace, node: pod.Spec.NodeName, hostname: pod.Spec.NodeSelector[corev1.LabelHostname]}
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
func (d cephDaemon) isOn(t *target) bool {
	return d.node == t.name || d.node == "" && d.hostname != "" && t.node != nil && d.hostname == t.node.Labels[corev1.LabelHostname]
}

// checkRook warns of Ceph daemons, whose data a drain does not move.
func checkRook(c *Client, _ *previewFacts, reads *optionalReads) judge {
	var daemons []cephDaemon
	reads.start("Rook's OSDs and monitors", optionalTimeout, func(ctx context.Context) error {
		if installed, err := c.serves(ctx, rookAPI); !installed {
			return err
		}
		options := metav1.ListOptions{LabelSelector: fmt.Sprintf("app in (%s,%s)", rookOSD, rookMonitor)}
		return readPages(ctx, c, c.kube.CoreV1().Pods(metav1.NamespaceAll).List, options, func(page *corev1.PodList) bool {
			for i := range page.Items {
				if d, ok := cephDaemonOf(&page.Items[i]); ok {
					daemons = append(daemons, d)
				}
			}
			return true
		})
	}, listPods)
	return func(found *findings, t *target) {
		for _, d := range daemons {
			if d.isOn(t) {
				d.warn(found)
			}
		}
	}
}

func (d cephDaemon) warn(found *findings) {
	plugin := func(args ...string) string {
		return kubectlCommand(append([]string{"rook-ceph", "-n", d.namespace}, args...)...)
	}
	if d.app == rookMonitor {
		object := fmt.Sprintf("Ceph monitor %s/%s", d.namespace, d.id)
		found.add(Finding{
			Code: CodeLastCopy, Object: object, Message: object + " keeps its data on this node, so Ceph will lack a monitor until Rook replaces it",
			Remedy: "make sure that a majority of the monitors is in quorum on remaining nodes: " + plugin("ceph", "mon", "stat"),
		})
		found.leave("%s has lost its node. Make sure that Rook has replaced it before you remove another: %s", object, plugin("ceph", "mon", "stat"))
		return
	}
	object := fmt.Sprintf("Ceph OSD %s/%s", d.namespace, d.id)
	found.add(Finding{
		Code: CodeLastCopy, Object: object, Message: object + " keeps its data on this node, and a drain does not move that data",
		Remedy: "let Ceph move it, and wait until every placement group is active+clean: " + plugin("ceph", "osd", "out", "osd."+d.id),
	})
	found.leave("%s has lost its node. Once every placement group is active+clean, purge it: %s && %s", object,
		kubectlCommand("-n", d.namespace, "scale", "deployment", rookOSD+"-"+d.id, "--replicas=0"), plugin("rook", "purge-osd", d.id))
}

package simcluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

// The promises of a move that are monitored. That the next run finishes or undoes a killed one is for a campaign to check.
const (
	OriginalKept  Promise = "a complete copy exists, and the original is never changed"
	CurrentCopy   Promise = "a pod runs only on the current copy, and never on two"
	ClaimKept     Promise = "no claim is deleted, and no reclaim policy deletes data"
	NoOverwriting Promise = "nothing that was on the new node is overwritten"
)

// localVolume is what the monitors know of a volume.
type localVolume struct {
	name, path string
	claim      types.UID
	// current is what its pods have written. written is what they, or the test, left on each host.
	current Directory
	written map[*Host]Directory
	origin  *Host
}

// AddLocalVolume adds the claim and the volume of [simapi.LocalVolume], with files in /data/NAME on the
// host. Its running pods add a row to the file "rows" at every write that a run makes anywhere.
// Whatever other hosts have at that path by now must never change.
func (c *Cluster) AddLocalVolume(name, host string, edits ...func(*corev1.PersistentVolume)) {
	v := &localVolume{name: name, path: "/data/" + name, origin: c.Host(host), written: map[*Host]Directory{}}
	v.current = Directory{"rows": "1\n", "settings": "of " + name}
	claim, pv := simapi.LocalVolume(name, v.origin.nodeName(), v.path)
	for _, edit := range edits {
		edit(pv)
	}
	v.claim = claim.UID
	c.API.Add(pv, claim)
	v.origin.ChangeDisk(func(d *Disk) {
		d.Directories[v.path] = maps.Clone(v.current)
		for _, h := range c.hosts {
			if dir := h.disk.Directories[v.path]; len(dir) > 0 {
				v.written[h] = maps.Clone(dir)
			}
		}
		c.volumes = append(c.volumes, v)
	})
}

// watchVolumes follows every write. It checks the promises, and then lets the pods write.
func (c *Cluster) watchVolumes() {
	if len(c.volumes) == 0 {
		return
	}
	ctx, core := context.Background(), c.Admin.CoreV1()
	pods, _ := core.Pods(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{LabelSelector: "app notin (web,logs)"})
	for _, v := range c.volumes {
		c.watchCopies(v)
		claim, err := core.PersistentVolumeClaims(metav1.NamespaceDefault).Get(ctx, v.name, metav1.GetOptions{})
		if err != nil || claim.UID != v.claim {
			c.breach(ClaimKept, "the claim %s is gone", v.name)
		}
		pv, err := core.PersistentVolumes().Get(ctx, v.name, metav1.GetOptions{})
		if err == nil && pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain &&
			(pv.DeletionTimestamp != nil || pv.Status.Phase == "") {
			c.breach(ClaimKept, "%s is unbound or deleted with the policy %s", v.name, pv.Spec.PersistentVolumeReclaimPolicy)
		}
		for _, pod := range pods.Items {
			uses := func(m corev1.Volume) bool {
				return m.PersistentVolumeClaim != nil && m.PersistentVolumeClaim.ClaimName == v.name
			}
			if pod.Status.Phase == corev1.PodRunning && slices.ContainsFunc(pod.Spec.Volumes, uses) {
				c.writeRow(v, c.onNode(pod.Spec.NodeName), pod.Name)
			}
		}
	}
}

func (c *Cluster) watchCopies(v *localVolume) {
	if c.find(func(h *Host) bool { return maps.Equal(h.disk.Directories[v.path].data(), v.current) }) == nil {
		c.breach(OriginalKept, "no host has all of %s", v.name)
	}
	for h, written := range v.written {
		switch now := h.disk.Directories[v.path]; {
		case h == v.origin && !maps.Equal(now, written):
			c.breach(OriginalKept, "%s on %s is %q, was %q", v.path, h.Name, now, written)
		case !maps.Equal(now.data(), written):
			c.breach(NoOverwriting, "%s on %s is %q, was %q", v.path, h.Name, now, written)
		}
	}
}

func (c *Cluster) writeRow(v *localVolume, h *Host, pod string) {
	dir := h.disk.Directories[v.path]
	if !maps.Equal(dir.data(), v.current) {
		c.breach(CurrentCopy, "%s on %s has %q, and the current data is %q", pod, h.Name, dir, v.current)
		return
	}
	dir["rows"] += fmt.Sprintln(1 + strings.Count(dir["rows"], "\n"))
	v.current, v.written[h] = dir.data(), dir.data()
}

// VolumeState describes the volumes, their claims, their pods and the directories. It does not count rows.
func (c *Cluster) VolumeState() map[string]string {
	ctx, core, state := context.Background(), c.Admin.CoreV1(), map[string]string{}
	c.locked(func() {
		c.watchVolumes()
		for _, v := range c.volumes {
			for _, h := range c.hosts {
				if dir, exists := h.disk.Directories[v.path]; exists {
					state[h.Name+" "+v.path] = fmt.Sprint(slices.Sorted(maps.Keys(dir)))
				}
			}
		}
	})
	volumes, _ := core.PersistentVolumes().List(ctx, metav1.ListOptions{})
	for _, pv := range volumes.Items {
		state["volume "+pv.Name] = fmt.Sprint(pv.Spec.String(), pv.Annotations, pv.Finalizers, pv.DeletionTimestamp, pv.Status.Phase)
	}
	claims, _ := core.PersistentVolumeClaims("").List(ctx, metav1.ListOptions{})
	for _, claim := range claims.Items {
		state["claim "+claim.Name] = fmt.Sprint(claim.Status.Phase, claim.Annotations)
	}
	pods, _ := core.Pods(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{LabelSelector: "app notin (web,logs,db)"})
	for _, pod := range pods.Items {
		state["pod "+pod.Name] = fmt.Sprint(pod.Status.Phase, " on ", pod.Spec.NodeName)
	}
	return state
}

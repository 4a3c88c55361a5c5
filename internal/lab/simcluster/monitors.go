package simcluster

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/kube/lease"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

// Promise is something that a removal must keep to, unless an option waives it.
type Promise string

// The promises that are monitored.
const (
	OnlyTargets   Promise = "only the targets are touched"
	CordonedFirst Promise = "all targets are cordoned before the first eviction"
	DrainedFirst  Promise = "pods and volumes have left before anything irreversible"
	LiveKubelet   Promise = "no drain behind a stopped kubelet"
	LeftEtcdFirst Promise = "a host has left etcd before it is reset or its Node deleted"
	ResetFirst    Promise = "the kubelet is stopped before its Node is deleted"
	Availability  Promise = "etcd keeps its quorum and a leader, and an API server serves"
	QuietExit     Promise = "an API server has left the Service kubernetes before it is killed"
	UnderLock     Promise = "members are removed under the lock"
)

// Breach is a promise that was broken.
type Breach struct {
	Promise Promise
	How     string
}

// Leaving tells the monitors which hosts may be removed. Until then, none may.
func (c *Cluster) Leaving(names ...string) { c.locked(func() { c.leaving = names }) }

// Breaches returns those so far.
func (c *Cluster) Breaches() (breaches []Breach) {
	c.locked(func() { breaches = slices.Clone(c.breaches) })
	return breaches
}

func (c *Cluster) breach(promise Promise, format string, args ...any) {
	c.breaches = append(c.breaches, Breach{promise, fmt.Sprintf(format, args...)})
}

func (c *Cluster) onNode(name string) *Host {
	return c.find(func(h *Host) bool { return h.nodeName() == name })
}

func (c *Cluster) mustBeLeaving(h *Host, what string) {
	if !slices.Contains(c.leaving, h.Name) {
		c.breach(OnlyTargets, "%s: %s", h.Name, what)
	}
}

func (c *Cluster) mustBeDrained(h *Host, what string) {
	if pods := c.workload(h); len(pods) > 0 {
		c.breach(DrainedFirst, "%s: %s, with the pods %v", h.Name, what, pods)
	}
	attachments, _ := c.Admin.StorageV1().VolumeAttachments().List(context.Background(), metav1.ListOptions{})
	if slices.ContainsFunc(attachments.Items, func(a storagev1.VolumeAttachment) bool { return a.Spec.NodeName == h.nodeName() }) {
		c.breach(DrainedFirst, "%s: %s, with a volume attached", h.Name, what)
	}
}

func (c *Cluster) mustHaveLeftEtcd(h *Host, what string) {
	for _, e := range c.Etcd {
		if e.named(h.Name) != nil {
			c.breach(LeftEtcdFirst, "%s: %s, as a member of %s", h.Name, what, e.name)
		}
	}
}

func (c *Cluster) watchAPI(req simapi.Request) {
	switch h := c.onNode(req.Name); {
	case req.Resource == "pods" && bytes.Contains(req.Body, []byte(corev1.PodDeletionCost)): // an undo marks the replacement
	case req.Resource == "pods":
		c.watchEviction(req)
	case req.Resource != "nodes" || h == nil:
	case req.Verb != "delete":
		c.mustBeLeaving(h, req.String())
	default:
		c.mustBeLeaving(h, req.String())
		c.mustBeDrained(h, req.String())
		c.mustHaveLeftEtcd(h, req.String())
		if h.state.Kubelet && !h.off {
			c.breach(ResetFirst, "%s", req)
		}
	}
}

func (c *Cluster) watchEviction(req simapi.Request) {
	for _, name := range c.leaving {
		if node := c.Host(name).Node(); node != nil && !node.Spec.Unschedulable {
			c.breach(CordonedFirst, "%s, while %s takes pods", req, name)
		}
	}
	if pod, err := c.Admin.CoreV1().Pods(req.Namespace).Get(context.Background(), req.Name, metav1.GetOptions{}); err == nil {
		if isForAnEarlierPod(req, pod) {
			return
		}
		h := c.onNode(pod.Spec.NodeName)
		if c.mustBeLeaving(h, req.String()); !h.state.Kubelet {
			c.breach(LiveKubelet, "%s", req)
		}
	}
}

// isForAnEarlierPod is true of a late eviction that the API refuses, since the name has passed to another pod.
func isForAnEarlierPod(req simapi.Request, pod *corev1.Pod) bool {
	var eviction policyv1.Eviction
	if req.Subresource != "eviction" || req.Decode(&eviction) != nil || eviction.DeleteOptions == nil {
		return false
	}
	wanted := eviction.DeleteOptions.Preconditions
	return wanted != nil && wanted.UID != nil && *wanted.UID != pod.UID
}

func (c *Cluster) watchReset(h *Host, stage string, withEtcd bool) {
	c.mustBeLeaving(h, stage)
	if stage == stopKubelet {
		c.mustBeDrained(h, stage)
	}
	if withEtcd || c.cfg.Stacked {
		c.mustHaveLeftEtcd(h, stage)
	}
	if stage == removePods && h.announced {
		c.breach(QuietExit, "%s", h.Name)
	}
	if stage == removePods && c.find(func(other *Host) bool { return other != h && other.serving() }) == nil {
		c.breach(Availability, "%s had the only API server that served", h.Name)
	}
}

func (c *Cluster) watchAPIServerStop(h *Host) {
	c.mustBeLeaving(h, "its API server was stopped")
	c.mustBeDrained(h, "its API server was stopped")
	if c.find(func(other *Host) bool { return other != h && other.serving() && !other.restarting(APIServerManifest) }) == nil {
		c.breach(Availability, "%s had the only API server that served", h.Name)
	}
}

func (c *Cluster) watchRemoval(e *Etcd, h *Host, led bool) {
	what := "removed from " + e.name
	c.mustBeLeaving(h, what)
	c.mustBeDrained(h, what)
	if led || !e.hasQuorum() {
		c.breach(Availability, "%s: %s; it led: %t; quorum is left: %t", h.Name, what, led, e.hasQuorum())
	}
	lock, err := c.Admin.CoordinationV1().Leases(lease.Namespace).Get(context.Background(), lease.Name, metav1.GetOptions{})
	if err != nil || *lock.Spec.HolderIdentity == "" || time.Since(lock.Spec.RenewTime.Time).Seconds() > float64(*lock.Spec.LeaseDurationSeconds) {
		c.breach(UnderLock, "%s: %s", h.Name, what)
	}
}

// watchRestart counts a pod whose manifest has just changed as down: it soon is.
func (c *Cluster) watchRestart(h *Host, manifest string) {
	steady := func(other *Host) bool {
		return other != h && !other.restarting(APIServerManifest) && !other.restarting(EtcdManifest)
	}
	if c.find(func(other *Host) bool { return steady(other) && other.serving() }) == nil {
		c.breach(Availability, "%s restarts on %s, and no other API server is sure to serve", manifest, h.Name)
	}
	if main := c.Etcd[0]; manifest == EtcdManifest && !main.majority(func(m *member) bool { return m.Host != h && !m.restarting(EtcdManifest) && main.runs(m.Name) }) {
		c.breach(Availability, "etcd restarts on %s, and the others are no majority", h.Name)
	}
}

// State describes all that a removal may change, but for the lock and the places of pods. Clusters
// of one [Config] start out with equal states.
func (c *Cluster) State() map[string]string {
	state := map[string]string{}
	for _, e := range c.Etcd {
		state[e.name] = fmt.Sprint(e.Members())
	}
	for _, h := range c.hosts {
		m := h.Machine()
		state[h.Name+" kubelet"] = fmt.Sprint(m.Kubelet)
		for path, content := range m.Files {
			state[h.Name+":"+path] = content
		}
		if node := h.Node(); node != nil {
			state[h.Name+" Node"] = fmt.Sprint(node.Spec.Unschedulable, node.Spec.Taints, node.Labels, slices.Sorted(maps.Keys(node.Annotations)))
		}
	}
	configMaps, _ := c.Admin.CoreV1().ConfigMaps("").List(context.Background(), metav1.ListOptions{})
	for _, cm := range configMaps.Items {
		state["ConfigMap "+cm.Name] = fmt.Sprint(cm.Data)
	}
	return state
}

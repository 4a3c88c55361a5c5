package simcluster

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

const (
	// Volume is attached to the first worker, for the pod db-0.
	Volume      = "db-data"
	detachDelay = 300 * time.Millisecond
)

// populate gives each Node a DaemonSet's pod and a pod of web, which is under a budget.
func (c *Cluster) populate() {
	for _, h := range c.hosts {
		if !h.isNode() {
			continue
		}
		name := h.nodeName()
		set, daemon := simapi.DaemonPod("logs", name)
		c.API.Add(h.newNode(), set, daemon, simapi.Pod("web-"+name, name, "web"))
		h.mirrorStaticPods()
	}
	c.API.Add(simapi.Budget("web", 1))
	if workers := c.with(noderemove.RoleWorker); len(workers) > 0 {
		c.attached = true
		c.API.Add(simapi.StatefulPod("db-0", workers[0].nodeName(), "db", Volume))
		c.API.Add(simapi.Attachment(Volume, workers[0].nodeName()))
		standby := simapi.Pod("db-1", c.with(noderemove.RoleControlPlane)[0].nodeName(), "db")
		standby.OwnerReferences[0].Kind = "StatefulSet"
		c.API.Add(standby)
	}
	first := c.with(noderemove.RoleControlPlane)[0].APIEndpoint()
	kubeadm := "kind: ClusterConfiguration\nclusterName: simulated\ncontrolPlaneEndpoint: '" + first + "'\n"
	if !c.cfg.Stacked {
		kubeadm += "etcd:\n  external:\n    endpoints:\n    - " + strings.Join(c.etcdURLs(etcdPort), "\n    - ") + "\n"
	}
	c.API.Add(
		ConfigMap(metav1.NamespaceSystem, "kube-root-ca.crt", "ca.crt", string(pki().kube.PEM)),
		ConfigMap(metav1.NamespaceSystem, "kubeadm-config", "ClusterConfiguration", kubeadm),
		ConfigMap(metav1.NamespacePublic, "cluster-info", "kubeconfig", Kubeconfig(first)))
	c.announceAPIServers()
}

// ConfigMap returns a ConfigMap with one key.
func ConfigMap(namespace, name, key, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Data: map[string]string{key: value}}
}

func (h *Host) newNode() *corev1.Node {
	node := simapi.Node(h.nodeName())
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: h.Address}, {Type: corev1.NodeHostName, Address: node.Name}}
	node.Status.NodeInfo = corev1.NodeSystemInfo{MachineID: h.state.MachineID, BootID: h.state.BootID}
	if h.has(noderemove.RoleControlPlane) {
		node.Labels["node-role.kubernetes.io/control-plane"] = ""
	}
	return node
}

func (h *Host) mirrorStaticPods() {
	for _, program := range []string{"kube-apiserver", "etcd"} {
		if args := h.processArgs(program); args != "" {
			h.cluster.API.Add(mirrorPod(program, h.nodeName(), strings.Split(strings.TrimSuffix(args, "\x00"), "\x00")))
		}
	}
}

func mirrorPod(program, node string, command []string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceSystem, Name: program + "-" + node,
			Labels: map[string]string{"component": program}, Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "simulated"},
		},
		Spec:   corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: program, Command: command}}},
		Status: simapi.Running(),
	}
}

func (c *Cluster) announceAPIServers() {
	slice := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{
		Namespace: metav1.NamespaceDefault, Name: "kubernetes", Labels: map[string]string{discoveryv1.LabelServiceName: "kubernetes"},
	}}
	for _, h := range c.hosts {
		if h.announced = h.staticPods[APIServerManifest] != nil && h.state.Files[APIServerManifest] != "" && !h.off; h.announced {
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{h.Address}})
		}
	}
	c.API.Add(slice)
}

// detachUnusedVolume plays the controller that detaches a volume a moment after its pod has left.
func (c *Cluster) detachUnusedVolume() {
	if !c.attached {
		return
	}
	first := c.with(noderemove.RoleWorker)[0]
	if !slices.Contains(c.workload(first), "db-0") {
		c.attached = false
		c.later(detachDelay, func() { c.API.Remove(simapi.Attachment(Volume, first.nodeName())) })
	}
}

// Node returns the host's Node, or nil if it has none.
func (h *Host) Node() *corev1.Node { return h.cluster.node(h) }

// ChangeNode edits the host's Node, status and UID included.
func (h *Host) ChangeNode(edit func(*corev1.Node)) {
	h.cluster.locked(func() {
		node := h.Node()
		edit(node)
		h.cluster.API.Add(node)
	})
}

func (c *Cluster) node(h *Host) *corev1.Node {
	node, err := c.Admin.CoreV1().Nodes().Get(context.Background(), h.nodeName(), metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return node
}

// workload names the host's pods that a drain takes away.
func (c *Cluster) workload(h *Host) (names []string) {
	pods, _ := c.Admin.CoreV1().Pods(metav1.NamespaceDefault).List(context.Background(),
		metav1.ListOptions{FieldSelector: "spec.nodeName=" + h.nodeName(), LabelSelector: "app!=logs"})
	for _, pod := range pods.Items {
		names = append(names, pod.Name)
	}
	return names
}

// Package clusterfacts reads what the API knows of the cluster's machines and their roles.
package clusterfacts

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"github.com/kubenoderemove/kube-noderemove/internal/references"
	"github.com/kubenoderemove/kube-noderemove/internal/retry"
	"github.com/kubenoderemove/kube-noderemove/internal/staticpod"
)

// Setting is a key of a ConfigMap, or a variable of a DaemonSet, that may name a host.
type Setting struct {
	Object, Namespace, Name, Key string
	Kind                         references.Kind
}

func (s Setting) String() string { return s.Object + " " + s.Namespace + "/" + s.Name }

const (
	configMap = "ConfigMap"
	// apiHost is how a pod network finds the API before Services work.
	apiHost = "KUBERNETES_SERVICE_HOST"
)

// The ConfigMaps that are read.
var (
	ClusterInfo   = Setting{configMap, metav1.NamespacePublic, "cluster-info", "kubeconfig", references.Kubeconfig}
	KubeadmConfig = Setting{configMap, metav1.NamespaceSystem, "kubeadm-config", "ClusterConfiguration", references.KubeadmConfig}
	KubeProxy     = Setting{configMap, metav1.NamespaceSystem, "kube-proxy", "kubeconfig.conf", references.ComponentKubeconfig}
	Calico        = Setting{configMap, metav1.NamespaceSystem, "calico-config", "etcd_endpoints", references.Addresses}
	calicoEBPF    = Setting{configMap, metav1.NamespaceSystem, "kubernetes-services-endpoint", apiHost, references.Addresses}
	rootCA        = Setting{Object: configMap, Namespace: metav1.NamespaceSystem, Name: "kube-root-ca.crt", Key: "ca.crt"}

	// ConfigMaps are all that Read gets.
	ConfigMaps = []Setting{rootCA, ClusterInfo, KubeadmConfig, KubeProxy, Calico, calicoEBPF}
)

// Facts describe a cluster.
type Facts struct {
	Nodes []corev1.Node
	// APIServers and Etcds are the flags of the static pods, by Node name.
	APIServers, Etcds map[string]staticpod.Flags
	// APIEndpoints are the host:port of each API server that announces itself.
	APIEndpoints []string
	// Settings may name a host. Values has what each says, if it exists.
	Settings []Setting
	Values   map[Setting]string
	// CA is nil if the cluster does not publish it.
	CA *x509.CertPool

	Name         string
	ExternalEtcd []string
}

// Read makes its calls side by side. With an error, it returns what it did get.
func Read(ctx context.Context, client kubernetes.Interface) (*Facts, error) {
	f := &Facts{APIServers: map[string]staticpod.Flags{}, Etcds: map[string]staticpod.Flags{}, Values: map[Setting]string{}}
	var wg sync.WaitGroup
	var mu sync.Mutex
	var errs []error
	read := func(what string, call func(context.Context, kubernetes.Interface) error) {
		wg.Go(func() {
			if err := retry.API(ctx, func(ctx context.Context) error { return call(ctx, client) }); err != nil {
				mu.Lock()
				defer mu.Unlock()
				errs = append(errs, fmt.Errorf("reading %s: %w", what, err))
			}
		})
	}
	read("the Nodes", f.readNodes)
	read("the control plane's pods", f.readStaticPods)
	read("the API's EndpointSlices", f.readEndpoints)
	read("the DaemonSets of kube-system", f.readDaemonSets)
	values := make([]string, len(ConfigMaps))
	for i, s := range ConfigMaps {
		read(s.String(), func(ctx context.Context, client kubernetes.Interface) error {
			cm, err := client.CoreV1().ConfigMaps(s.Namespace).Get(ctx, s.Name, metav1.GetOptions{})
			if err == nil {
				values[i] = cm.Data[s.Key]
			} else if apierrors.IsNotFound(err) {
				return nil
			}
			return err
		})
	}
	wg.Wait()
	for i, s := range ConfigMaps {
		if f.Values[s] = values[i]; s != rootCA {
			f.Settings = append(f.Settings, s)
		}
	}
	f.parseSettings()
	if len(errs) > 1 && !apierrors.IsForbidden(errs[0]) {
		errs = errs[:1] // an API that is down says the same to each
	}
	return f, errors.Join(errs...)
}

func (f *Facts) readNodes(ctx context.Context, client kubernetes.Interface) error {
	nodes := []corev1.Node{}
	for page := (metav1.ListOptions{Limit: 500}); ; {
		list, err := client.CoreV1().Nodes().List(ctx, page)
		if err != nil {
			return err
		}
		for _, node := range list.Items {
			node.ManagedFields, node.Status.Images = nil, nil // most of a Node's size
			nodes = append(nodes, node)
		}
		if page.Continue = list.Continue; page.Continue == "" {
			f.Nodes = nodes
			return nil
		}
	}
}

func (f *Facts) readStaticPods(ctx context.Context, client kubernetes.Interface) error {
	list, err := client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "component in (kube-apiserver,etcd)"})
	if err != nil {
		return err
	}
	for _, pod := range list.Items {
		switch _, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; {
		case !mirror:
		case pod.Labels["component"] == "etcd":
			f.Etcds[pod.Spec.NodeName] = staticpod.Of(&pod)
		default:
			f.APIServers[pod.Spec.NodeName] = staticpod.Of(&pod)
		}
	}
	return nil
}

// readDaemonSets finds such as Cilium, which Kubespray may have pointed at the first control plane.
func (f *Facts) readDaemonSets(ctx context.Context, client kubernetes.Interface) error {
	list, err := client.AppsV1().DaemonSets(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, set := range list.Items {
		s := Setting{"DaemonSet", set.Namespace, set.Name, apiHost, references.Addresses}
		for _, container := range set.Spec.Template.Spec.Containers {
			for _, variable := range container.Env {
				if variable.Name == apiHost && variable.Value != "" && f.Values[s] == "" {
					f.Settings, f.Values[s] = append(f.Settings, s), variable.Value
				}
			}
		}
	}
	return nil
}

func (f *Facts) readEndpoints(ctx context.Context, client kubernetes.Interface) (err error) {
	f.APIEndpoints, err = APIEndpoints(ctx, client)
	return err
}

// APIEndpoints returns the API servers that announce themselves. One that dies drops out within 15 s.
func APIEndpoints(ctx context.Context, client kubernetes.Interface) ([]string, error) {
	list, err := client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).
		List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=kubernetes"})
	if err != nil {
		return nil, err
	}
	var endpoints []string
	for _, slice := range list.Items {
		port := int32(6443)
		if len(slice.Ports) > 0 {
			port = ptr.Deref(slice.Ports[0].Port, port)
		}
		for _, endpoint := range slice.Endpoints {
			if len(endpoint.Addresses) > 0 && ptr.Deref(endpoint.Conditions.Ready, true) {
				endpoints = append(endpoints, net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(port))))
			}
		}
	}
	return endpoints, nil
}

func (f *Facts) parseSettings() {
	if pool := x509.NewCertPool(); pool.AppendCertsFromPEM([]byte(f.Values[rootCA])) {
		f.CA = pool
	}
	var kubeadm struct {
		ClusterName string
		Etcd        struct{ External struct{ Endpoints []string } }
	}
	if yaml.Unmarshal([]byte(f.Values[KubeadmConfig]), &kubeadm) == nil {
		f.Name, f.ExternalEtcd = kubeadm.ClusterName, kubeadm.Etcd.External.Endpoints
	}
}

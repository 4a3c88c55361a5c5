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

	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
)

// Setting is a key of a ConfigMap that is read by its name.
type Setting struct {
	Namespace, Name, Key string
	Kind                 kubeadm.Kind
}

func (s Setting) String() string { return "ConfigMap " + s.Namespace + "/" + s.Name }

// APIHostVariable is how a pod network finds the API before Services work.
const APIHostVariable = "KUBERNETES_SERVICE_HOST"

// The ConfigMaps that even a user who may not list ConfigMaps must be able to read.
var (
	ClusterInfo   = Setting{metav1.NamespacePublic, "cluster-info", "kubeconfig", kubeadm.Kubeconfig}
	KubeadmConfig = Setting{metav1.NamespaceSystem, "kubeadm-config", "ClusterConfiguration", kubeadm.Config}
	KubeProxy     = Setting{metav1.NamespaceSystem, "kube-proxy", "kubeconfig.conf", kubeadm.ComponentKubeconfig}
	Calico        = Setting{metav1.NamespaceSystem, "calico-config", "etcd_endpoints", kubeadm.Addresses}
	calicoEBPF    = Setting{metav1.NamespaceSystem, "kubernetes-services-endpoint", APIHostVariable, kubeadm.Addresses}
	RootCA        = Setting{metav1.NamespaceSystem, "kube-root-ca.crt", "ca.crt", kubeadm.OtherText}

	// ConfigMaps are all that Read gets.
	ConfigMaps = []Setting{RootCA, ClusterInfo, KubeadmConfig, KubeProxy, Calico, calicoEBPF}
)

// Facts describe a cluster.
type Facts struct {
	Nodes []corev1.Node
	// APIServers and Etcds are the flags of the static pods, by Node name.
	APIServers, Etcds map[string]kubeadm.Flags
	// APIEndpoints are the host:port of each API server that announces itself.
	APIEndpoints []string
	// Values has what each of the ConfigMaps says, if it exists.
	Values map[Setting]string
	// CA is nil if the cluster does not publish it, or if CAErr says why it cannot be used.
	CA    *x509.CertPool
	CAErr error
	// Name and ExternalEtcd are from kubeadm's configuration, unless ConfigErr says why it cannot be used.
	Name         string
	ExternalEtcd []string
	ConfigErr    error
}

// Rights are those that [Read] needs.
func Rights() []kube.Right {
	rights := []kube.Right{
		{Verb: "list", Resource: "nodes"},
		{Verb: "get", Resource: "nodes"},
		{Verb: "list", Resource: "pods", Namespace: metav1.NamespaceSystem},
		{Verb: "list", Group: "discovery.k8s.io", Resource: "endpointslices", Namespace: metav1.NamespaceDefault},
	}
	for _, s := range ConfigMaps {
		rights = append(rights, kube.Right{Verb: "get", Resource: "configmaps", Namespace: s.Namespace, Name: s.Name})
	}
	return rights
}

// Read makes its calls side by side. With an error, it returns what it did get.
func Read(ctx context.Context, client kubernetes.Interface) (*Facts, error) {
	f := &Facts{APIServers: map[string]kubeadm.Flags{}, Etcds: map[string]kubeadm.Flags{}, Values: map[Setting]string{}}
	var wg sync.WaitGroup
	var mu sync.Mutex
	var errs []error
	read := func(what string, call func(context.Context, kubernetes.Interface) error) {
		wg.Go(func() {
			if err := call(ctx, client); err != nil {
				mu.Lock()
				defer mu.Unlock()
				errs = append(errs, fmt.Errorf("reading %s: %w", what, err))
			}
		})
	}
	read("the Nodes", f.readNodes)
	read("the control plane's pods", f.readStaticPods)
	read("the API server's EndpointSlices", f.readEndpoints)
	for _, s := range ConfigMaps {
		read(s.String(), func(ctx context.Context, client kubernetes.Interface) error {
			cm, err := kube.Get(ctx, func(ctx context.Context) (*corev1.ConfigMap, error) {
				return client.CoreV1().ConfigMaps(s.Namespace).Get(ctx, s.Name, metav1.GetOptions{})
			})
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				f.Values[s] = cm.Data[s.Key]
			} else if kube.IsGone(err) {
				return nil
			}
			return err
		})
	}
	wg.Wait()
	if len(errs) > 1 && !apierrors.IsForbidden(errs[0]) {
		errs = errs[:1] // an API that is down says the same to each
	}
	f.CAErr, f.ConfigErr = f.parseCA(), f.parseKubeadmConfig()
	return f, errors.Join(errs...)
}

func (f *Facts) readNodes(ctx context.Context, client kubernetes.Interface) error {
	nodes := []corev1.Node{}
	err := eachPage(ctx, "", client.CoreV1().Nodes().List, func(page *corev1.NodeList) {
		for _, node := range page.Items {
			node.ManagedFields, node.Status.Images = nil, nil // most of a Node's size
			nodes = append(nodes, node)
		}
	})
	if err == nil {
		f.Nodes = nodes
	}
	return err
}

func (f *Facts) readStaticPods(ctx context.Context, client kubernetes.Interface) error {
	list := client.CoreV1().Pods(metav1.NamespaceSystem).List
	return eachPage(ctx, "component in (kube-apiserver,etcd)", list, func(page *corev1.PodList) {
		for _, pod := range page.Items {
			switch _, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; {
			case !mirror:
			case pod.Labels["component"] == "etcd":
				f.Etcds[pod.Spec.NodeName] = kubeadm.FlagsOf(&pod)
			default:
				f.APIServers[pod.Spec.NodeName] = kubeadm.FlagsOf(&pod)
			}
		}
	})
}

func (f *Facts) readEndpoints(ctx context.Context, client kubernetes.Interface) (err error) {
	f.APIEndpoints, err = APIEndpoints(ctx, client)
	return err
}

// APIEndpoints returns the API servers that announce themselves. One that dies drops out within 15 s.
func APIEndpoints(ctx context.Context, client kubernetes.Interface) ([]string, error) {
	var all []discoveryv1.EndpointSlice
	err := eachPage(ctx, discoveryv1.LabelServiceName+"=kubernetes", client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).List,
		func(page *discoveryv1.EndpointSliceList) { all = append(all, page.Items...) })
	if err != nil {
		return nil, err
	}
	var endpoints []string
	for _, slice := range all {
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

func (f *Facts) parseCA() error {
	if pool := x509.NewCertPool(); pool.AppendCertsFromPEM([]byte(f.Values[RootCA])) {
		f.CA = pool
	} else if f.Values[RootCA] != "" {
		return fmt.Errorf("%s in %s contains no valid certificate; correct the file that kube-controller-manager's --root-ca-file names",
			RootCA.Key, RootCA)
	}
	return nil
}

func (f *Facts) parseKubeadmConfig() error {
	var config struct {
		ClusterName string
		Etcd        struct{ External struct{ Endpoints []string } }
	}
	s := KubeadmConfig
	if err := yaml.Unmarshal([]byte(f.Values[s]), &config); err != nil {
		return fmt.Errorf("%s in %s cannot be parsed: %w; correct it with kubectl -n %s edit configmap %s",
			s.Key, s, err, s.Namespace, s.Name)
	}
	f.Name, f.ExternalEtcd = config.ClusterName, config.Etcd.External.Endpoints
	return nil
}

func eachPage[List metav1.ListInterface](ctx context.Context, labelSelector string, list kube.Lister[List], use func(List)) error {
	return kube.EachPage(ctx, list, metav1.ListOptions{LabelSelector: labelSelector}, func(page List) bool {
		use(page)
		return true
	})
}

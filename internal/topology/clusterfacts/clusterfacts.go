// Package clusterfacts reads what the API knows of the cluster's machines and their roles.
package clusterfacts

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/references"
)

// Setting is a key of a ConfigMap, or a variable of a DaemonSet or Deployment, that may name a host.
type Setting struct {
	Object, Namespace, Name, Key string
	Kind                         references.Kind
}

// Deployment is the Object of a Deployment's variable.
const Deployment = "Deployment"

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
	RootCA        = Setting{Object: configMap, Namespace: metav1.NamespaceSystem, Name: "kube-root-ca.crt", Key: "ca.crt"}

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
	// Settings may name a host. Values has what each says, if it exists.
	Settings []Setting
	Values   map[Setting]string
	// CA is nil if the cluster does not publish it.
	CA *x509.CertPool

	Name         string
	ExternalEtcd []string

	// Unread names what the user has no right to read and a removal can do without, in words that
	// fit a sentence: "the Deployments of kube-system".
	Unread []string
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
	var daemonSets, deployments workloads
	read("the Nodes", f.readNodes)
	read("the control plane's pods", f.readStaticPods)
	read("the API server's EndpointSlices", f.readEndpoints)
	read("the DaemonSets of kube-system", daemonSets.readDaemonSets)
	const optional = "the Deployments of kube-system"
	read(optional, func(ctx context.Context, client kubernetes.Interface) error {
		err := deployments.readDeployments(ctx, client)
		if apierrors.IsForbidden(err) { // the role that version 1.0 documents lacks this right
			f.Unread, err = append(f.Unread, optional), nil
		}
		return err
	})
	values := make([]string, len(ConfigMaps))
	for i, s := range ConfigMaps {
		read(s.String(), func(ctx context.Context, client kubernetes.Interface) error {
			cm, err := kube.Get(ctx, func(ctx context.Context) (*corev1.ConfigMap, error) {
				return client.CoreV1().ConfigMaps(s.Namespace).Get(ctx, s.Name, metav1.GetOptions{})
			})
			if err == nil {
				values[i] = cm.Data[s.Key]
			} else if kube.IsGone(err) {
				return nil
			}
			return err
		})
	}
	wg.Wait()
	for _, w := range slices.Concat(daemonSets, deployments) {
		f.Settings, f.Values[w.setting] = append(f.Settings, w.setting), w.value
	}
	for i, s := range ConfigMaps {
		if f.Values[s] = values[i]; s != RootCA {
			f.Settings = append(f.Settings, s)
		}
	}
	if len(errs) > 1 && !apierrors.IsForbidden(errs[0]) {
		errs = errs[:1] // an API that is down says the same to each
	}
	return f, errors.Join(append(errs, f.parseCA(), f.parseKubeadmConfig())...)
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

// workloads are those that name the API's host. Kubespray may have pointed Cilium's agent and
// operator at the first control plane.
type workloads []workload

type workload struct {
	setting Setting
	value   string
}

func (w *workloads) readDaemonSets(ctx context.Context, client kubernetes.Interface) error {
	return eachPage(ctx, "", client.AppsV1().DaemonSets(metav1.NamespaceSystem).List, func(page *appsv1.DaemonSetList) {
		for _, set := range page.Items {
			w.add("DaemonSet", set.Name, &set.Spec.Template.Spec)
		}
	})
}

func (w *workloads) readDeployments(ctx context.Context, client kubernetes.Interface) error {
	return eachPage(ctx, "", client.AppsV1().Deployments(metav1.NamespaceSystem).List, func(page *appsv1.DeploymentList) {
		for _, deployment := range page.Items {
			w.add(Deployment, deployment.Name, &deployment.Spec.Template.Spec)
		}
	})
}

func (w *workloads) add(object, name string, pod *corev1.PodSpec) {
	for _, container := range slices.Concat(pod.Containers, pod.InitContainers) {
		for _, variable := range container.Env {
			if variable.Name == apiHost && variable.Value != "" {
				*w = append(*w, workload{Setting{object, metav1.NamespaceSystem, name, apiHost, references.Addresses}, variable.Value})
				return
			}
		}
	}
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
		return fmt.Errorf("%s in %s cannot be parsed: %w; correct it with kubectl -n %s edit configmap %s", s.Key, s, err, s.Namespace, s.Name)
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

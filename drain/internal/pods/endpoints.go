package pods

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
)

// Service is a Service that gets its endpoints from a selector.
type Service struct {
	Name     string
	Selector labels.Selector
	// IsLocal means that a load balancer can use only the nodes that run one of its pods.
	IsLocal bool

	addresses []string
}

// ServicesIn yields the Services of a namespace.
func (c *Cluster) ServicesIn(namespace string) api.Source[Service] {
	return api.NewSource(c.Client, c.CoreV1().Services(namespace), func(s *corev1.Service) (Service, bool) {
		return Service{
			Name: s.Name, Selector: labels.SelectorFromValidatedSet(s.Spec.Selector),
			IsLocal:   s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal,
			addresses: append([]string{s.Spec.ClusterIP, s.Name + "." + s.Namespace}, s.Spec.ClusterIPs...),
		}, len(s.Spec.Selector) > 0 && s.Spec.Type != corev1.ServiceTypeExternalName
	})
}

// ServicesOf returns the Services that select a pod.
func (r *Reader) ServicesOf(ctx context.Context, pod *corev1.Pod) ([]Service, error) {
	all, err := r.Services.In(ctx, pod.Namespace)
	return slices.DeleteFunc(all, func(s Service) bool { return !s.Selector.Matches(labels.Set(pod.Labels)) }), err
}

// Endpoint is one address of a Service. Pod and Node are empty if it does not name them.
type Endpoint struct {
	Service, Pod, Node string
	Ready              bool
}

// Endpoints returns those of one Service, or of all in the namespace if service is empty.
func (c *Cluster) Endpoints(ctx context.Context, namespace, service string) ([]Endpoint, error) {
	selector := strings.TrimSuffix(discoveryv1.LabelServiceName+"="+service, "=")
	found, err := api.NewSource(c.Client, c.DiscoveryV1().EndpointSlices(namespace), endpointsIn).WithLabels(selector).All(ctx)
	return slices.Concat(found...), err
}

func endpointsIn(slice *discoveryv1.EndpointSlice) (all []Endpoint, _ bool) {
	for _, e := range slice.Endpoints {
		all = append(all, Endpoint{
			Service: slice.Labels[discoveryv1.LabelServiceName], Pod: ptr.Deref(e.TargetRef, corev1.ObjectReference{}).Name,
			Node: ptr.Deref(e.NodeName, ""), Ready: ptr.Deref(e.Conditions.Ready, true), // The API defines an unset condition as ready.
		})
	}
	return all, true
}

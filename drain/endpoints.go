package drain

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// service is a Service that gets its endpoints from a selector.
type service struct {
	name     string
	selector labels.Selector
}

func (c *Client) services(ctx context.Context, namespace string) ([]service, error) {
	return newSource(c, c.kube.CoreV1().Services(namespace), "", func(s *corev1.Service) (service, bool) {
		return service{s.Name, labels.SelectorFromValidatedSet(s.Spec.Selector)}, len(s.Spec.Selector) > 0 && s.Spec.Type != corev1.ServiceTypeExternalName
	}).all(ctx)
}

const listEndpointSlices = "list endpointslices.discovery.k8s.io"

// endpoint is one address of a Service. Pod and node are empty if it does not name them.
type endpoint struct {
	pod, node string
	ready     bool
}

func (c *Client) endpoints(ctx context.Context, namespace, service string) ([]endpoint, error) {
	api := labelled[*discoveryv1.EndpointSliceList]{c.kube.DiscoveryV1().EndpointSlices(namespace), discoveryv1.LabelServiceName + "=" + service}
	found, err := newSource(c, api, "", func(slice *discoveryv1.EndpointSlice) ([]endpoint, bool) { return endpointsIn(slice), true }).all(ctx)
	return slices.Concat(found...), err
}

func endpointsIn(slice *discoveryv1.EndpointSlice) (all []endpoint) {
	for _, e := range slice.Endpoints {
		// The API defines an unset condition as ready.
		all = append(all, endpoint{ptr.Deref(e.TargetRef, corev1.ObjectReference{}).Name, ptr.Deref(e.NodeName, ""), ptr.Deref(e.Conditions.Ready, true)})
	}
	return all
}

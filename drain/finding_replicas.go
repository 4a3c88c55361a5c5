package drain

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kubectl/pkg/util/podutils"
)

const listPods = "list pods"

// checkReplicas warns of controllers and Services that will have no ready pod for a while.
func checkReplicas(c *Client, o *previewFacts, reads *optionalReads) judge {
	stopping := func(t *target) []*corev1.Pod {
		return slices.DeleteFunc(slices.Clone(t.abrupt), func(pod *corev1.Pod) bool { return !serving(pod) || servesItsNode(pod) })
	}
	all := o.pods(stopping)
	var down sets.Set[controller]
	var services map[types.NamespacedName][]string
	reads.start("the replicas on other nodes", optionalTimeout, func(ctx context.Context) (err error) {
		down, err = c.controllersGoingDown(ctx, o, all)
		return err
	}, listPods)
	reads.start("the endpoints of Services", optionalTimeout, func(ctx context.Context) (err error) {
		services, err = c.servicesGoingDown(ctx, o, all)
		return err
	}, listEndpointSlices)
	return func(found *findings, t *target) {
		pods := stopping(t)
		// A Service that goes down with its controller is named in the controller's finding.
		servicesOf := map[controller][]string{}
		for _, pod := range pods {
			servicesOf[controllerOf(pod)] = append(servicesOf[controllerOf(pod)], services[keyOf(pod)]...)
		}
		for _, pod := range pods {
			owner := controllerOf(pod)
			remedy := "run another replica on a remaining node"
			if owner.kind == kindDeployment && !t.req.Surge {
				remedy = "set drain_surge=true, or " + remedy
			}
			if down.Has(owner) {
				message := fmt.Sprintf("%s will have no ready pod until a replacement starts", owner)
				if names := sets.List(sets.New(servicesOf[owner]...)); len(names) > 0 {
					message += ", and neither will " + strings.Join(names, " or ")
				}
				found.add(Finding{Code: CodeAllReplicas, Object: owner.String(), Message: message, Remedy: remedy}, nameOf(pod).String())
				continue
			}
			for _, service := range services[keyOf(pod)] {
				found.add(Finding{
					Code: CodeAllReplicas, Object: service, Message: service + " will have no ready endpoint after the eviction",
					Remedy: "run a pod that it selects on a remaining node",
				}, nameOf(pod).String())
			}
		}
	}
}

func keyOf(pod *corev1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
}

func serving(pod *corev1.Pod) bool { return podutils.IsPodReady(pod) && pod.DeletionTimestamp == nil }

// servesItsNode reports whether the pod is one of the storage daemons that have a controller each. They are
// replicas of each other, and the checks for the last copy of data judge them.
func servesItsNode(pod *corev1.Pod) bool {
	app, owner := pod.Labels["app"], metav1.GetControllerOfNoCopy(pod)
	return app == rookOSD || app == rookMonitor || owner != nil && owner.APIVersion == longhornAPI && owner.Kind == "InstanceManager"
}

// controllersGoingDown returns those controllers of the pods that have no ready pod on a remaining node,
// and no surge. It stops reading once it has seen such a pod of each.
func (c *Client) controllersGoingDown(ctx context.Context, o *previewFacts, pods []*corev1.Pod) (sets.Set[controller], error) {
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !replicated(pod) })
	down := sets.New[controller]()
	for _, pod := range pods {
		down.Insert(controllerOf(pod))
	}
	for _, pod := range o.pods(func(t *target) []*corev1.Pod { return t.surging }) {
		down.Delete(controllerOf(pod))
	}
	var mu sync.Mutex
	err := o.inNamespacesOf(ctx, pods, func(ctx context.Context, namespace string) error {
		return readPages(ctx, c, c.kube.CoreV1().Pods(namespace).List, metav1.ListOptions{}, func(page *corev1.PodList) bool {
			mu.Lock()
			defer mu.Unlock()
			for i := range page.Items {
				if pod := &page.Items[i]; serving(pod) && !o.names.Has(pod.Spec.NodeName) {
					down.Delete(controllerOf(pod))
				}
			}
			return slices.ContainsFunc(down.UnsortedList(), func(left controller) bool { return namespace == metav1.NamespaceAll || left.namespace == namespace })
		})
	})
	if err != nil {
		return nil, err
	}
	return down, nil
}

// servicesGoingDown returns, for each of the pods, its Services that have no ready endpoint outside the
// targets, and no surge. Their EndpointSlices say that without the permission to read Services.
func (c *Client) servicesGoingDown(ctx context.Context, o *previewFacts, pods []*corev1.Pod) (map[types.NamespacedName][]string, error) {
	surging := sets.New[types.NamespacedName]()
	for _, pod := range o.pods(func(t *target) []*corev1.Pod { return t.surging }) {
		surging.Insert(keyOf(pod))
	}
	var mu sync.Mutex
	staying, onTargets := sets.New[string](), map[types.NamespacedName][]string{}
	err := o.inNamespacesOf(ctx, pods, func(ctx context.Context, namespace string) error {
		options := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName}
		return readPages(ctx, c, c.kube.DiscoveryV1().EndpointSlices(namespace).List, options, func(page *discoveryv1.EndpointSliceList) bool {
			mu.Lock()
			defer mu.Unlock()
			for i := range page.Items {
				slice := &page.Items[i]
				service := "Service " + slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName]
				for _, e := range endpointsIn(slice) {
					switch pod := (types.NamespacedName{Namespace: slice.Namespace, Name: e.pod}); {
					case !e.ready:
					case !o.names.Has(e.node) || surging.Has(pod):
						staying.Insert(service)
					case !slices.Contains(onTargets[pod], service): // It has a slice for each IP family.
						onTargets[pod] = append(onTargets[pod], service)
					}
				}
			}
			return true
		})
	})
	if err != nil {
		return nil, err
	}
	for pod, services := range onTargets {
		onTargets[pod] = slices.DeleteFunc(services, staying.Has)
	}
	return onTargets, nil
}

package drain

import (
	"context"
	"fmt"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
)

// webhookTimeout bounds the search for webhooks, which a drain can do without.
const webhookTimeout = 5 * time.Second

// webhook is an admission webhook in the cluster without which some evictions or new pods are refused.
type webhook struct {
	spec          admissionv1.ValidatingWebhook // a mutating one has the same fields
	configuration string
	endpoints     []endpoint
}

func checkWebhooks(c *Client, o *previewFacts, reads *optionalReads) judge {
	var hooks []webhook
	reads.start("the admission webhooks", webhookTimeout, func(ctx context.Context) (err error) {
		hooks, err = c.webhooksFor(ctx, o.pods(func(t *target) []*corev1.Pod { return t.leaving }))
		return err
	}, "list validatingwebhookconfigurations.admissionregistration.k8s.io", "list mutatingwebhookconfigurations.admissionregistration.k8s.io", listEndpointSlices)
	return func(found *findings, t *target) {
		for _, hook := range hooks {
			hook.check(found, t.leaving, t.abrupt, o.names)
		}
	}
}

// webhooksFor returns the webhooks that must answer when these pods are evicted or replaced.
func (c *Client) webhooksFor(ctx context.Context, pods []*corev1.Pod) ([]webhook, error) {
	if len(pods) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, webhookTimeout)
	defer cancel()
	api := c.kube.AdmissionregistrationV1()
	validating, err := newSource(c, api.ValidatingWebhookConfigurations(), "", validatingWebhooks).all(ctx)
	if err != nil {
		return nil, err
	}
	mutating, err := newSource(c, api.MutatingWebhookConfigurations(), "", mutatingWebhooks).all(ctx)
	if err != nil {
		return nil, err
	}
	var hooks []webhook
	for _, hook := range slices.Concat(append(validating, mutating...)...) {
		optional := hook.spec.FailurePolicy != nil && *hook.spec.FailurePolicy == admissionv1.Ignore
		service := hook.spec.ClientConfig.Service
		if optional || service == nil || !slices.ContainsFunc(pods, hook.concerns) {
			continue
		}
		if hook.endpoints, err = c.endpoints(ctx, service.Namespace, service.Name); err != nil {
			return nil, err
		}
		hooks = append(hooks, hook)
	}
	return hooks, nil
}

func validatingWebhooks(configuration *admissionv1.ValidatingWebhookConfiguration) (hooks []webhook, _ bool) {
	for _, h := range configuration.Webhooks {
		hooks = append(hooks, webhook{spec: h, configuration: "ValidatingWebhookConfiguration " + configuration.Name})
	}
	return hooks, true
}

func mutatingWebhooks(configuration *admissionv1.MutatingWebhookConfiguration) (hooks []webhook, _ bool) {
	for _, h := range configuration.Webhooks {
		hooks = append(hooks, webhook{configuration: "MutatingWebhookConfiguration " + configuration.Name, spec: admissionv1.ValidatingWebhook{
			Name: h.Name, ClientConfig: h.ClientConfig, Rules: h.Rules, FailurePolicy: h.FailurePolicy,
			NamespaceSelector: h.NamespaceSelector, ObjectSelector: h.ObjectSelector,
		}})
	}
	return hooks, true
}

func (h webhook) concerns(pod *corev1.Pod) bool {
	return h.judgesEviction(pod) || h.judgesReplacement(pod)
}

func (h webhook) judgesEviction(pod *corev1.Pod) bool {
	// The object selector is applied to the Eviction, which has no labels.
	return h.judges(pod.Namespace, nil, "pods/eviction", "pods/*", "*/eviction", "*/*")
}

func (h webhook) judgesReplacement(pod *corev1.Pod) bool {
	return !finished(pod) && !unmanaged(pod) && h.judges(pod.Namespace, pod.Labels, "pods", "pods/*", "*", "*/*")
}

func (h webhook) judges(namespace string, object labels.Set, resources ...string) bool {
	return mayMatchNamespace(h.spec.NamespaceSelector, namespace) && (h.spec.ObjectSelector == nil || selectorOf(h.spec.ObjectSelector).Matches(object)) &&
		slices.ContainsFunc(h.spec.Rules, func(rule admissionv1.RuleWithOperations) bool {
			return sets.New(rule.Operations...).HasAny(admissionv1.Create, admissionv1.OperationAll) &&
				sets.New(rule.APIGroups...).HasAny("", "*") && sets.New(rule.Resources...).HasAny(resources...)
		})
}

// mayMatchNamespace judges by the name alone, because a drain has no permission to read namespaces.
func mayMatchNamespace(selector *metav1.LabelSelector, namespace string) bool {
	requirements, _ := selectorOf(selector).Requirements()
	return !slices.ContainsFunc(requirements, func(r labels.Requirement) bool {
		return r.Key() == corev1.LabelMetadataName && !r.Matches(labels.Set{corev1.LabelMetadataName: namespace})
	})
}

// selectorOf selects nothing if the selector is nil or invalid, as the server does.
func selectorOf(selector *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

func (h webhook) servedBy(pod *corev1.Pod) bool {
	return pod.Namespace == h.spec.ClientConfig.Service.Namespace && slices.ContainsFunc(h.endpoints, func(e endpoint) bool { return e.pod == pod.Name })
}

// check warns of a webhook that is down, or that goes down with this node and the other targets.
// Abrupt are those of the node's leaving pods that do not get their replacement first.
func (h webhook) check(found *findings, leaving, abrupt []*corev1.Pod, targets sets.Set[string]) {
	service := h.spec.ClientConfig.Service.Namespace + "/" + h.spec.ClientConfig.Service.Name
	ready := slices.DeleteFunc(slices.Clone(h.endpoints), func(e endpoint) bool { return !e.ready })
	f := Finding{Code: CodeWebhook, Object: h.configuration}
	switch {
	case len(ready) == 0 && slices.ContainsFunc(leaving, h.concerns):
		refused := "new pods"
		if slices.ContainsFunc(leaving, h.judgesEviction) {
			refused = "evictions"
		}
		f.Message = fmt.Sprintf("the admission webhook %s must approve %s, but its Service %s has no ready endpoint", h.spec.Name, refused, service)
		f.Remedy = "start the webhook's pods, or delete " + h.configuration + " if it is no longer used"
	case len(ready) > 0 && slices.ContainsFunc(abrupt, h.servedBy) && !slices.ContainsFunc(ready, func(e endpoint) bool { return !targets.Has(e.node) }):
		f.Message = fmt.Sprintf("the admission webhook %s must approve evictions or new pods, and its Service %s runs only on the nodes to be drained", h.spec.Name, service)
		f.Remedy = "run one of its pods on another node first"
	default:
		return
	}
	found.add(f)
}

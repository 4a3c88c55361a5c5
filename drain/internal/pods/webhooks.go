package pods

import (
	"context"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
)

// WebhookTimeout bounds the search for webhooks, which a drain can do without.
const WebhookTimeout = 5 * time.Second

// Webhook is an admission webhook in the cluster without which some evictions or new pods are refused.
type Webhook struct {
	admissionv1.ValidatingWebhook // a mutating one has the same fields
	Configuration                 string
	Endpoints                     []Endpoint
}

// WebhooksFor returns the webhooks that must answer when these pods are evicted or replaced.
func (c *Cluster) WebhooksFor(ctx context.Context, leaving []Pod) ([]Webhook, error) {
	if len(leaving) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, WebhookTimeout)
	defer cancel()
	admission := c.AdmissionregistrationV1()
	validating, err := api.NewSource(c.Client, admission.ValidatingWebhookConfigurations(), validatingWebhooks).All(ctx)
	if err != nil {
		return nil, err
	}
	mutating, err := api.NewSource(c.Client, admission.MutatingWebhookConfigurations(), mutatingWebhooks).All(ctx)
	if err != nil {
		return nil, err
	}
	var hooks []Webhook
	for _, hook := range slices.Concat(append(validating, mutating...)...) {
		service := hook.ClientConfig.Service
		if ptr.Deref(hook.FailurePolicy, "") == admissionv1.Ignore || service == nil || !slices.ContainsFunc(leaving, hook.Concerns) {
			continue
		}
		if hook.Endpoints, err = c.Endpoints(ctx, service.Namespace, service.Name); err != nil {
			return nil, err
		}
		hooks = append(hooks, hook)
	}
	return hooks, nil
}

func validatingWebhooks(configuration *admissionv1.ValidatingWebhookConfiguration) (hooks []Webhook, _ bool) {
	for _, h := range configuration.Webhooks {
		hooks = append(hooks, Webhook{ValidatingWebhook: h, Configuration: "ValidatingWebhookConfiguration " + configuration.Name})
	}
	return hooks, true
}

func mutatingWebhooks(configuration *admissionv1.MutatingWebhookConfiguration) (hooks []Webhook, _ bool) {
	for _, h := range configuration.Webhooks {
		alike := admissionv1.ValidatingWebhook{
			Name: h.Name, ClientConfig: h.ClientConfig, Rules: h.Rules, FailurePolicy: h.FailurePolicy,
			NamespaceSelector: h.NamespaceSelector, ObjectSelector: h.ObjectSelector,
		}
		hooks = append(hooks, Webhook{ValidatingWebhook: alike, Configuration: "MutatingWebhookConfiguration " + configuration.Name})
	}
	return hooks, true
}

// IsServedBy reports whether the pod is an endpoint of the webhook's Service.
func (h Webhook) IsServedBy(pod Pod) bool {
	return pod.Namespace == h.ClientConfig.Service.Namespace &&
		slices.ContainsFunc(h.Endpoints, func(e Endpoint) bool { return e.Pod == pod.Name })
}

// Concerns reports whether the webhook must approve the pod's eviction or its replacement.
func (h Webhook) Concerns(pod Pod) bool {
	return h.JudgesEviction(pod) || h.judgesReplacement(pod)
}

// JudgesEviction reports whether the webhook must approve the pod's eviction.
func (h Webhook) JudgesEviction(pod Pod) bool {
	// The object selector is applied to the Eviction, which has no labels.
	return h.judges(pod.Namespace, nil, "pods/eviction", "pods/*", "*/eviction", "*/*")
}

func (h Webhook) judgesReplacement(pod Pod) bool {
	return !IsFinished(pod.Pod) && pod.HasController() && h.judges(pod.Namespace, pod.Labels, "pods", "pods/*", "*", "*/*")
}

func (h Webhook) judges(namespace string, object labels.Set, resources ...string) bool {
	return MayMatchNamespace(h.NamespaceSelector, namespace) &&
		(h.ObjectSelector == nil || SelectorOf(h.ObjectSelector).Matches(object)) &&
		slices.ContainsFunc(h.Rules, func(rule admissionv1.RuleWithOperations) bool {
			return sets.New(rule.Operations...).HasAny(admissionv1.Create, admissionv1.OperationAll) &&
				sets.New(rule.APIGroups...).HasAny("", "*") && sets.New(rule.Resources...).HasAny(resources...)
		})
}

// MayMatchNamespace judges by the name alone, because a drain has no permission to read namespaces.
func MayMatchNamespace(selector *metav1.LabelSelector, namespace string) bool {
	requirements, _ := SelectorOf(selector).Requirements()
	return !slices.ContainsFunc(requirements, func(r labels.Requirement) bool {
		return r.Key() == corev1.LabelMetadataName && !r.Matches(labels.Set{corev1.LabelMetadataName: namespace})
	})
}

package gather

import (
	"cmp"
	"context"
	"slices"
	"sync"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/race"
	"github.com/kubenoderemove/kube-noderemove/internal/retry"
)

// Right is a permission that a Kubernetes user may have.
type Right = authorizationv1.ResourceAttributes

// MissingRights returns those that the API denies, worded like the arguments of
// kubectl auth can-i. unanswered is the error of an access review that failed.
func (s *Session) MissingRights(ctx context.Context, rights []Right) (missing []string, unanswered error) {
	if s.Server() == "" { // a fake clientset has no RBAC
		return nil, nil
	}
	var mu sync.Mutex
	race.Each(MaxLogins, rights, func(r Right) {
		review, err := retry.Get(ctx, func(ctx context.Context) (*authorizationv1.SelfSubjectAccessReview, error) {
			return s.Client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx,
				&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &r}}, metav1.CreateOptions{})
		})
		mu.Lock()
		defer mu.Unlock()
		if unanswered = cmp.Or(unanswered, err); err == nil && !review.Status.Allowed {
			missing = append(missing, describeRight(r))
		}
	})
	slices.Sort(missing)
	return missing, unanswered
}

// Rights are those that gathering itself needs.
func Rights() []Right {
	rights := []Right{
		{Verb: "list", Resource: "nodes"},
		{Verb: "get", Resource: "nodes"},
		{Verb: "list", Resource: "pods", Namespace: metav1.NamespaceSystem},
		{Verb: "list", Group: "apps", Resource: "daemonsets", Namespace: metav1.NamespaceSystem},
		{Verb: "list", Group: "discovery.k8s.io", Resource: "endpointslices", Namespace: metav1.NamespaceDefault},
	}
	for _, s := range clusterfacts.ConfigMaps {
		rights = append(rights, Right{Verb: "get", Resource: "configmaps", Namespace: s.Namespace, Name: s.Name})
	}
	return rights
}

func describeRight(r Right) string {
	s := r.Verb + " " + r.Resource
	for _, part := range [][2]string{{".", r.Group}, {"/", r.Subresource}, {"/", r.Name}, {" in ", r.Namespace}} {
		if part[1] != "" {
			s += part[0] + part[1]
		}
	}
	return s
}

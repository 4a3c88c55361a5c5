package kube

import (
	"cmp"
	"context"
	"slices"
	"sync"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

// Right is a permission that a Kubernetes user may have.
type Right = authorizationv1.ResourceAttributes

// MissingRights returns those that the API denies, worded like the arguments of
// kubectl auth can-i. unanswered is the error of an access review that failed.
func MissingRights(ctx context.Context, client kubernetes.Interface, rights []Right) (missing []string, unanswered error) {
	if Server(client) == "" { // a fake clientset has no RBAC
		return nil, nil
	}
	var mu sync.Mutex
	wait.ForEach(len(rights)+1, rights, func(r Right) {
		review, err := Get(ctx, func(ctx context.Context) (*authorizationv1.SelfSubjectAccessReview, error) {
			question := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &r}}
			return client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, question, metav1.CreateOptions{})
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

func describeRight(r Right) string {
	s := r.Verb + " " + r.Resource
	for _, part := range [][2]string{{".", r.Group}, {"/", r.Subresource}, {"/", r.Name}, {" in ", r.Namespace}} {
		if part[1] != "" {
			s += part[0] + part[1]
		}
	}
	return s
}

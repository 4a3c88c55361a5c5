package noderemove

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/lease"
	"github.com/kubenoderemove/kube-noderemove/internal/retry"
)

type right = authorizationv1.ResourceAttributes

// checkPermissions lists every missing right, so that none is found halfway through a run.
// readErr is a read that the API has refused already.
func (v *survey) checkPermissions(ctx context.Context, readErr error) {
	var missing []string
	if (v.thorough || readErr != nil) && v.server() != "" {
		var mu sync.Mutex
		sideBySide(maxProbes, v.neededRights(), func(r right) {
			if v.isDenied(ctx, r) {
				mu.Lock()
				defer mu.Unlock()
				missing = append(missing, describeRight(r))
			}
		})
	}
	slices.Sort(missing)
	if len(missing) > 0 {
		v.refuse("", fmt.Errorf("%w; grant this user: %s", ErrPermission, strings.Join(slices.Compact(missing), ", ")))
	} else if readErr != nil {
		v.refuse("", fmt.Errorf("%w: %w", ErrPermission, readErr))
	}
}

// isDenied takes a review that cannot be had for a yes: the call itself will tell.
func (v *survey) isDenied(ctx context.Context, r right) bool {
	review, err := retry.Get(ctx, func(ctx context.Context) (*authorizationv1.SelfSubjectAccessReview, error) {
		return v.client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx,
			&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &r}}, metav1.CreateOptions{})
	})
	return err == nil && !review.Status.Allowed
}

func (v *survey) neededRights() []right {
	rights := []right{
		{Verb: "list", Resource: "nodes"},
		{Verb: "get", Resource: "nodes"},
		{Verb: "patch", Resource: "nodes"},
		{Verb: "list", Resource: "pods", Namespace: metav1.NamespaceSystem},
		{Verb: "list", Group: "apps", Resource: "daemonsets", Namespace: metav1.NamespaceSystem},
		{Verb: "list", Group: "discovery.k8s.io", Resource: "endpointslices", Namespace: metav1.NamespaceDefault},
	}
	for _, s := range clusterfacts.ConfigMaps {
		rights = append(rights, right{Verb: "get", Resource: "configmaps", Namespace: s.Namespace, Name: s.Name})
	}
	if v.cfg.chooses(tagPreRemove) {
		for _, r := range drain.Permissions() {
			// A swapped drainer may act by other means; the plan still looks ahead and reads back.
			if !slices.Contains(rights, r) && (v.cfg.drainer == nil || r.Verb == "get" || r.Verb == "list") {
				rights = append(rights, r)
			}
		}
		if v.cfg.disableEviction && v.cfg.drainer == nil {
			rights = append(rights, right{Verb: "delete", Resource: "pods"})
		}
	}
	if v.cfg.chooses(tagPostRemove) && v.cfg.deleter == nil {
		rights = append(rights, right{Verb: "delete", Resource: "nodes"})
	}
	if v.anyTarget(Host.holdsClusterUp) {
		for verb, name := range map[string]string{"create": "", "get": lease.Name, "update": lease.Name} {
			rights = append(rights, right{Verb: verb, Group: "coordination.k8s.io", Resource: "leases", Namespace: lease.Namespace, Name: name})
		}
		for _, s := range correctedSettings {
			rights = append(rights, right{Verb: "update", Resource: "configmaps", Namespace: s.Namespace, Name: s.Name})
		}
	}
	return rights
}

// describeRight reads like the arguments of kubectl auth can-i.
func describeRight(r right) string {
	s := r.Verb + " " + r.Resource
	for _, part := range [][2]string{{".", r.Group}, {"/", r.Subresource}, {"/", r.Name}, {" in ", r.Namespace}} {
		if part[1] != "" {
			s += part[0] + part[1]
		}
	}
	return s
}

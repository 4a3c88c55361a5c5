package gather

import (
	"cmp"
	"context"
	"os"
	"os/user"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// optionalTimeout limits a question whose answer only goes into the report.
const optionalTimeout = 2 * time.Second

// WhoAmI returns what it can learn of "kubernetes-admin (alice@laptop)". Many people share an
// admin.conf, so the Kubernetes user alone would say little.
func (s *Session) WhoAmI(ctx context.Context) string {
	local, _ := os.Hostname()
	if account, err := user.Current(); err == nil {
		local = cmp.Or(os.Getenv("SUDO_USER"), account.Username) + "@" + local
	}
	if s.Server() != "" { // a fake clientset has no users
		ctx, cancel := context.WithTimeout(ctx, optionalTimeout)
		defer cancel()
		reviews := s.Client.AuthenticationV1().SelfSubjectReviews()
		review, err := reviews.Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
		if err == nil && review.Status.UserInfo.Username != "" {
			local = review.Status.UserInfo.Username + " (" + local + ")"
		}
	}
	return text.Cut(text.Line(local), 256)
}

// ClusterUID tries once, since a removal can do without it.
func (s *Session) ClusterUID(ctx context.Context) types.UID {
	ctx, cancel := context.WithTimeout(ctx, optionalTimeout)
	defer cancel()
	system, err := s.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return ""
	}
	return system.UID
}

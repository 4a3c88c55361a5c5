package gather

import (
	"cmp"
	"context"
	"os"
	"os/user"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

const whoAmITimeout = 2 * time.Second

// WhoAmI returns what it can learn of "kubernetes-admin (alice@laptop)". Many people share an
// admin.conf, so the Kubernetes user alone would say little.
func (s *Session) WhoAmI(ctx context.Context) string {
	local, _ := os.Hostname()
	if account, err := user.Current(); err == nil {
		local = cmp.Or(os.Getenv("SUDO_USER"), account.Username) + "@" + local
	}
	if s.Server() != "" { // a fake clientset has no users
		ctx, cancel := context.WithTimeout(ctx, whoAmITimeout)
		defer cancel()
		reviews := s.Client.AuthenticationV1().SelfSubjectReviews()
		review, err := reviews.Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
		if err == nil && review.Status.UserInfo.Username != "" {
			local = review.Status.UserInfo.Username + " (" + local + ")"
		}
	}
	return text.Cut(text.Line(local), 256)
}

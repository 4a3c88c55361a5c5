package kube

import (
	"context"
	"io"
	"net/http"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

var (
	nodeNotFound = apierrors.NewNotFound(corev1.Resource("nodes"), "w1")
	// bareNotFound is what client-go makes of a 404 whose body is not a Status.
	bareNotFound = apierrors.NewGenericServerResponse(http.StatusNotFound, http.MethodGet, corev1.Resource("nodes"), "w1", "", 0, true)
)

func TestOnlyTheAPIServersOwnAnswerMeansGone(t *testing.T) {
	noSuchPath := &apierrors.StatusError{ErrStatus: metav1.Status{Code: http.StatusNotFound, Reason: metav1.StatusReasonNotFound}}
	for err, want := range map[error]bool{nodeNotFound: true, bareNotFound: false, noSuchPath: false, io.EOF: false, nil: false} {
		if IsGone(err) != want {
			t.Errorf("IsGone(%v) is %t", err, !want)
		}
	}
}

func TestRetryRepeatsOnlyWhatMayPass(t *testing.T) {
	for name, tc := range map[string]struct {
		err   error
		tries int
	}{
		"a dropped connection": {io.EOF, attempts},
		"a server's fault":     {apierrors.NewInternalError(io.EOF), attempts},
		"a gateway's 404":      {bareNotFound, attempts},
		"a missing object":     {nodeNotFound, 1},
		"a bad request":        {apierrors.NewBadRequest("no"), 1},
		"a final error":        {wait.Final{Err: io.EOF}, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			tries := 0
			if err := Retry(t.Context(), func(context.Context) error { tries++; return tc.err }); err == nil || tries != tc.tries {
				t.Errorf("%s: %v after %d tries, want %d", name, err, tries, tc.tries)
			}
		})
	}
}

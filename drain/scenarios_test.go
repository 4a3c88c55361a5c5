package drain_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/e2e/draining/scenario"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

func TestScenarios(t *testing.T) {
	for name, test := range scenario.All() {
		simulate(t, name, func(w *world) { test(scenario.NewStage(w.T, w.cluster())) })
	}
}

func (w *world) cluster() scenario.Cluster {
	return scenario.Cluster{
		Client: w.PipeClient(),
		RunKubelet: func(testing.TB, string) func() {
			return func() { w.Behave(simapi.Behavior{StopDelay: time.Hour}) }
		},
		RefuseEvictions: func(_ *scenario.Stage, pod, message string) {
			w.refuse(isEviction, always, apierrors.NewForbidden(corev1.Resource("pods"), pod,
				fmt.Errorf("ValidatingAdmissionPolicy 'p' with binding 'b' denied request: %s", message)))
		},
		Restricted: func(_ *scenario.Stage, allowed []authorizationv1.ResourceAttributes) kubernetes.Interface {
			const host = "restricted.invalid"
			w.Intercept(func(out http.ResponseWriter, req simapi.Request, serve func(http.ResponseWriter)) {
				asked := authorizationv1.ResourceAttributes{Verb: req.Verb, Group: req.Group, Resource: req.Resource, Subresource: req.Subresource}
				if req.Host == host && !slices.Contains(allowed, asked) {
					simapi.Fail(out, apierrors.NewForbidden(corev1.Resource(req.Resource), req.Name, fmt.Errorf("no role allows %v", req)))
					return
				}
				serve(out)
			})
			cfg := w.PipeConfig()
			cfg.Host = "http://" + host
			return kubernetes.NewForConfigOrDie(cfg)
		},
	}
}

//go:build e2e

package draining

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubectl/pkg/util/podutils"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/lab"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/e2e/draining/scenario"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

// TestRealControllers covers what depends on controllers and admission that the simulation only imitates.
func TestRealControllers(t *testing.T) {
	underBudget := func(edit func(*policyv1.PodDisruptionBudget)) func(*scenario.Stage) {
		return func(s *scenario.Stage) {
			a := deploy(s, 1)
			s.Budget("web", 1, 1, edit)
			a.surge().waitsFor("is not ready").startReplacements().succeeds(1).settlesAt(1, 1)
		}
	}
	sideBySide(t, clusterOf(lab.Use(t)), map[string]func(*scenario.Stage){
		"a surge under minAvailable 1": underBudget(func(*policyv1.PodDisruptionBudget) {}),
		"a surge under maxUnavailable 0": underBudget(func(b *policyv1.PodDisruptionBudget) {
			b.Spec.MinAvailable, b.Spec.MaxUnavailable = nil, new(intstr.FromInt32(0))
		}),
		"a surge of a paused Deployment": func(s *scenario.Stage) {
			deploy(s, 1).change(`{"spec":{"paused":true}}`).surge().startReplacements().succeeds(1).settlesAt(1, 1)
		},
		"a rollout in mid-surge": func(s *scenario.Stage) {
			deploy(s, 2).surge().waitsFor("is not ready").change(`{"spec":{"template":{"metadata":{"labels":{"version":"2"}}}}}`).
				has(6).startReplacements().succeeds(2).settlesAt(2, 2)
		},
		"a rollout in mid-surge, and then a put-back": func(s *scenario.Stage) {
			deploy(s, 1).surge().waitsFor("is not ready").change(`{"spec":{"template":{"metadata":{"labels":{"version":"2"}}}}}`).
				has(3).givesUp().has(2).startReplacements().settlesAt(1, 1)
		},
		"scaling up in mid-surge": func(s *scenario.Stage) {
			deploy(s, 1).surge().waitsFor("is not ready").change(`{"spec":{"replicas":3}}`).has(4).startReplacements().succeeds(1).settlesAt(3, 1)
		},
		"scaling down in mid-surge": func(s *scenario.Stage) {
			deploy(s, 3).surge().has(6).change(`{"spec":{"replicas":1}}`).startReplacements().succeeds(3).settlesAt(1, 1)
		},
		"a quota with no room": func(s *scenario.Stage) {
			deploy(s, 1).withQuota(1).surge().waitsFor("exceeded quota").givesUp().settlesAt(1, 1)
		},
		"a replacement that never gets ready": func(s *scenario.Stage) {
			deploy(s, 2).surge().has(4).waitsFor("is not ready").givesUp().settlesAt(2, 2)
		},
		"a replacement that is ready and never available": func(s *scenario.Stage) {
			a := deploy(s, 2).change(`{"spec":{"minReadySeconds":500}}`).surge().has(4).startReplacements().waitsFor("minReadySeconds")
			a.givesUp().settlesAt(2, 2)
		},
		"a maxSurge of 1": func(s *scenario.Stage) {
			deploy(s, 2).change(`{"spec":{"strategy":{"rollingUpdate":{"maxSurge":1}}}}`).surge().waitsFor("waiting for its turn").has(3).
				startReplacements().succeeds(2).settlesAt(2, 2)
		},
		"a released pod keeps an owner, and goes with its Deployment": releasedPodIsCollected,
		"a safe surge gives way to a quota": func(s *scenario.Stage) {
			a := deploy(s, 1).withQuota(1)
			a.start(func(ctx context.Context, req drain.Request) (drain.Result, error) {
				req.SafeSurge = true
				return a.drainer.Drain(ctx, req)
			}).succeeds(0).startReplacements().settlesAt(1, 0)
		},
		"the wait for replacements": replacementsAreAwaited,
		"a webhook that is down":    webhookIsDown,
	})
}

// app is the Deployment "web" with its Service. Its pods start on the stage's node. The only other node
// that takes them starts none until it is told to.
type app struct {
	*scenario.Stage
	original    []drain.Pod
	pods        cache.Store
	fewestReady atomic.Int32
	drainer     *drain.Client

	said   atomic.Value
	cancel context.CancelFunc
	wait   func() (drain.Result, error)
}

func deploy(s *scenario.Stage, replicas int32) *app {
	d := simapi.Deployment("web")
	d.Namespace, d.Spec.Replicas = s.Namespace, &replicas
	d.Spec.Template.Spec.NodeSelector = map[string]string{scenario.StageLabel: s.Namespace}
	d.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: scenario.StageLabel, Operator: corev1.TolerationOpExists}}
	d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromString("100%"))}
	deployments := s.Client.AppsV1().Deployments(s.Namespace)
	s.Made(deployments.Create(s.Context(), d, metav1.CreateOptions{}))
	s.Made(s.Client.CoreV1().Services(s.Namespace).Create(s.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec:       corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Selector: d.Spec.Selector.MatchLabels},
	}, metav1.CreateOptions{}))
	awaitReady(s, int(replicas))
	_, hang := s.AddNode(simapi.Node(s.Namespace + "-other"))
	hang()
	s.Cleanup(func() { _ = deployments.Delete(context.Background(), "web", metav1.DeleteOptions{}) })

	a := &app{Stage: s, drainer: drain.New(s.Restricted(s, append(drain.Permissions(), drain.SurgePermissions()...)))}
	a.said.Store("")
	a.followPods(replicas)
	s.Must(a.drainer.Cordon(s.Context(), s.Node))
	var err error
	a.original, err = a.drainer.Pods(s.Context(), drain.Request{Node: s.Node})
	s.Must(err)
	return a
}

// followPods notes the fewest pods that are ever ready.
func (a *app) followPods(ready int32) {
	a.fewestReady.Store(ready)
	count := func() {
		a.fewestReady.Store(min(a.fewestReady.Load(), int32(len(a.livePods(podutils.IsPodReady)))))
	}
	var informer cache.Controller
	a.pods, informer = cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewFilteredListWatchFromClient(a.Client.CoreV1().RESTClient(), "pods", a.Namespace, func(*metav1.ListOptions) {}),
		ObjectType:    &corev1.Pod{},
		Handler:       cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) { count() }, DeleteFunc: func(any) { count() }},
	})
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(a.Context()) })
	a.Cleanup(running.Wait)
	cache.WaitForCacheSync(a.Context().Done(), informer.HasSynced)
}

func (a *app) livePods(wanted func(*corev1.Pod) bool) (pods []*corev1.Pod) {
	for _, obj := range a.pods.List() {
		if pod := obj.(*corev1.Pod); pod.DeletionTimestamp == nil && wanted(pod) {
			pods = append(pods, pod)
		}
	}
	return pods
}

func anyPod(*corev1.Pod) bool { return true }

func (a *app) change(patch string) *app {
	a.Made(a.Client.AppsV1().Deployments(a.Namespace).Patch(a.Context(), "web", types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
	return a
}

func (a *app) withQuota(pods int64) *app {
	quotas := a.Client.CoreV1().ResourceQuotas(a.Namespace)
	a.Made(quotas.Create(a.Context(), &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Name: "tight"},
		Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(pods, resource.DecimalSI)}},
	}, metav1.CreateOptions{}))
	a.Eventually("the quota has counted", func() error {
		quota, err := quotas.Get(a.Context(), "tight", metav1.GetOptions{})
		if err == nil && quota.Status.Used.Pods().Value() != pods {
			return fmt.Errorf("its status is %v", quota.Status)
		}
		return err
	})
	return a
}

func (a *app) surge() *app {
	return a.start(func(ctx context.Context, req drain.Request) (drain.Result, error) {
		req.Surge = true
		return a.drainer.Drain(ctx, req)
	})
}

func (a *app) start(run func(context.Context, drain.Request) (drain.Result, error)) *app {
	var ctx context.Context
	ctx, a.cancel = context.WithTimeout(a.Context(), 2*time.Minute)
	a.wait = sync.OnceValues(func() (drain.Result, error) {
		return run(ctx, drain.Request{Node: a.Node, RequireCordon: true, Progress: func(p drain.Progress) { a.said.Store(fmt.Sprint(p.Blockers)) }})
	})
	go a.wait() //nolint:errcheck // A later call returns the same.
	a.Cleanup(func() { _, _ = a.wait() })
	return a
}

func (a *app) waitsFor(words string) *app {
	a.Helper()
	a.Eventually("the progress says "+words, func() error {
		if said := a.said.Load().(string); !strings.Contains(said, words) {
			return errors.New("it says " + said)
		}
		return nil
	})
	return a
}

func (a *app) has(pods int) *app {
	a.Helper()
	a.Eventually(fmt.Sprint("there are ", pods, " pods"), func() error {
		if got := len(a.livePods(anyPod)); got != pods {
			return fmt.Errorf("there are %d", got)
		}
		return nil
	})
	return a
}

func (a *app) startReplacements() *app {
	a.RunKubelet(a.TB, a.Namespace+"-other")
	return a
}

func (a *app) succeeds(surged int) *app {
	a.Helper()
	result, err := a.wait()
	if a.Must(err); len(result.Surged) != surged || len(result.Unmanaged) > 0 {
		a.Errorf("got %+v, want %d pods surged", result, surged)
	}
	return a
}

// givesUp cancels the drain, which must leave the original pods as they were.
func (a *app) givesUp() *app {
	a.Helper()
	a.cancel()
	_, err := a.wait()
	if a.Log(err); !errors.Is(err, context.Canceled) {
		a.Fatal("the drain did not end with its cancellation")
	}
	a.Eventually("the ReplicaSet has dropped the replacements", func() error {
		for _, name := range a.original {
			pod, err := a.Pods().Get(a.Context(), name.Name, metav1.GetOptions{})
			if a.Must(err); pod.DeletionTimestamp != nil || metav1.GetControllerOf(pod) == nil || len(pod.Annotations) > 0 {
				a.Fatalf("%s is not as it was: %+v", name, pod.ObjectMeta)
			}
			hash := appsv1.DefaultDeploymentUniqueLabelKey
			if n := len(a.livePods(func(other *corev1.Pod) bool { return other.Labels[hash] == pod.Labels[hash] })); n != len(a.original) {
				return fmt.Errorf("it has %d pods", n)
			}
		}
		return nil
	})
	return a
}

// settlesAt checks that the Deployment ends with so many pods, all its own and ready, and never had too few.
func (a *app) settlesAt(pods int, fewestReady int32) {
	a.Helper()
	a.Eventually("the Deployment has settled", func() error {
		all, own := a.livePods(anyPod), a.livePods(func(pod *corev1.Pod) bool { return podutils.IsPodReady(pod) && metav1.GetControllerOf(pod) != nil })
		if len(all) != pods || len(own) != pods {
			return fmt.Errorf("it has %d pods, of which %d are its own and ready", len(all), len(own))
		}
		return nil
	})
	if got := a.fewestReady.Load(); got != fewestReady {
		a.Errorf("at one time %d pods were ready, want %d", got, fewestReady)
	}
}

func releasedPodIsCollected(s *scenario.Stage) {
	// The budget keeps the drain from evicting the pod, so only the garbage collector can remove it.
	a := deploy(s, 1)
	s.Budget("web", 1, 1)
	a.surge().waitsFor("is not ready")
	pod, err := s.Pods().Get(s.Context(), a.original[0].Name, metav1.GetOptions{})
	if s.Must(err); len(pod.OwnerReferences) != 1 || metav1.GetControllerOf(pod) != nil {
		s.Errorf("its owners are %v", pod.OwnerReferences)
	}
	s.Must(s.Client.AppsV1().Deployments(s.Namespace).Delete(s.Context(), "web", metav1.DeleteOptions{}))
	a.has(0)
}

func replacementsAreAwaited(s *scenario.Stage) {
	a := deploy(s, 2)
	a.start(func(ctx context.Context, req drain.Request) (drain.Result, error) {
		workloads, err := a.drainer.Workloads(ctx, req)
		if err != nil {
			return drain.Result{}, err
		}
		result, err := a.drainer.Drain(ctx, req)
		if err != nil {
			return result, err
		}
		return result, a.drainer.WaitForReplacements(ctx, req, workloads)
	}).waitsFor("Deployment "+s.Namespace+"/web [replacement: 0 of 2 pods are ready").startReplacements().succeeds(0).settlesAt(2, 0)
}

func webhookIsDown(s *scenario.Stage) {
	s.Pod("guarded")
	configurations := s.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	s.Made(configurations.Create(s.Context(), &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: s.Namespace},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "guard.example.com", SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
			ClientConfig:      admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: s.Namespace, Name: "uninstalled"}},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: s.Namespace}},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods/eviction"}},
			}},
		}},
	}, metav1.CreateOptions{}))
	s.Cleanup(func() { s.Must(configurations.Delete(context.Background(), s.Namespace, metav1.DeleteOptions{})) })
	s.Eventually("the webhook is asked", func() error {
		trial := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: "guarded"}, DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}}
		if s.Pods().EvictV1(s.Context(), trial) == nil {
			return errors.New("a trial eviction is accepted")
		}
		return nil
	})

	a := &app{Stage: s, drainer: drain.New(s.Client)}
	a.said.Store("")
	previews, err := a.drainer.Preview(s.Context(), drain.Request{Node: s.Node})
	if s.Must(err); !slices.ContainsFunc(previews[0].Findings, func(f drain.Finding) bool { return f.Code == finding.Webhook }) {
		s.Errorf("findings: %v", previews[0].Findings)
	}
	s.Must(a.drainer.Cordon(s.Context(), s.Node))
	a.start(a.drainer.Drain).waitsFor(`guarded [admission: Internal error occurred: failed calling webhook "guard.example.com"`)
}

package scenario

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

// All returns the scenarios by name. Each wants a stage of its own.
func All() map[string]func(*Stage) {
	all := map[string]func(*Stage){
		"daemon, mirror and skipped pods stay":                somePodsStay,
		"a budget is never exceeded":                          budgetIsNeverExceeded,
		"a budget lifted mid-drain lets it finish":            budgetIsLifted,
		"an unhealthy pod goes if its budget's policy says":   unhealthyPodMayGo,
		"bypassing budgets deletes with the grace period":     budgetsAreBypassed,
		"a dead node gets one pass, which honours budgets":    deadNodeGetsOnePass,
		"a successor of the same name is left alone":          successorIsLeftAlone,
		"a pod that tolerates the cordon and returns stays":   returningPodIsReported,
		"critical pods go last":                               criticalPodsGoLast,
		"critical pods do not wait for a budget":              criticalPodsPassHeldOnes,
		"another API group's DaemonSet pod stays":             foreignDaemonStays,
		"an uncordon stops the drain":                         uncordonStopsTheDrain,
		"a pod that is left to finish goes when it has":       awaitedPodFinishes,
		"the wait for volumes ends when they detach":          volumeDetaches,
		"the listed permissions are enough":                   permissionsAreEnough,
		"a missing permission fails at once":                  missingPermissionFails,
		"a Node replaced during the cordon is left untouched": replacedNodeIsNotCordoned,
	}
	for _, obstacle := range Obstacles {
		all["a wait is named: "+string(obstacle.Cause)] = obstacle.Check
	}
	return all
}

func onNode(node drain.Node) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.NodeName = node.Name }
}

func withApp(app string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Labels["app"] = app }
}

func (s *Stage) elsewhere() drain.Node {
	node, _ := s.AddNode(simapi.Node(s.Namespace + "-other"))
	return node
}

func (s *Stage) release(pod string) {
	s.Made(s.Pods().Patch(s.Context(), pod, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{}))
}

func (s *Stage) daemonPod() (name string) {
	set, pod := simapi.DaemonPod("daemon", s.Node.Name)
	set.Namespace, set.Spec.Selector = s.Namespace, &metav1.LabelSelector{MatchLabels: pod.Labels}
	set.Spec.Template.Labels, set.Spec.Template.Spec = pod.Labels, corev1.PodSpec{
		Containers: pod.Spec.Containers, NodeSelector: map[string]string{corev1.LabelHostname: s.Node.Name},
		Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
	}
	set, err := s.Client.AppsV1().DaemonSets(s.Namespace).Create(s.Context(), set, metav1.CreateOptions{})
	s.Must(err)
	if !s.RunsDaemonSets {
		s.Pod("daemon", withApp("daemon"), func(pod *corev1.Pod) {
			pod.OwnerReferences = append(pod.OwnerReferences, *metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet")))
		})
	}
	s.Eventually("the DaemonSet has its pod", func() error {
		list, err := s.Pods().List(s.Context(), metav1.ListOptions{LabelSelector: "app=daemon", FieldSelector: "spec.nodeName=" + s.Node.Name})
		if err != nil || len(list.Items) == 0 {
			return errors.Join(errors.New("it has none"), err)
		}
		name = list.Items[0].Name
		return nil
	})
	return name
}

func somePodsStay(s *Stage) {
	daemon := s.daemonPod()
	s.Pod("mirror", func(pod *corev1.Pod) { pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "hash"} })
	s.Pod("skipped", withApp("skipped"))
	s.Pod("neighbour", onNode(s.elsewhere()))
	s.Pod("bare")
	s.Pod("scratch", func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "tmp", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	})
	s.start(drain.Request{Skip: labels.SelectorFromSet(labels.Set{"app": "skipped"})}).succeeds(2)
	s.wantUntouched(daemon, "mirror", "skipped", "neighbour")
}

func budgetIsNeverExceeded(s *Stage) {
	other := s.elsewhere()
	for i := range 3 {
		s.Pod(fmt.Sprint("old-", i))
	}
	s.Budget("web", 2, 3)
	// Any of the old pods may go next, because one that has just been refused can be overtaken.
	wantTwoLeft := func() {
		s.Helper()
		if left := s.untouched(); len(left) != 2 {
			s.Errorf("untouched pods are %q, want the two that the budget requires", left)
		}
	}
	r := s.start(drain.Request{})
	r.waitsFor(drain.CauseBudget, drain.CauseBudget)
	wantTwoLeft()
	s.Pod("new-0", onNode(other))
	r.waitsFor(drain.CauseBudget)
	wantTwoLeft()
	s.Pod("new-1", onNode(other))
	r.succeeds(3)
}

func budgetIsLifted(s *Stage) {
	s.Pod("last-replica")
	s.Budget("guard", 1, 1)
	previews, err := drain.New(s.Client).Preview(s.Context(), drain.Request{Node: s.Node})
	s.Must(err)
	s.WantWords(fmt.Sprint(previews[0].Findings), "last-replica", "guard allows no disruption")
	r := s.start(drain.Request{}).waitsFor(drain.CauseBudget)
	s.Must(s.Client.PolicyV1().PodDisruptionBudgets(s.Namespace).Delete(s.Context(), "guard", metav1.DeleteOptions{}))
	r.succeeds(1)
}

func unhealthyPodMayGo(s *Stage) {
	s.crashingPod("crashing")
	s.Budget("lenient", 1, 0, func(b *policyv1.PodDisruptionBudget) { b.Spec.UnhealthyPodEvictionPolicy = new(policyv1.AlwaysAllow) })
	s.start(drain.Request{}).succeeds(1)
}

func budgetsAreBypassed(s *Stage) {
	s.Pod("held")
	s.Pod("shared", func(pod *corev1.Pod) { pod.Labels["tier"] = "front" })
	s.Budget("strict", 2, 2)
	s.Budget("second", 1, 1, func(b *policyv1.PodDisruptionBudget) { b.Spec.Selector.MatchLabels["tier"] = "front" })
	s.hang()
	s.start(drain.Request{BypassBudgets: true, GracePeriod: new(300 * time.Second)}).waitsFor(drain.CauseTerminating, drain.CauseTerminating)
	for _, name := range []string{"held", "shared"} {
		s.Eventually(name+" is deleted with 300 s of grace", func() error {
			if grace := s.get(name).DeletionGracePeriodSeconds; grace == nil || *grace != 300 {
				return errors.New("it is not")
			}
			return nil
		})
	}
}

func deadNodeGetsOnePass(s *Stage) {
	s.Pod("free", withApp("free"))
	s.crashingPod("held")
	s.Budget("strict", 1, 0)
	s.hang()
	s.Made(s.Client.CoreV1().Nodes().PatchStatus(s.Context(), s.Node.Name, []byte(`{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`)))
	left := s.start(drain.Request{NoWait: true}).succeeds(0).Left
	if !slices.Equal(causes(left), []drain.Cause{drain.CauseSilentKubelet, drain.CauseUnhealthyPod}) {
		s.Errorf("left: %v", left)
	}
	s.wantUntouched("held")
}

func successorIsLeftAlone(s *Stage) {
	other := s.elsewhere()
	s.Pod("db-0")
	s.Pod("slow", withApp("slow"), withFinalizer)
	s.Budget("strict", 1, 1)
	r := s.start(drain.Request{}).waitsFor(drain.CauseBudget, drain.CauseFinalizer)
	s.Must(s.Pods().Delete(s.Context(), "db-0", *metav1.NewDeleteOptions(0)))
	s.Pod("db-0", onNode(other), withApp("unguarded"))
	r.waitsFor(drain.CauseFinalizer)
	s.release("slow")
	r.succeeds(2)
	s.wantUntouched("db-0")
}

func returningPodIsReported(s *Stage) {
	s.Pod("slow", withFinalizer)
	r := s.start(drain.Request{}).waitsFor(drain.CauseFinalizer)
	back := s.Pod("back", func(pod *corev1.Pod) {
		pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	})
	s.Pod("late")
	s.release("slow")
	if got := r.succeeds(2).Returned; !slices.Equal(got, []drain.Pod{{Namespace: s.Namespace, Name: "back", UID: back.UID}}) {
		s.Errorf("returned: %v", got)
	}
	s.wantUntouched("back")
}

func criticalPodsGoLast(s *Stage) {
	s.Pod("dns", func(pod *corev1.Pod) { pod.Spec.PriorityClassName = "system-cluster-critical" })
	s.Pod("slow", withFinalizer)
	r := s.start(drain.Request{}).waitsFor(drain.CauseCritical, drain.CauseFinalizer)
	s.wantUntouched("dns")
	s.release("slow")
	r.succeeds(2)
}

func criticalPodsPassHeldOnes(s *Stage) {
	s.Pod("storage")
	s.Pod("user", withApp("user"), func(pod *corev1.Pod) { pod.Spec.PriorityClassName = "system-cluster-critical" })
	s.Budget("strict", 1, 1)
	_ = s.start(drain.Request{}).waitsFor(drain.CauseBudget).giveUp()
	s.wantUntouched("storage")
}

func foreignDaemonStays(s *Stage) {
	s.Pod("daemon", func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps.example.com/v1", Kind: "DaemonSet", Name: "d", UID: "uid-d", Controller: new(true)}}
	})
	s.start(drain.Request{}).succeeds(0)
	s.wantUntouched("daemon")
}

func uncordonStopsTheDrain(s *Stage) {
	s.Pod("held")
	s.Budget("strict", 1, 1)
	r := s.start(drain.Request{RequireCordon: true}).waitsFor(drain.CauseBudget)
	s.Must(drain.New(s.Client).Uncordon(s.Context(), s.Node))
	if <-r.done; !errors.Is(r.err, drain.ErrUncordoned) {
		s.Errorf("got %v, want ErrUncordoned", r.err)
	}
}

func awaitedPodFinishes(s *Stage) {
	pod := s.Pod("job", withApp("job"))
	r := s.start(drain.Request{WaitFor: labels.SelectorFromSet(pod.Labels)}).waitsFor(drain.CauseUnfinished)
	s.wantUntouched("job")
	s.Made(s.Pods().Patch(s.Context(), "job", types.MergePatchType, []byte(`{"status":{"phase":"Succeeded"}}`), metav1.PatchOptions{}, "status"))
	r.succeeds(1)
}

func volumeDetaches(s *Stage) {
	detach := s.attach("data-" + s.Namespace)
	r := s.start(drain.Request{}).waitsFor(drain.CauseVolume)
	detach()
	r.succeeds(0)
}

func permissionsAreEnough(s *Stage) {
	s.daemonPod()
	s.Pod("web")
	s.Budget("web", 0, 1)
	s.Pod("skipped", withApp("skipped"), func(pod *corev1.Pod) {
		claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "absent"}
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: claim}}}
	})
	detach := s.attach("data-" + s.Namespace)
	restricted := *s
	restricted.Client = s.Restricted(s, drain.Permissions())
	req := drain.Request{Node: s.Node, Skip: labels.SelectorFromSet(labels.Set{"app": "skipped"})}
	_, err := drain.New(restricted.Client).Preview(s.Context(), req)
	s.Must(err)
	r := restricted.start(req).waitsFor(drain.CauseVolume)
	detach()
	r.succeeds(1)
}

func missingPermissionFails(s *Stage) {
	s.Pod("web")
	client := s.Restricted(s, slices.DeleteFunc(drain.Permissions(), func(p authorizationv1.ResourceAttributes) bool { return p.Subresource == "eviction" }))
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	if _, err := drain.New(client).Drain(ctx, drain.Request{Node: s.Node}); !errors.Is(err, drain.ErrForbidden) || ctx.Err() != nil {
		s.Errorf("got %v, want ErrForbidden before the deadline", err)
	}
}

func replacedNodeIsNotCordoned(s *Stage) {
	nodes := s.Client.CoreV1().Nodes()
	client := racingClient{s.Client, sync.OnceFunc(func() {
		s.Must(nodes.Delete(s.Context(), s.Node.Name, metav1.DeleteOptions{}))
		s.AddNode(simapi.Node(s.Node.Name))
	})}
	if err := drain.New(client).Cordon(s.Context(), s.Node); !errors.Is(err, drain.ErrNodeReplaced) {
		s.Errorf("got %v, want ErrNodeReplaced", err)
	}
	node, err := nodes.Get(s.Context(), s.Node.Name, metav1.GetOptions{})
	if s.Must(err); node.Spec.Unschedulable {
		s.Error("the new Node is cordoned")
	}
}

// racingClient lets something happen right after a Node has been read.
type racingClient struct {
	kubernetes.Interface
	afterGet func()
}

type racingCore struct {
	coreclient.CoreV1Interface
	afterGet func()
}

type racingNodes struct {
	coreclient.NodeInterface
	afterGet func()
}

func (c racingClient) CoreV1() coreclient.CoreV1Interface {
	return racingCore{c.Interface.CoreV1(), c.afterGet}
}

func (c racingCore) Nodes() coreclient.NodeInterface {
	return racingNodes{c.CoreV1Interface.Nodes(), c.afterGet}
}

func (c racingNodes) Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.Node, error) {
	defer c.afterGet()
	return c.NodeInterface.Get(ctx, name, options)
}

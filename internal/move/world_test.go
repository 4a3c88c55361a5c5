package move_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/internal/move"
)

// world has the workers w1, w2 and w3, and a control plane that takes no volume. w1 is leaving.
type world struct {
	*testing.T
	*simcluster.Cluster
	client  kubernetes.Interface
	planner *move.Planner
	// afterEviction runs when the pods have left.
	afterEviction func()
}

func simulate(t *testing.T, name string, test func(*world)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			cluster, err := simcluster.New(simcluster.Config{Hosts: simcluster.Hosts(1, 3, 0)})
			if err != nil {
				t.Fatal(err)
			}
			defer cluster.Close()
			w := &world{T: t, Cluster: cluster, client: kubernetes.NewForConfigOrDie(cluster.RESTConfig("cp1")), afterEviction: func() {}}
			w.planner = &move.Planner{Client: w.client, Login: w.login, Leaving: sets.New("w1"), Nodes: map[string]*corev1.Node{}}
			w.Leaving("w1")
			for _, name := range []string{"cp1", "w1"} {
				w.Host(name).ChangeNode(func(node *corev1.Node) { node.Spec.Unschedulable = true })
			}
			test(w)
			for _, breach := range cluster.Breaches() {
				t.Errorf("broken promise: %s: %s", breach.Promise, breach.How)
			}
		})
	})
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) login(_ context.Context, node string) (executor.Executor, error) {
	return w.Host(node), nil
}

// addApp adds a pod on w1, and a volume for each of its claims.
func (w *world) addApp(name string, claims ...string) *corev1.Pod {
	for _, claim := range claims {
		w.AddLocalVolume(claim, "w1")
	}
	pod := simapi.PodWithClaims(name, "w1", claims...)
	w.API.Add(pod)
	return pod
}

// addWith adds the pod pg-0 with the volume "data".
func (w *world) addWith(edit func(*corev1.PersistentVolume)) {
	w.AddLocalVolume("data", "w1", edit)
	w.API.Add(simapi.PodWithClaims("pg", "w1", "data"))
}

func (w *world) changeDisks(edit func(*simcluster.Disk)) {
	w.Host("w2").ChangeDisk(edit)
	w.Host("w3").ChangeDisk(edit)
}

func (w *world) selectNodes(selector string) {
	var err error
	w.planner.To, err = labels.Parse(selector)
	w.must(err)
}

func (w *world) plan(node string) (move.Plan, error) {
	for _, h := range w.Inventory() {
		w.planner.Nodes[h.Name] = w.Host(h.Name).Node()
	}
	return w.planner.Plan(w.Context(), w.planner.Nodes[node])
}

// wantPlan takes words like "[a b]>w2" for each group.
func (w *world) wantPlan(want string) move.Plan {
	w.Helper()
	plan, err := w.plan("w1")
	w.must(err)
	var got []string
	for _, group := range plan.Groups {
		var names []string
		for _, v := range group {
			names = append(names, v.Name)
		}
		got = append(got, fmt.Sprintf("%v>%s", names, group[0].To))
	}
	if strings.Join(got, " ") != want {
		w.Fatalf("the plan is %q, want %q; staying: %v", got, want, plan.Outcomes)
	}
	return plan
}

func (w *world) request(volumes []move.Volume) move.Request {
	evict := func(ctx context.Context, pods []*corev1.Pod) error {
		for _, pod := range pods {
			w.must(w.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{}))
		}
		w.afterEviction()
		return nil
	}
	return move.Request{Volumes: volumes, Login: w.login, ReadyTimeout: time.Minute, Evict: evict}
}

func (w *world) move(want string) error {
	w.Helper()
	for _, group := range w.wantPlan(want).Groups {
		if err := move.New(w.client).Move(w.Context(), w.request(group)); err != nil {
			return err
		}
	}
	return nil
}

func (w *world) volume(name string) *corev1.PersistentVolume {
	w.Helper()
	pv, err := w.Admin.CoreV1().PersistentVolumes().Get(w.Context(), name, metav1.GetOptions{})
	w.must(err)
	return pv
}

func (w *world) wantState(key, want string) {
	w.Helper()
	if got := w.VolumeState()[key]; got != want {
		w.Errorf("%s is %q, want %q", key, got, want)
	}
}

func (w *world) wantWords(got any, words ...string) {
	w.Helper()
	for _, word := range words {
		if !strings.Contains(fmt.Sprint(got), word) {
			w.Errorf("%q is missing from: %v", word, got)
		}
	}
}

// wantBackOnW1 checks that the pod can start again, and that nothing of the move is left.
func (w *world) wantBackOnW1() {
	w.Helper()
	w.Host("w1").ChangeNode(func(node *corev1.Node) { node.Spec.Unschedulable = false })
	w.wantState("pod pg-0", "Running on w1")
	w.wantState("w2 /data/data", "")
	if policy := w.volume("data").Spec.PersistentVolumeReclaimPolicy; policy != corev1.PersistentVolumeReclaimDelete {
		w.Errorf("the reclaim policy is %s", policy)
	}
	if annotations := w.Host("w1").Node().Annotations; len(annotations) > 0 {
		w.Errorf("the Node still has %v", annotations)
	}
}

// spare is what the static provisioner offers for an empty disk.
func spare(node, path string) *corev1.PersistentVolume {
	_, pv := simapi.LocalVolume("spare", node, path)
	pv.Spec.ClaimRef, pv.Status.Phase = nil, corev1.VolumeAvailable
	return pv
}

package preview

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/surge"
)

// facts is what every preview must know. The checks read the rest themselves.
type facts struct {
	*pods.Reader
	targets   []*Target
	remaining []*corev1.Node
	volumes   []volume                       // by name
	covers    map[pods.Controller]pods.Cover // checkReplicas reads them
}

// Target is a node of a preview, with its pods and what has been found about them.
type Target struct {
	*pods.Survey
	Object *corev1.Node // nil if it has gone
	// Evicted are the leaving pods that are neither finished nor awaited.
	Evicted  []pods.Pod
	LeftToDo []string

	budgets map[pods.Name]pods.Budgets
	surge   surge.Plan
	found   []entry
	// mentioned are the pods that a finding is about.
	mentioned sets.Set[pods.Name]
}

// evicted joins the evicted pods of all targets.
func (f *facts) evicted(keep func(pods.Pod) bool) (all []pods.Pod) {
	for _, t := range f.targets {
		all = append(all, pods.Where(t.Evicted, keep)...)
	}
	return all
}

func gather(ctx context.Context, r *pods.Reader, in Input) (*facts, error) {
	f := &facts{Reader: r, targets: make([]*Target, len(in.Policies))}
	group, reading := errgroup.WithContext(ctx)
	for i, policy := range in.Policies {
		group.Go(func() (err error) {
			f.targets[i], err = f.readTarget(reading, policy)
			return err
		})
	}
	var nodes []*corev1.Node
	group.Go(func() (err error) {
		nodes, err = knownOrListed(reading, r.Client, in.Nodes, r.CoreV1().Nodes(), slimNode)
		return err
	})
	group.Go(func() (err error) {
		f.volumes, err = knownOrListed(reading, r.Client, in.Volumes, r.CoreV1().PersistentVolumes(), newVolume)
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	slices.SortFunc(f.volumes, func(a, b volume) int { return cmp.Compare(a.name, b.name) })
	r.Nodes = map[string]*corev1.Node{}
	for _, node := range nodes {
		r.Nodes[node.Name] = node
		if in.IsLeaving != nil && in.IsLeaving(node) {
			r.Leaving.Insert(node.Name)
		}
		if !r.Leaving.Has(node.Name) {
			f.remaining = append(f.remaining, node)
		}
	}
	for _, t := range f.targets {
		t.Object = r.Nodes[t.Node]
	}
	return f, nil
}

func knownOrListed[O any, P interface {
	*O
	runtime.Object
}, L metav1.ListInterface, V any](ctx context.Context, c *api.Client, known []O, typed api.ListWatcher[L], keep func(P) V) ([]V, error) {
	if known == nil {
		return api.NewSource(c, typed, func(obj P) (V, bool) { return keep(obj), true }).All(ctx)
	}
	kept := make([]V, len(known))
	for i := range known {
		kept[i] = keep(&known[i])
	}
	return kept, nil
}

func slimNode(node *corev1.Node) *corev1.Node {
	kept := &corev1.Node{ObjectMeta: node.ObjectMeta, Spec: node.Spec}
	kept.ManagedFields, kept.Status.Conditions, kept.Status.Allocatable = nil, node.Status.Conditions, node.Status.Allocatable
	return kept
}

func (f *facts) readTarget(ctx context.Context, policy pods.Policy) (*Target, error) {
	survey, err := f.Survey(ctx, policy)
	if err != nil {
		return nil, err
	}
	t := &Target{Survey: survey, budgets: map[pods.Name]pods.Budgets{}, mentioned: sets.New[pods.Name]()}
	t.Stranded = slices.Clone(t.Stranded)
	t.Evicted = pods.Where(t.Leaving, func(p pods.Pod) bool { return p.Fate != pods.Awaited && !pods.IsFinished(p.Pod) })
	for _, p := range t.Evicted {
		all, err := f.Budgets.In(ctx, p.Namespace)
		if err != nil {
			return nil, err
		}
		t.budgets[p.ID()] = pods.Governing(all, p.Pod)
	}
	return t, nil
}

func (f *facts) planSurges(ctx context.Context) (err error) {
	planner := surge.NewPlanner(f.Reader, f.covers)
	for _, t := range f.targets {
		if t.surge, err = planner.Plan(ctx, t.Policy, t.Leaving); err != nil {
			return err
		}
	}
	return nil
}

// Surges reports whether the pod gets its replacement first.
func (t *Target) Surges(p pods.Pod) bool {
	return t.surge.Pods.Has(p.ID()) && (pods.IsServing(p.Pod) || pods.IsReleased(p.Pod))
}

package pods

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// Cluster is what all the drains of one client share.
type Cluster struct {
	*api.Client
	daemonSets sync.Map // the Controllers that are known to exist
}

// OnNode yields a node's pods.
func (c *Cluster) OnNode(node string) api.Source[*corev1.Pod] {
	return api.NewSource(c.Client, c.CoreV1().Pods(metav1.NamespaceAll), func(pod *corev1.Pod) (*corev1.Pod, bool) {
		return slim(pod), pod.Spec.NodeName == node
	}).WithField("spec.nodeName", node)
}

// Reader serves one preview, or one round of a drain. It reads each thing once, and only if a pod needs it.
type Reader struct {
	*Cluster
	// Leaving are the nodes that count as gone: the targets, and those of other removals.
	Leaving sets.Set[string]
	// Nodes has all Nodes by name, if they have been listed. Otherwise they are read one by one.
	Nodes map[string]*corev1.Node

	Budgets  *api.Cache[*Budget]
	Services *api.Cache[Service]
	jobs     *api.Cache[*batchv1.Job]
	sets     *api.Cache[string] // the names of DaemonSets
}

// NewReader returns a Reader that has read nothing.
func (c *Cluster) NewReader(leaving ...string) *Reader {
	return &Reader{
		Cluster: c, Leaving: sets.New(leaving...), Budgets: api.NewCache(c.BudgetsIn), Services: api.NewCache(c.ServicesIn),
		jobs: api.NewCache(func(namespace string) api.Source[*batchv1.Job] {
			return api.NewSource(c.Client, c.BatchV1().Jobs(namespace), slimJob)
		}),
		sets: api.NewCache(func(namespace string) api.Source[string] {
			return api.NewSource(c.Client, c.AppsV1().DaemonSets(namespace), func(d *appsv1.DaemonSet) (string, bool) {
				return d.Name, true
			})
		}),
	}
}

// Survey is a node's pods at one moment.
type Survey struct {
	Policy
	Listing *api.Listing[*corev1.Pod]
	All     []*corev1.Pod
	Leaving []Pod
	// JobsErr is why the Jobs could not be read. Each then counts as one that an eviction may fail.
	JobsErr error
	// Clock is the API server's, by which the pods' times are judged.
	Clock kube.Clock

	effects map[Controller]string // on the Jobs
}

// jobsTimeout bounds the reading of Jobs, which a preview can do without.
const jobsTimeout = 10 * time.Second

// Survey lists a node's pods, and classifies those that have to leave.
func (r *Reader) Survey(ctx context.Context, policy Policy) (*Survey, error) {
	listing, err := r.OnNode(policy.Node).Read(ctx)
	if err != nil {
		return nil, err
	}
	clock, err := r.Clock(ctx)
	if err != nil {
		return nil, err
	}
	s := &Survey{Policy: policy, Listing: listing, All: listing.All(), Clock: clock, effects: map[Controller]string{}}
	limited, cancel := context.WithTimeout(ctx, jobsTimeout)
	defer cancel()
	for _, pod := range s.All {
		leaves, err := r.leaves(ctx, pod, policy.Skip)
		if err != nil {
			return nil, err
		}
		if !leaves || len(policy.Only) > 0 && !slices.Contains(policy.Only, NameOf(pod)) {
			continue
		}
		if owner := ControllerOf(pod); owner.Kind == Job && IsLive(pod) && s.JobsErr == nil {
			s.effects[owner], s.JobsErr = r.effectOnJob(limited, pod, s.All)
		}
		s.Leaving = append(s.Leaving, s.Classify(pod))
	}
	return s, nil
}

// Classify decides again about one of the leaving pods, which may have changed since the survey.
func (s *Survey) Classify(pod *corev1.Pod) Pod {
	effect := s.effects[ControllerOf(pod)]
	if s.JobsErr != nil {
		effect = mayFail
	}
	return s.classify(pod, effect, s.Clock)
}

// leaves is kubectl's choice, less the pods to skip and those of other projects' DaemonSets, such as
// OpenKruise's, whose controllers would only start them again.
func (r *Reader) leaves(ctx context.Context, pod *corev1.Pod, skip labels.Selector) (bool, error) {
	owner := ControllerOf(pod)
	_, exists := r.daemonSets.Load(owner)
	switch {
	case skip != nil && skip.Matches(labels.Set(pod.Labels)):
		return false, nil
	case owner.Kind != DaemonSet || IsFinished(pod):
	case ownerGroup(pod) != appsv1.GroupName:
		return false, nil
	case !exists:
		names, err := r.sets.In(ctx, pod.Namespace)
		if err != nil {
			return false, err
		}
		if exists = slices.Contains(names, owner.Name); exists {
			r.daemonSets.Store(owner, nil)
		}
	}
	return kubectlEvicts(pod, exists)
}

// ByNamespace reads the namespace of each pod, a few at a time. With an error, it returns those that it has read.
func ByNamespace[T any](ctx context.Context, all []Pod, read func(context.Context, string) (T, error)) (map[string]T, error) {
	namespaces := sets.New[string]()
	for _, p := range all {
		namespaces.Insert(p.Namespace)
	}
	var mu sync.Mutex
	results := map[string]T{}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(api.MaxNamespaces)
	for namespace := range namespaces {
		group.Go(func() error {
			found, err := read(ctx, namespace)
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			results[namespace] = found
			return nil
		})
	}
	return results, group.Wait()
}

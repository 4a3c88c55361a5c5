// Package fit decides whether evicted pods fit on the nodes that remain.
//
// It reports pods only when it has shown that no placement of them all exists. What it does not
// model, it leaves out in the pods' favor. It makes no requests: the caller adds the pods that it reads.
package fit

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelpers "k8s.io/component-helpers/resource"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
)

// Cluster is the evicted pods, the remaining nodes, and what is known of the pods on those.
// It is not safe for concurrent use.
type Cluster struct {
	resources []corev1.ResourceName // those that an evicted pod requests, "pods" first
	groups    []*group
	nodes     []*node
	byName    map[string]*node
	added     sets.Set[string]
}

// amounts has a number for each of the Cluster's resources.
type amounts []int64

type node struct {
	*corev1.Node
	index int
	read  bool              // all its pods have been added
	used  map[int32]amounts // by the priority of the pods
}

// domain is the nodes that share a value of a topology key.
type domain struct{ key, value string }

func (n *node) domain(key string) (domain, bool) {
	if key == sameNode {
		return domain{key, n.Name}, true
	}
	value, ok := n.Labels[key]
	return domain{key, value}, ok
}

// group is evicted pods that the scheduler cannot tell apart.
type group struct {
	*rules
	pods     []*corev1.Pod
	need     amounts
	accepted []bool // by node
	// blocked has the highest priority among the pods that keep this group out of a domain.
	blocked map[domain]int32
	// preempts is the priority below which it may preempt other pods.
	preempts int32
}

const lowestPriority = math.MinInt32

// New takes all Nodes by name, the names of those that are leaving, and the pods that need a new one.
func New(ctx context.Context, nodes map[string]*corev1.Node, leaving sets.Set[string], evicted []*corev1.Pod) (*Cluster, error) {
	c := &Cluster{byName: map[string]*node{}, added: sets.New[string]()}
	for name, n := range nodes {
		if !leaving.Has(name) {
			c.byName[name] = &node{Node: n, used: map[int32]amounts{}}
		}
	}
	// In the order of their names, the first few nodes would all be of one pool.
	c.nodes = slices.SortedFunc(maps.Values(c.byName), func(a, b *node) int {
		return cmp.Or(cmp.Compare(crc32.ChecksumIEEE([]byte(a.Name)), crc32.ChecksumIEEE([]byte(b.Name))), cmp.Compare(a.Name, b.Name))
	})
	for i, n := range c.nodes {
		n.index = i
	}

	requests, names := make([]corev1.ResourceList, len(evicted)), sets.New[corev1.ResourceName]()
	for i, pod := range evicted {
		requests[i] = resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{})
		// If the pod runs on a node that does not offer a resource, something else provides it, such as a scheduler extender.
		if home := nodes[pod.Spec.NodeName]; home != nil && len(home.Status.Allocatable) > 0 {
			maps.DeleteFunc(requests[i], func(name corev1.ResourceName, _ resource.Quantity) bool {
				_, offered := home.Status.Allocatable[name]
				return !offered
			})
		}
		names.Insert(slices.Collect(maps.Keys(requests[i]))...)
	}
	c.resources = append([]corev1.ResourceName{corev1.ResourcePods}, sets.List(names)...)

	groups, accepted := map[string]*group{}, map[string][]bool{}
	for i, pod := range evicted {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		g := &group{rules: rulesOf(pod), need: c.needOf(requests[i]), blocked: map[domain]int32{}}
		g.preempts = schedulinghelpers.PodPriority(pod)
		if policy := pod.Spec.PreemptionPolicy; policy != nil && *policy == corev1.PreemptNever {
			g.preempts = lowestPriority
		}
		affinity := cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
		where := (&corev1.PodSpec{
			NodeSelector: pod.Spec.NodeSelector, Tolerations: pod.Spec.Tolerations,
			Affinity: &corev1.Affinity{NodeAffinity: affinity.NodeAffinity},
		}).String()
		if accepted[where] == nil {
			accepted[where] = c.accepting(pod)
		}
		g.accepted = accepted[where]
		key := fmt.Sprintf("%q %q %v %v %v %v %v", where, g.namespace, g.labels, g.ports, g.need, g.preempts, affinity.PodAntiAffinity)
		if groups[key] == nil {
			groups[key], c.groups = g, append(c.groups, g)
		}
		groups[key].pods = append(groups[key].pods, pod)
	}
	return c, nil
}

func (c *Cluster) accepting(pod *corev1.Pod) []bool {
	accepts, accepted := acceptorOf(pod), make([]bool, len(c.nodes))
	for i, n := range c.nodes {
		accepted[i] = accepts(n.Node)
	}
	return accepted
}

// amountsOf rounds as the scheduler does.
func (c *Cluster) amountsOf(list corev1.ResourceList) amounts {
	all := make(amounts, len(c.resources))
	for i, name := range c.resources {
		if quantity := list[name]; name == corev1.ResourceCPU {
			all[i] = quantity.MilliValue()
		} else {
			all[i] = quantity.Value()
		}
	}
	return all
}

func (c *Cluster) needOf(requests corev1.ResourceList) amounts {
	need := c.amountsOf(requests)
	need[0] = 1
	return need
}

func (a amounts) add(other amounts, times int64) {
	for i := range a {
		a[i] += other[i] * times
	}
}

// free is what a node has left if its pods below a priority are preempted.
func (c *Cluster) free(n *node, preempted int32) amounts {
	if len(n.Status.Allocatable) == 0 { // It has not reported its size, so nothing shows that it is full.
		return slices.Repeat(amounts{1 << 50}, len(c.resources))
	}
	free := c.amountsOf(n.Status.Allocatable)
	for priority, used := range n.used {
		if priority >= preempted {
			free.add(used, -1)
		}
	}
	return free
}

// Add counts a pod that takes room on a remaining node. It ignores any other pod, and one that it has
// counted before. It keeps nothing of the pod but its name.
func (c *Cluster) Add(pod *corev1.Pod) {
	n, name := c.byName[pod.Spec.NodeName], pod.Namespace+"/"+pod.Name
	// A terminating pod makes room in a moment.
	finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	if n == nil || pod.DeletionTimestamp != nil || finished || c.added.Has(name) {
		return
	}
	c.added.Insert(name)
	priority := schedulinghelpers.PodPriority(pod)
	if n.used[priority] == nil {
		n.used[priority] = make(amounts, len(c.resources))
	}
	// The status costs several times as much to count, and differs from the spec only during a resize.
	resizing := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodResizePending || c.Type == corev1.PodResizeInProgress
	})
	n.used[priority].add(c.needOf(resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{UseStatusResources: resizing})), 1)

	resident := rulesOf(pod)
	for _, g := range c.groups {
		for _, key := range g.conflicts(resident) {
			if d, ok := n.domain(key); ok {
				if highest, found := g.blocked[d]; !found || priority > highest {
					g.blocked[d] = priority
				}
			}
		}
	}
}

// MarkRead records that all the pods of these remaining nodes have been added. Only such nodes receive pods.
func (c *Cluster) MarkRead(names ...string) {
	for _, name := range names {
		c.byName[name].read = true
	}
}

// Remaining returns the names of the remaining nodes.
func (c *Cluster) Remaining() []string { return slices.Collect(maps.Keys(c.byName)) }

// Query selects pods by label, in one namespace or in all.
type Query struct{ Namespace, Selector string }

// Avoided returns the pods that keep an evicted pod off other nodes than their own. They must be
// added even if their nodes are not read.
func (c *Cluster) Avoided() []Query {
	queries := sets.New[Query]()
	for _, g := range c.groups {
		for _, t := range g.avoids {
			switch {
			case t.key == corev1.LabelHostname:
			case t.byName != nil:
				queries.Insert(Query{metav1.NamespaceAll, t.pods.String()})
			default:
				for _, namespace := range t.namespaces {
					queries.Insert(Query{namespace, t.pods.String()})
				}
			}
		}
	}
	return queries.UnsortedList()
}

// Wanted reports whether more nodes must be read, and names up to so many that are worth reading next.
func (c *Cluster) Wanted(ctx context.Context, most int) (names []string, more bool) {
	p := c.newPacking(ctx, c.acceptedGroups(), lowestPriority)
	p.fill()
	waiting := slices.DeleteFunc(p.items, func(it *item) bool { return it.left == 0 })
	// Each group picks a node in turn, so that one which few nodes accept gets its share.
	picked, next := sets.New[string](), make([]int, len(waiting))
	for progress := true; progress; {
		progress = false
		for i, it := range waiting {
			for ; next[i] < len(c.nodes) && len(picked) < most; next[i]++ {
				if n := c.nodes[next[i]]; it.accepted[n.index] && !n.read && !picked.Has(n.Name) {
					picked.Insert(n.Name)
					progress = true
					break
				}
			}
		}
	}
	return sets.List(picked), len(waiting) > 0
}

// acceptedGroups leaves out the groups that no node accepts, however empty it is.
func (c *Cluster) acceptedGroups() []*group {
	return slices.DeleteFunc(slices.Clone(c.groups), func(g *group) bool { return !slices.Contains(g.accepted, true) })
}

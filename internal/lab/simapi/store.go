package simapi

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes/scheme"
)

type object interface {
	runtime.Object
	metav1.Object
}

type kind = schema.GroupVersionKind

var (
	podKind       = corev1.SchemeGroupVersion.WithKind("Pod")
	nodeKind      = corev1.SchemeGroupVersion.WithKind("Node")
	namespaceKind = corev1.SchemeGroupVersion.WithKind("Namespace")
	budgetKind    = kind{Group: "policy", Version: "v1", Kind: "PodDisruptionBudget"}
)

func kindOf(obj runtime.Object) kind {
	kinds, _, err := scheme.Scheme.ObjectKinds(obj)
	must(err)
	return kinds[0]
}

func clone[T runtime.Object](obj T) T { return obj.DeepCopyObject().(T) }

// A shelf holds all objects of a kind, those of one namespace, or the pods of one node. Each object
// lies on every shelf that fits it, so that a narrow request costs little in a large cluster.
type shelf struct {
	kind            kind
	namespace, node string
}

func shelvesOf(k kind, obj object) []shelf {
	shelves := []shelf{{kind: k}}
	if obj.GetNamespace() != "" {
		shelves = append(shelves, shelf{kind: k, namespace: obj.GetNamespace()})
	}
	if pod, ok := obj.(*corev1.Pod); ok && pod.Spec.NodeName != "" {
		shelves = append(shelves, shelf{kind: k, node: pod.Spec.NodeName})
	}
	return shelves
}

type key struct{ namespace, name string }

func keyOf(obj object) key { return key{obj.GetNamespace(), obj.GetName()} }

// change is one write. Before is nil for a new object.
type change struct {
	kind          kind
	before, after object
	deleted       bool
}

type store struct {
	shelves  map[shelf]map[key]object
	watchers map[shelf]map[*watcher]bool
	// The resource version after history[i] is firstVersion+i+1.
	history []change
	// continued has the rest of each paged list, by its token.
	continued map[string]snapshot
}

// firstVersion keeps a real resource version apart from "0", which means "any".
const firstVersion = 1

func newStore() store {
	return store{shelves: map[shelf]map[key]object{}, watchers: map[shelf]map[*watcher]bool{}, continued: map[string]snapshot{}}
}

func (s *store) version() string { return strconv.Itoa(firstVersion + len(s.history)) }

func (s *store) get(k kind, namespace, name string) object {
	return s.shelves[shelf{kind: k}][key{namespace, name}]
}

// record applies a change, whose after belongs to the store from now on.
func (s *store) record(c change) {
	s.history = append(s.history, c)
	c.after.SetResourceVersion(s.version())
	c.after.GetObjectKind().SetGroupVersionKind(c.kind)
	shelves := shelvesOf(c.kind, c.after)
	if c.before != nil {
		for _, old := range shelvesOf(c.kind, c.before) {
			delete(s.shelves[old], keyOf(c.before))
		}
	}
	for _, sh := range shelves {
		if s.shelves[sh] == nil {
			s.shelves[sh] = map[key]object{}
		}
		if !c.deleted {
			s.shelves[sh][keyOf(c.after)] = c.after
		}
		for w := range s.watchers[sh] {
			w.offer(c)
		}
	}
}

// save stores obj and lets the simulation react.
func (s *Server) save(k kind, obj object) {
	if obj.GetUID() == "" {
		obj.SetUID(uuid.NewUUID())
	}
	if created := obj.GetCreationTimestamp(); created.IsZero() {
		obj.SetCreationTimestamp(metav1.Now())
	}
	c := change{kind: k, before: s.get(k, obj.GetNamespace(), obj.GetName()), after: obj}
	s.record(c)
	s.react(c)
}

// erase removes a stored object and lets the simulation react.
func (s *Server) erase(k kind, obj object) {
	c := change{kind: k, before: obj, after: clone(obj), deleted: true}
	s.record(c)
	s.react(c)
}

// query is what a list or a watch asks for.
type query struct {
	kind      kind
	namespace string
	labels    labels.Selector
	fields    fields.Selector
}

func (q query) shelf() shelf {
	if node, ok := q.fields.RequiresExactMatch("spec.nodeName"); ok && node != "" {
		return shelf{kind: q.kind, node: node}
	}
	return shelf{kind: q.kind, namespace: q.namespace}
}

func (q query) matches(obj object) bool {
	return obj != nil && (q.namespace == "" || q.namespace == obj.GetNamespace()) &&
		q.labels.Matches(labels.Set(obj.GetLabels())) && (q.fields.Empty() || q.fields.Matches(fieldsOf(obj)))
}

func fieldsOf(obj object) fields.Set {
	set := fields.Set{"metadata.name": obj.GetName(), "metadata.namespace": obj.GetNamespace()}
	if pod, ok := obj.(*corev1.Pod); ok {
		set["spec.nodeName"], set["status.phase"] = pod.Spec.NodeName, string(pod.Status.Phase)
	}
	return set
}

func (s *store) sorted(sh shelf) []object {
	return slices.SortedFunc(maps.Values(s.shelves[sh]), func(a, b object) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
}

func (s *store) find(q query) []object {
	return slices.DeleteFunc(s.sorted(q.shelf()), func(obj object) bool { return !q.matches(obj) })
}

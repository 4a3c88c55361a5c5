package api

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// Source is a set of API objects, of each of which only a V is kept.
type Source[V any] struct {
	client  *Client
	list    kube.Lister[metav1.ListInterface]
	watch   func(context.Context, metav1.ListOptions) (watch.Interface, error)
	filter  metav1.ListOptions
	keep    func(runtime.Object) (V, bool)
	groupOf func(V) string      // nil groups the items by namespace
	turns   *semaphore.Weighted // if not nil, limits how many sources are read at once
}

// ListWatcher is a typed client.
type ListWatcher[L any] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// NewSource takes a typed client. What keep returns must not point into the object's own struct, or
// the whole page stays in memory.
func NewSource[L metav1.ListInterface, O runtime.Object, V any](c *Client, typed ListWatcher[L], keep func(O) (V, bool)) Source[V] {
	return Source[V]{
		client: c, watch: typed.Watch,
		list: func(ctx context.Context, options metav1.ListOptions) (metav1.ListInterface, error) {
			return typed.List(ctx, options)
		},
		keep: func(obj runtime.Object) (kept V, ok bool) {
			if wanted, ok := obj.(O); ok {
				return keep(wanted)
			}
			return kept, false
		},
	}
}

// WithField narrows the source. Its keep must repeat the test, because fake clients ignore field selectors.
func (s Source[V]) WithField(field, value string) Source[V] {
	s.filter.FieldSelector = fields.OneTermEqualSelector(field, value).String()
	return s
}

// WithLabels narrows the source to a label selector.
func (s Source[V]) WithLabels(selector string) Source[V] {
	s.filter.LabelSelector = selector
	return s
}

// GroupedBy makes [Mirror.In] take something else than a namespace. The source must not span namespaces.
func (s Source[V]) GroupedBy(groupOf func(V) string) Source[V] {
	s.groupOf = groupOf
	return s
}

// Listing is a source at one moment.
type Listing[V any] struct {
	version string
	items   map[string]map[string]V // by group, then name
	groups  map[types.NamespacedName]string
}

// Get returns the zero value for an object that is not listed.
func (l *Listing[V]) Get(namespace, name string) V { return l.items[namespace][name] }

// All returns the items by namespace and name.
func (l *Listing[V]) All() (all []V) {
	for _, namespace := range slices.Sorted(maps.Keys(l.items)) {
		all = append(all, l.in(namespace)...)
	}
	return all
}

func (l *Listing[V]) in(namespace string) (found []V) {
	for _, name := range slices.Sorted(maps.Keys(l.items[namespace])) {
		found = append(found, l.items[namespace][name])
	}
	return found
}

// apply puts an object into the listing, or takes it out.
func (s Source[V]) apply(l *Listing[V], obj runtime.Object, deleted bool) error {
	named, err := meta.Accessor(obj)
	if err != nil {
		return err
	}
	id := types.NamespacedName{Namespace: named.GetNamespace(), Name: named.GetName()}
	delete(l.items[l.groups[id]], id.Name)
	delete(l.groups, id)
	kept, ok := s.keep(obj)
	if deleted || !ok {
		return nil
	}
	group := id.Namespace
	if s.groupOf != nil {
		group = s.groupOf(kept)
	}
	if l.items[group] == nil {
		l.items[group] = map[string]V{}
	}
	l.items[group][id.Name], l.groups[id] = kept, group
	return nil
}

// Read lists the source as of now, and never from a stale cache.
func (s Source[V]) Read(ctx context.Context) (*Listing[V], error) {
	l := &Listing[V]{items: map[string]map[string]V{}, groups: map[types.NamespacedName]string{}}
	if s.turns != nil {
		if err := s.turns.Acquire(ctx, 1); err != nil {
			return l, err
		}
		defer s.turns.Release(1)
	}
	var malformed error
	err := EachPage(ctx, s.client, s.list, s.filter, func(page metav1.ListInterface) bool {
		l.version = page.GetResourceVersion()
		malformed = meta.EachListItem(page.(runtime.Object), func(obj runtime.Object) error { return s.apply(l, obj, false) })
		return malformed == nil
	})
	return l, cmp.Or(err, malformed)
}

// All is Read, for a caller that wants only the items.
func (s Source[V]) All(ctx context.Context) ([]V, error) {
	found, err := s.Read(ctx)
	return found.All(), err
}

// fewNamespaces is how many namespaces are asked one by one. For more, one request for all is cheaper.
const fewNamespaces = 3

// Cache lists each namespace of a source at most once. It is safe for concurrent use.
type Cache[V any] struct {
	sourceIn func(namespace string) Source[V]
	lock     *semaphore.Weighted
	listings map[string]*Listing[V]
}

// NewCache returns an empty Cache.
func NewCache[V any](sourceIn func(namespace string) Source[V]) *Cache[V] {
	return &Cache[V]{sourceIn, semaphore.NewWeighted(1), map[string]*Listing[V]{}}
}

// In returns the items of a namespace, or of all, by name.
func (c *Cache[V]) In(ctx context.Context, namespace string) ([]V, error) {
	if err := c.lock.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.lock.Release(1)
	scope := namespace
	if c.listings[scope] == nil && len(c.listings) >= fewNamespaces {
		scope = metav1.NamespaceAll
	}
	if c.listings[scope] == nil {
		found, err := c.sourceIn(scope).Read(ctx)
		if err != nil {
			return nil, err
		}
		c.listings[scope] = found
	}
	if namespace == metav1.NamespaceAll {
		return c.listings[scope].All(), nil
	}
	return c.listings[scope].in(namespace), nil
}

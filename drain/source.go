package drain

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// source is a set of API objects, of each of which only a V is kept.
type source[V any] struct {
	client *Client
	list   func(context.Context) (runtime.Object, error)
	watch  func(ctx context.Context, version string) (watch.Interface, error)
	// keep also repeats the field selector, which fake clients ignore. What it returns must not point
	// into the object's own struct, or the whole list stays in memory.
	keep func(runtime.Object) (V, bool)
}

type listWatcher[L any] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func newSource[L, O runtime.Object, V any](c *Client, api listWatcher[L], fieldSelector string, keep func(O) (V, bool)) source[V] {
	return source[V]{
		client: c,
		list: func(ctx context.Context) (runtime.Object, error) {
			return api.List(ctx, metav1.ListOptions{FieldSelector: fieldSelector})
		},
		watch: func(ctx context.Context, version string) (watch.Interface, error) {
			return api.Watch(ctx, metav1.ListOptions{FieldSelector: fieldSelector, ResourceVersion: version})
		},
		keep: func(obj runtime.Object) (kept V, ok bool) {
			if typed, ok := obj.(O); ok {
				return keep(typed)
			}
			return kept, false
		},
	}
}

// listing is a source at one moment.
type listing[V any] struct {
	version string
	items   map[string]map[string]V // by namespace, then name
}

// all returns the items by namespace and name.
func (l *listing[V]) all() (all []V) {
	for _, namespace := range slices.Sorted(maps.Keys(l.items)) {
		for _, name := range slices.Sorted(maps.Keys(l.items[namespace])) {
			all = append(all, l.items[namespace][name])
		}
	}
	return all
}

// apply puts an object into the listing, or takes it out.
func (s source[V]) apply(l *listing[V], obj runtime.Object, deleted bool) error {
	named, err := meta.Accessor(obj)
	if err != nil {
		return err
	}
	namespace := named.GetNamespace()
	kept, ok := s.keep(obj)
	if deleted || !ok {
		delete(l.items[namespace], named.GetName())
		return nil
	}
	if l.items[namespace] == nil {
		l.items[namespace] = map[string]V{}
	}
	l.items[namespace][named.GetName()] = kept
	return nil
}

// fetch lists the source, as of now and never from a stale cache. How is Client.send or Client.retry.
func (s source[V]) fetch(ctx context.Context, how func(context.Context, func(context.Context) error) error) (*listing[V], error) {
	l := &listing[V]{items: map[string]map[string]V{}}
	return l, how(ctx, func(ctx context.Context) error {
		list, err := s.list(ctx)
		if err != nil {
			return err
		}
		l.version = list.(metav1.ListInterface).GetResourceVersion()
		return meta.EachListItem(list, func(obj runtime.Object) error { return s.apply(l, obj, false) })
	})
}

func (s source[V]) read(ctx context.Context) (*listing[V], error) {
	return s.fetch(ctx, s.client.retry)
}

// all is read, for a caller that wants only the items.
func (s source[V]) all(ctx context.Context) ([]V, error) {
	found, err := s.read(ctx)
	return found.all(), err
}

// fewNamespaces is how many namespaces are asked one by one. For more, one request for all is cheaper.
const fewNamespaces = 3

// scopes returns the namespaces to ask so as to cover these.
func scopes(namespaces []string) []string {
	distinct := slices.Compact(slices.Sorted(slices.Values(namespaces)))
	if len(distinct) > fewNamespaces {
		return []string{metav1.NamespaceAll}
	}
	return distinct
}

// readIn lists a source in at least these namespaces.
func readIn[V any](ctx context.Context, namespaces []string, sourceIn func(namespace string) source[V]) (map[string]map[string]V, error) {
	items := map[string]map[string]V{}
	for _, scope := range scopes(namespaces) {
		found, err := sourceIn(scope).read(ctx)
		if err != nil {
			return nil, err
		}
		maps.Copy(items, found.items)
	}
	return items, nil
}

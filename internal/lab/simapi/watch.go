package simapi

import (
	"net/http"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/watch"
	restwatch "k8s.io/client-go/rest/watch"
)

type watcher struct {
	query
	queue  []watch.Event
	wake   chan struct{}
	broken chan struct{}
}

func (w *watcher) offer(c change) {
	switch was, is := w.matches(c.before), !c.deleted && w.matches(c.after); {
	case was && is:
		w.push(watch.Modified, c.after)
	case was:
		w.push(watch.Deleted, c.after)
	case is:
		w.push(watch.Added, c.after)
	}
}

func (w *watcher) push(what watch.EventType, obj runtime.Object) {
	w.queue = append(w.queue, watch.Event{Type: what, Object: obj})
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// BreakWatches ends every open watch.
func (s *Server) BreakWatches() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, watchers := range s.watchers {
		for w := range watchers {
			close(w.broken)
		}
	}
	clear(s.watchers)
}

func (s *Server) subscribe(q query, req Request) *watcher {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := &watcher{query: q, wake: make(chan struct{}, 1), broken: make(chan struct{})}
	since, _ := strconv.Atoi(req.Query.Get("resourceVersion"))
	streamedList := req.Query.Get("sendInitialEvents") == "true"
	if since < firstVersion || streamedList {
		for _, obj := range s.find(q) {
			w.push(watch.Added, obj)
		}
	} else {
		for _, c := range s.history[min(since-firstVersion, len(s.history)):] {
			if c.kind == q.kind {
				w.offer(c)
			}
		}
	}
	if streamedList {
		end := blank(q.kind).(object)
		end.SetResourceVersion(s.version())
		end.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		w.push(watch.Bookmark, end)
	}
	if s.watchers[q.shelf()] == nil {
		s.watchers[q.shelf()] = map[*watcher]bool{}
	}
	s.watchers[q.shelf()][w] = true
	return w
}

func (s *Server) watch(out http.ResponseWriter, r *http.Request, k kind, req Request) error {
	q, err := queryOf(k, req)
	if err != nil {
		return err
	}
	w := s.subscribe(q, req)
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watchers[q.shelf()], w)
	}()

	info := serializerFor(r)
	out.Header().Set("Content-Type", info.MediaType+";stream=watch")
	frames := streaming.NewEncoder(info.StreamSerializer.NewFrameWriter(out), info.StreamSerializer.Serializer)
	encoder := restwatch.NewEncoder(frames, info.Serializer)
	for {
		if http.NewResponseController(out).Flush() != nil {
			Drop()
		}
		select {
		case <-r.Context().Done():
			return nil
		case <-w.broken:
			return nil
		case <-w.wake:
		}
		s.mu.Lock()
		events := w.queue
		w.queue = nil
		s.mu.Unlock()
		for _, event := range events {
			if encoder.Encode(&event) != nil {
				Drop()
			}
		}
	}
}

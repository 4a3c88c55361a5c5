package api

import (
	"runtime"
	"sync"

	"k8s.io/apimachinery/pkg/watch"
)

// openWatches lets requests keep pace with watches. A fake's watch panics when it has a hundred unread
// events, so with a fake one request is made at a time, and only once all events have been read.
type openWatches struct{ events sync.Map }

func (o *openWatches) add(w watch.Interface) { o.events.Store(w.ResultChan(), nil) }

func (o *openWatches) stop(w watch.Interface) {
	w.Stop()
	o.events.Delete(w.ResultChan())
}

// catchUp returns once every event so far has been read.
func (o *openWatches) catchUp() {
	for events := range o.events.Range {
		for len(events.(<-chan watch.Event)) > 0 {
			if _, open := o.events.Load(events); !open {
				break
			}
			runtime.Gosched()
		}
	}
}

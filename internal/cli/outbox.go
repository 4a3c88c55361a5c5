package cli

import (
	"io"
	"sync"
)

// outbox writes in the background and in order, so that a slow reader holds up nobody.
type outbox struct {
	mu      sync.Mutex
	pending []parcel
	size    int
	// sent is closed when pending becomes empty.
	sent chan struct{}
	err  error
}

type parcel struct {
	to   io.Writer
	text string
}

// queued is a writer that goes through an outbox. It never blocks or fails.
type queued struct {
	box *outbox
	to  io.Writer
}

func (q queued) Write(p []byte) (int, error) {
	o := q.box
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.pending) == 0 {
		o.sent = make(chan struct{})
		go o.send()
	}
	o.pending, o.size = append(o.pending, parcel{q.to, string(p)}), o.size+len(p)
	return len(p), nil
}

func (o *outbox) send() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.pending) > 0 {
		next := o.pending[0]
		o.mu.Unlock()
		_, err := io.WriteString(next.to, next.text)
		o.mu.Lock()
		if o.err == nil {
			o.err = err
		}
		o.pending[0] = parcel{}
		o.pending, o.size = o.pending[1:], o.size-len(next.text)
	}
	close(o.sent)
}

// backlog is how many bytes the reader is behind.
func (o *outbox) backlog() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.size
}

// flush waits until all has been written, and returns the first write's error.
func (o *outbox) flush() error {
	o.mu.Lock()
	sent := o.sent
	o.mu.Unlock()
	if sent != nil {
		<-sent
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.err
}

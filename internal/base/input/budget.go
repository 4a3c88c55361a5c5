// Package input bounds what reading the user's files may cost.
//
// A few bytes of input can stand for any amount of work: a template that doubles a text, a file
// that includes others, a device with no end. So no reader has a limit of its own on size. All
// readers of one load draw on one [Budget], before they do the work.
package input

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// Amount is a quantity of each thing that a [Budget] counts.
type Amount struct {
	// Read is bytes from files and scripts.
	Read int
	// Produced is an estimate of the bytes that parsing and evaluation make from them.
	Produced int
	// Files counts files, scripts and directory entries, each time that they are reached.
	Files int
	Time  time.Duration
}

// ItemSize is the number of bytes counted for one value in a list or map, apart from its text.
const ItemSize = 64

// ErrBudget is in every refusal.
var ErrBudget = errors.New("the input budget is used up")

// Budget is what one load may still use. After one refusal it refuses everything, so a reader that
// cannot return an error may leave that to the next. It is safe for concurrent use.
type Budget struct {
	limit Amount

	mu   sync.Mutex
	used Amount
	// settled, if set, is what used returns to whenever no work is under way.
	settled *Amount
	err     error
	// The clock runs while some work is under way. It was last read at counted.
	working int
	counted time.Time
	waits   []*pending
	// pipes keeps the content of files that can be read only once.
	pipes map[string][]byte
}

// New returns the budget that docs/kubespray.md describes.
func New() *Budget {
	return Limited(Amount{Read: 64 << 20, Produced: 512 << 20, Files: 1_000_000, Time: 5 * time.Minute})
}

// Limited returns a budget of another size.
func Limited(limit Amount) *Budget {
	return &Budget{limit: limit, pipes: map[string][]byte{}}
}

type contextKey struct{}

// NewContext has the loads that are given the returned context share b.
func NewContext(ctx context.Context, b *Budget) context.Context {
	return context.WithValue(ctx, contextKey{}, b)
}

// From returns the budget of ctx, or else a new one.
func From(ctx context.Context) *Budget {
	if b, ok := ctx.Value(contextKey{}).(*Budget); ok {
		return b
	}
	return New()
}

// Draw subtracts bytes and files from the budget. Time is counted by the clock.
func (b *Budget) Draw(a Amount) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err != nil {
		return b.err
	}
	b.countTime()
	switch left := b.left(); {
	case a.Read > left.Read:
		b.err = refusal(fmt.Sprintf("%d MiB read", b.limit.Read>>20), "a file or script with no end")
	case a.Produced > left.Produced:
		b.err = refusal(fmt.Sprintf("%d MiB produced", b.limit.Produced>>20),
			"templates, aliases, ranges or very long values that multiply")
	case a.Files > left.Files:
		b.err = refusal(fmt.Sprintf("%d files", b.limit.Files), "links or Include lines that reach the same files many times")
	case left.Time <= 0:
		b.err = b.outOfTime()
	default:
		b.used.Read, b.used.Produced, b.used.Files = b.used.Read+a.Read, b.used.Produced+a.Produced, b.used.Files+a.Files
	}
	return b.err
}

func refusal(limit, suspects string) error {
	return fmt.Errorf("%w (its limit is %s); look for %s", ErrBudget, limit, suspects)
}

func (b *Budget) outOfTime() error {
	return refusal(b.limit.Time.String(), "a named pipe, script or mount that hangs")
}

// Produce draws bytes that are about to be made.
func (b *Budget) Produce(bytes int) error { return b.Draw(Amount{Produced: bytes}) }

// Borrow is Produce for memory that is dropped again. Call release when it has been.
func (b *Budget) Borrow(bytes int) (release func(), err error) {
	return func() { _ = b.Produce(-bytes) }, b.Produce(bytes)
}

// Fits refuses if bytes could not be produced, and takes none.
func (b *Budget) Fits(bytes int) error {
	if err := b.Produce(bytes); err != nil {
		return err
	}
	return b.Produce(-bytes)
}

// Err returns the refusal, if there has been one or the time is up.
func (b *Budget) Err() error { return b.Draw(Amount{}) }

// Left is what may still be drawn.
func (b *Budget) Left() Amount {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.countTime()
	return b.left()
}

func (b *Budget) left() Amount {
	return Amount{b.limit.Read - b.used.Read, b.limit.Produced - b.used.Produced, b.limit.Files - b.used.Files, b.limit.Time - b.used.Time}
}

// Start runs the clock until stop is called. Calls may overlap. The time between them is free,
// since a host's settings may be evaluated hours into a removal.
func (b *Budget) Start() (stop func()) {
	b.addWork(1)
	return func() { b.addWork(-1) }
}

func (b *Budget) addWork(n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.countTime()
	b.working += n
	if b.working == 0 && b.settled != nil {
		b.used = *b.settled
	}
}

// Settle ends the load. Each later piece of work may use what the load has left, and gives it back
// when it stops, so that a program can keep one inventory and plan with it any number of times.
func (b *Budget) Settle() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.countTime()
	b.settled = new(b.used)
}

func (b *Budget) countTime() {
	now := time.Now()
	if b.working > 0 {
		b.used.Time += now.Sub(b.counted)
	}
	b.counted = now
}

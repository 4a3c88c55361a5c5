// Package calllog is the memory of the fakes.
package calllog

import (
	"fmt"
	"slices"
	"sync"
)

// TB is the part of testing.TB that is needed, so that no fake links package testing.
type TB interface {
	Errorf(format string, args ...any)
}

// Log holds calls in their order. The zero value is empty, and it is safe for concurrent use.
type Log[Call any] struct {
	mu    sync.Mutex
	calls []Call
}

// Add notes a call.
func (l *Log[Call]) Add(call Call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls = append(l.calls, call)
}

// All returns the calls so far.
func (l *Log[Call]) All() []Call {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.calls)
}

// Expect notes a call, and answers it as [Unexpected] does unless it was expected.
func (l *Log[Call]) Expect(tb TB, kind error, call Call, expected bool) error {
	if l.Add(call); !expected {
		return Unexpected(tb, kind, fmt.Sprint(call))
	}
	return nil
}

// Unexpected returns the answer to a call that nobody expected. It also fails the test, if there
// is one, since the caller may drop the error.
func Unexpected(tb TB, kind error, call string) error {
	err := fmt.Errorf("%w: %s", kind, call)
	if tb != nil {
		tb.Errorf("%v", err)
	}
	return err
}

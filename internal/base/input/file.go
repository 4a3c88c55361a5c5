package input

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

type pending struct {
	what  string
	since time.Time
}

// Open counts a file or script that is about to be read. The returned context ends when the time
// is up, and until done is called, [Budget.Pending] names the file.
func (b *Budget) Open(ctx context.Context, what string) (_ context.Context, done func()) {
	ctx, refuse := context.WithCancelCause(ctx)
	if err := b.Draw(Amount{Files: 1}); err != nil {
		refuse(err)
	}
	stop, p := b.Start(), &pending{what, time.Now()}
	timer := time.AfterFunc(b.Left().Time, func() { refuse(cmp.Or(b.Err(), b.outOfTime())) })
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waits = append(b.waits, p)
	return ctx, func() {
		timer.Stop()
		refuse(nil)
		stop()
		b.mu.Lock()
		defer b.mu.Unlock()
		b.waits = slices.DeleteFunc(b.waits, func(other *pending) bool { return other == p })
	}
}

// Pending names a file or script that has been awaited for at least d. It is empty if there is none.
func (b *Budget) Pending(d time.Duration) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waits) == 0 || time.Since(b.waits[0].since) < d {
		return ""
	}
	return b.waits[0].what
}

// await is [Budget.Open] around a call that cannot be cancelled, such as opening a named pipe. If
// ctx ends or the time is up, it leaves the call behind.
func await[T any](ctx context.Context, b *Budget, what string, call func() (T, error)) (result T, err error) {
	ctx, done := b.Open(ctx, what)
	defer done()
	if ctx.Err() != nil {
		return result, context.Cause(ctx)
	}
	return wait.For(ctx, call)
}

// ReadFile returns a file's content. A pipe gives the same content each time. Errors are [fs.PathError].
func (b *Budget) ReadFile(ctx context.Context, path string) ([]byte, error) {
	content, err := await(ctx, b, path, func() ([]byte, error) { return b.read(path) })
	if _, named := errors.AsType[*fs.PathError](err); err != nil && !named {
		err = &fs.PathError{Op: "read", Path: path, Err: err}
	}
	return content, err
}

func (b *Budget) read(path string) ([]byte, error) {
	b.mu.Lock()
	content, emptied := b.pipes[path]
	b.mu.Unlock()
	if emptied {
		return content, b.Draw(Amount{Read: len(content)})
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err = io.ReadAll(io.LimitReader(f, int64(b.Left().Read)+1))
	if err := cmp.Or(err, b.Draw(Amount{Read: len(content)})); err != nil {
		return nil, err
	}
	if isPipe(f.Stat()) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.pipes[path] = content
	}
	return content, nil
}

func isPipe(info fs.FileInfo, err error) bool { return err == nil && info.Mode()&fs.ModeNamedPipe != 0 }

// Load is for a library that opens files by name. It refuses a file that is too large, leaves every
// other error to the library, and bounds the wait for it. A pipe is not read, since that would empty it.
func Load[T any](ctx context.Context, b *Budget, paths []string, load func() (T, error)) (none T, _ error) {
	for _, path := range paths {
		if isPipe(os.Stat(path)) {
			continue
		}
		content, err := b.ReadFile(ctx, path)
		if errors.Is(err, ErrBudget) {
			return none, err
		}
		_ = b.Draw(Amount{Read: -len(content)}) // the same file may be loaded again
	}
	return await(ctx, b, strings.Join(paths, " and "), load)
}

// ExpandHome replaces a leading ~ with the user's home directory.
func ExpandHome(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		if home, err := os.UserHomeDir(); err == nil {
			return home + path[1:]
		}
	}
	return path
}

package move

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

const (
	// settleTime is longer than the coarsest tick of a file's ctime.
	settleTime = 2 * time.Second
	// slowestRate, in bytes a second, gives a copy its deadline.
	slowestRate = 256 << 10
	// headerSize is what tar adds to a file.
	headerSize = 1536
)

// copier makes one directory like another, in passes. A pass copies only what no earlier pass has
// shown to be equal.
//
// While pods run, it copies regular files only. Directories get their attributes once, in the last
// pass, so no file inherits an ACL and no removed attribute stays. And the copy has no symbolic link
// through which tar could be led to write elsewhere.
type copier struct {
	from, to directory
	settle   time.Duration
	progress func(string)
	// equal has the versions, of the original and of the copy, in which a path was shown to be equal.
	equal map[string][2]uint64
}

// copyLive copies while pods may write. What differs afterwards is left for the next pass.
func (c *copier) copyLive(ctx context.Context) error {
	_, err := c.pass(ctx, true)
	return err
}

// copyLast copies after the pods have stopped, and fails unless both sides are then equal.
func (c *copier) copyLast(ctx context.Context) error {
	differing, err := c.pass(ctx, false)
	if err == nil && len(differing) > 0 {
		return fmt.Errorf("the copy of %s on %s differs from the original in its checksum or attributes, at %s; "+
			"check both disks, and that no process writes there", c.to.path, c.to.node, some(differing))
	}
	return err
}

// checkUnchanged fails if either side has changed since copyLast.
func (c *copier) checkUnchanged(ctx context.Context) error {
	original, copied, err := c.listBoth(ctx)
	if err != nil {
		return err
	}
	changed := slices.Concat(c.outdated(original, copied), missingFrom(original, copied))
	if len(changed) > 0 {
		return fmt.Errorf("%s changed after its pods had stopped, at %s; stop the process that writes there", c.from.path, some(changed))
	}
	return nil
}

func (c *copier) pass(ctx context.Context, live bool) (differing []string, err error) {
	c.from.live = live
	original, copied, err := c.listBoth(ctx)
	if err != nil {
		return nil, err
	}
	if live {
		maps.DeleteFunc(original, func(_ string, e entry) bool { return !e.regular })
	}
	paths := c.outdated(original, copied)
	for _, path := range paths {
		delete(c.equal, path)
	}
	maps.DeleteFunc(c.equal, func(path string, _ [2]uint64) bool { return !original[path].regular })
	if obsolete := c.obsolete(copied); len(obsolete) > 0 {
		if err := c.to.run(ctx, scanTimeout, "remove", listOf(obsolete), nil); err != nil {
			return nil, err
		}
	}
	if err := c.send(ctx, original, paths); err != nil {
		return nil, err
	}
	return c.compare(ctx, original, paths)
}

func (c *copier) listBoth(ctx context.Context) (original, copied listing, err error) {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		original, err = c.from.list(ctx, "list", c.settle)
		return err
	})
	group.Go(func() (err error) {
		copied, err = c.to.list(ctx, "list_copy", 0)
		return err
	})
	err = group.Wait()
	return original, copied, err
}

// outdated returns the paths to copy, parents first. tar links names only within one archive, so
// it has all the names of a file or none.
func (c *copier) outdated(original, copied listing) (paths []string) {
	inodes := map[uint64]bool{}
	for path, e := range original {
		if c.equal[path] != [2]uint64{e.version, copied[path].version} || e.shape != copied[path].shape {
			inodes[e.inode] = true
		}
	}
	for path, e := range original {
		if inodes[e.inode] {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// obsolete returns all of the copy but its equal files and the directories that lead to them.
func (c *copier) obsolete(copied listing) (paths []string) {
	kept := map[string]bool{".": true}
	for path := range c.equal {
		for ; !kept[path]; path = parent(path) {
			kept[path] = true
		}
	}
	for path := range copied {
		if !kept[path] && kept[parent(path)] {
			paths = append(paths, path)
		}
	}
	return paths
}

func parent(path string) string { return path[:max(1, strings.LastIndexByte(path, '/'))] }

// send pipes tar on one host into tar on the other.
func (c *copier) send(ctx context.Context, original listing, paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	var size int64
	for _, path := range paths {
		size += original[path].stored + headerSize
	}
	meter := startMeter(c.progress, "copying", size)
	reader, writer := io.Pipe()
	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, func() { _ = reader.Close() })
	group.Go(func() error {
		err := c.from.run(ctx, timeoutFor(size), "pack", listOf(paths), io.MultiWriter(writer, meter))
		if err == nil {
			return writer.Close()
		}
		return err
	})
	group.Go(func() error {
		err := c.to.run(ctx, timeoutFor(size), "unpack", reader, nil)
		if err == nil { // tar need not read the padding at the end
			_, err = io.Copy(io.Discard, reader)
		}
		return err
	})
	return group.Wait()
}

// compare reads back the paths that were sent, notes those that are equal, and returns every difference.
func (c *copier) compare(ctx context.Context, original listing, sent []string) (differing []string, err error) {
	copied, err := c.to.list(ctx, "list_copy", 0)
	if err != nil {
		return nil, err
	}
	var files []string
	var size int64
	for _, path := range sent {
		if e := original[path]; e.regular && e.shape == copied[path].shape && (!c.from.live || !e.recent) {
			files, size = append(files, path), size+e.size
		}
	}
	meter := startMeter(c.progress, "comparing", size)
	var want, got map[string]string
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		want, err = c.from.checksums(ctx, timeoutFor(size), files, func(string) {})
		return err
	})
	group.Go(func() (err error) {
		got, err = c.to.checksums(ctx, timeoutFor(size), files, func(path string) { meter.add(original[path].size) })
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for _, path := range sent {
		if e := original[path]; !e.regular || want[path] != "" && want[path] == got[path] {
			c.equal[path] = [2]uint64{e.version, copied[path].version}
		}
	}
	return slices.Concat(c.outdated(original, copied), missingFrom(original, copied)), nil
}

// missingFrom returns the paths that only the copy has.
func missingFrom(original, copied listing) (paths []string) {
	for path := range copied {
		if _, found := original[path]; !found {
			paths = append(paths, path)
		}
	}
	return paths
}

func timeoutFor(size int64) time.Duration {
	const longest = 30 * 24 * 60 * 60
	return scanTimeout + time.Duration(min(size/slowestRate, longest))*time.Second
}

func some(paths []string) string { return text.Line(text.Some(paths, 3)) }

package move

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"strconv"
	"strings"
	"time"
)

// mostFiles bounds the listings, which are in memory.
const mostFiles = 5_000_000

// entry is a file, a directory or a link. It holds hashes, to stay small.
type entry struct {
	// shape is what a copy must share with its original: the type, size, time, mode, owner and links.
	shape uint64
	// version changes with every write to the contents or to any attribute.
	version uint64
	inode   uint64
	// size counts holes, and stored does not.
	size, stored int64
	regular      bool
	// recent means that a write may be under way, or may follow without changing the version.
	recent bool
}

// listing has the entries by their paths, which are "." or start with "./".
type listing map[string]entry

var seed = maphash.MakeSeed()

func hash(parts ...string) uint64 { return maphash.String(seed, strings.Join(parts, "\x00")) }

// list calls list or list_copy. Files that changed within settle, by the host's own clock, are recent.
func (d directory) list(ctx context.Context, function string, settle time.Duration) (listing, error) {
	found := listing{}
	var settled float64
	parser := &fields{count: 1}
	addEntry := func(f []string) error {
		e, err := parseEntry(f, settled)
		found[f[3]] = e
		if len(found) > mostFiles {
			return fmt.Errorf("it has more than %d files", mostFiles)
		}
		return err
	}
	parser.use = func(f []string) error {
		now, err := strconv.ParseFloat(f[0], 64)
		settled, parser.count, parser.use = now-settle.Seconds(), 4, addEntry
		return err
	}
	if err := d.run(ctx, scanTimeout, function, nil, parser); err != nil {
		return nil, err
	}
	if _, hasRoot := found["."]; !hasRoot {
		return nil, fmt.Errorf("on %s: the listing of %s is empty", d.node, d.path)
	}
	found.addHardLinks()
	return found, nil
}

func parseEntry(f []string, settled float64) (entry, error) {
	stat, permissions, target := strings.Fields(f[0]), f[1], f[2]
	if len(stat) != 6 {
		return entry{}, fmt.Errorf("cannot read the entry %q", f[0])
	}
	kind, modified, inode := stat[0], stat[3], stat[5]
	size, sizeErr := strconv.ParseInt(stat[1], 10, 64)
	blocks, blocksErr := strconv.ParseInt(stat[2], 10, 64)
	changed, changedErr := strconv.ParseFloat(stat[4], 64)
	if kind != "f" {
		size = 0
	}
	seconds, _, _ := strings.Cut(modified, ".") // some file systems keep no more
	return entry{
		shape:   hash(kind, strconv.FormatInt(size, 10), seconds, permissions, target),
		version: hash(stat[1], modified, stat[4], inode), inode: hash(inode),
		size: size, stored: min(size, 512*blocks), regular: kind == "f", recent: changed >= settled,
	}, errors.Join(sizeErr, blocksErr, changedErr)
}

// addHardLinks adds all the names of a file to its shape.
func (l listing) addHardLinks() {
	names := make(map[uint64]uint64, len(l))
	for path, e := range l {
		names[e.inode] += hash(path)
	}
	for path, e := range l {
		e.shape += names[e.inode]
		l[path] = e
	}
}

// checksums returns the SHA-256 of each of these regular files, by its path. It calls done after each.
func (d directory) checksums(ctx context.Context, timeout time.Duration, paths []string, done func(string)) (map[string]string, error) {
	sums := make(map[string]string, len(paths))
	return sums, d.run(ctx, timeout, "checksum", listOf(paths), &fields{count: 1, use: func(f []string) error {
		sum, path, _ := strings.Cut(f[0], "  ")
		sums[path] = sum
		done(path)
		return nil
	}})
}

package sshconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
)

// source is a configuration file, with the directory in which its relative Includes are found.
type source struct {
	path, includes string
	required       bool
}

// mostIncludeDepth is ssh's own limit.
const mostIncludeDepth = 16

// block is options that apply together.
type block struct {
	// header is a Host or Match line. Without one, the block applies whenever its parent does.
	header line
	// parent is the block that includes this one, or that this one continues after an Include.
	parent *block
	// names, if there are any, are the only hosts that the block can apply to.
	names []string
	lines []line
}

// file is a configuration with its Includes written out. A host visits only the blocks that can
// apply to it, since a generated file has one for each of thousands of hosts.
type file struct {
	blocks []*block
	// named and general hold indexes into blocks, in order.
	named   map[string][]int
	general []int
}

func (f *file) candidates(name string) []int {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(f.named[name], f.general))))
}

// loader asks the system about each file once, but draws for it each time that it is included.
type loader struct {
	Env
	includes string
	file     file
	parsed   map[string][]line
	globbed  map[string][]string
}

// read parses files itself because ssh_config libraries refuse "Match final", which Red Hat's
// system-wide file has.
func (e Env) read(src source) (*file, error) {
	return once(&e.Cache.files, src, func() (*file, error) {
		l := loader{Env: e, includes: src.includes, file: file{named: map[string][]int{}},
			parsed: map[string][]line{}, globbed: map[string][]string{}}
		lines, err := l.lines(src.path, src.required)
		if err == nil {
			err = l.add(lines, nil, 0)
		}
		return &l.file, err
	})
}

func (l *loader) lines(path string, required bool) (lines []line, _ error) {
	if lines, ok := l.parsed[path]; ok {
		return lines, nil
	}
	// A host's settings may be needed long after the load, so there is no context. The budget bounds the wait.
	content, err := l.Budget.ReadFile(context.Background(), path)
	if err != nil && (required || !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission)) {
		return nil, fmt.Errorf("ssh configuration: %w", err)
	}
	text, err := data.Clean(path, content)
	if err != nil {
		return nil, err
	}
	number := 0
	for s := range strings.Lines(text) {
		number++
		if s = strings.TrimSpace(s); s == "" || s[0] == '#' {
			continue
		}
		where := fmt.Sprintf("%s:%d", path, number)
		if err := l.Budget.Produce(len(where) + len(s) + input.ItemSize*(2+strings.Count(s, " ")+strings.Count(s, "\t"))); err != nil {
			return nil, fmt.Errorf("%s: %w", where, err)
		}
		parsed, err := parseLine(s, where)
		if err != nil {
			return nil, err
		}
		if parsed.key != "" {
			lines = append(lines, parsed)
		}
	}
	l.parsed[path] = lines
	return lines, nil
}

// add appends the blocks of one file, which parent includes.
func (l *loader) add(lines []line, parent *block, depth int) error {
	var open *block
	owner := parent
	for _, next := range lines {
		size := input.ItemSize * (1 + len(next.args))
		switch next.key {
		case "host", "match":
			open = l.begin(next, parent)
			owner = open
		case "include":
			if err := l.include(next, owner, depth); err != nil {
				return err
			}
			open = nil
		default:
			if open == nil {
				open = l.begin(line{}, owner)
			}
			open.lines = append(open.lines, next)
		}
		if open != nil && len(open.lines) <= 1 {
			size += input.ItemSize * (2 + len(open.names))
		}
		if err := l.Budget.Produce(size); err != nil {
			return fmt.Errorf("%s: %w", next.where, err)
		}
	}
	return nil
}

func (l *loader) begin(header line, parent *block) *block {
	b, f := &block{header: header, parent: parent}, &l.file
	if header.key == "host" && !slices.ContainsFunc(header.args, hasWildcard) {
		b.names = header.args
	} else if parent != nil {
		b.names = parent.names
	}
	for _, name := range b.names {
		f.named[name] = append(f.named[name], len(f.blocks))
	}
	if b.names == nil {
		f.general = append(f.general, len(f.blocks))
	}
	f.blocks = append(f.blocks, b)
	return b
}

func (l *loader) include(from line, parent *block, depth int) error {
	if depth >= mostIncludeDepth {
		return fmt.Errorf("%s: Include forms a loop, or is nested deeper than the limit of %d levels", from.where, mostIncludeDepth)
	}
	for _, pattern := range from.args {
		paths, err := l.glob(pattern)
		if err := cmp.Or(err, l.Budget.Draw(input.Amount{Files: len(paths)})); err != nil {
			return fmt.Errorf("%s: include: %w", from.where, err)
		}
		for _, path := range paths {
			lines, err := l.lines(path, false)
			if err == nil {
				err = l.add(lines, parent, depth+1)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *loader) glob(pattern string) ([]string, error) {
	if paths, ok := l.globbed[pattern]; ok {
		return paths, nil
	}
	full := input.ExpandHome(pattern)
	if !filepath.IsAbs(full) {
		full = filepath.Join(l.includes, full)
	}
	// Wildcards are expanded one level at a time, because links can multiply the paths at each.
	root := filepath.VolumeName(full) + string(filepath.Separator)
	paths := []string{root}
	for part := range strings.SplitSeq(filepath.Clean(full)[len(root):], string(filepath.Separator)) {
		var below []string
		for _, dir := range paths {
			found := []string{filepath.Join(dir, part)}
			var err error
			if strings.ContainsAny(part, "*?[") {
				found, err = filepath.Glob(found[0])
				// As in ssh, a wildcard does not match a leading dot.
				found = slices.DeleteFunc(found, func(path string) bool { return part[0] != '.' && filepath.Base(path)[0] == '.' })
			}
			if err := cmp.Or(err, l.Budget.Draw(input.Amount{Files: len(found), Produced: len(found) * len(dir)})); err != nil {
				return nil, err
			}
			below = append(below, found...)
		}
		paths = below
	}
	l.globbed[pattern] = slices.DeleteFunc(paths, func(path string) bool {
		info, err := os.Stat(path)
		return err != nil || info.IsDir()
	})
	return l.globbed[pattern], nil
}

package ansible

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// lister walks directories, following links. It asks the system about each directory once, but draws
// for every entry each time that it is reached, so links that multiply use up the budget at once.
type lister struct {
	budget *input.Budget
	skip   func(name string, isDir bool) bool
	// entries are by a directory's path without links.
	entries map[string][]dirEntry
	inside  map[string]bool
	files   []string
}

type dirEntry struct {
	name string
	// dir is empty for a file, and else the path without links.
	dir string
}

// listFiles returns the regular files below dir in byte order. It skips dot files.
func listFiles(b *input.Budget, dir string, skip func(name string, isDir bool) bool) ([]string, error) {
	l := lister{budget: b, skip: skip, entries: map[string][]dirEntry{}, inside: map[string]bool{}}
	resolved, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, data.FileError(dir, err)
	}
	if err = l.walk(dir, resolved); errors.Is(err, input.ErrBudget) {
		err = data.FileError(dir, err)
	}
	return l.files, err
}

func (l *lister) walk(dir, resolved string) (err error) {
	if l.inside[resolved] {
		return data.Pos{File: dir}.Errorf("the link points to a directory that contains it; remove the link")
	}
	l.inside[resolved] = true
	defer delete(l.inside, resolved)
	entries, known := l.entries[resolved]
	if !known {
		if entries, err = l.read(dir, resolved); err != nil {
			return err
		}
		l.entries[resolved] = entries
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.name)
		if err := l.budget.Draw(input.Amount{Files: 1, Produced: len(path)}); err != nil {
			return err
		}
		if entry.dir == "" {
			l.files = append(l.files, path)
		} else if err := l.walk(path, entry.dir); err != nil {
			return err
		}
	}
	return nil
}

func (l *lister) read(dir, resolved string) (entries []dirEntry, _ error) {
	all, err := os.ReadDir(resolved)
	if err != nil {
		return nil, data.FileError(dir, err)
	}
	for _, entry := range all {
		name, path := entry.Name(), filepath.Join(resolved, entry.Name())
		info, err := os.Stat(path)
		if err == nil && entry.Type()&fs.ModeSymlink != 0 && info.IsDir() {
			path, err = filepath.EvalSymlinks(path)
		}
		switch {
		case name[0] == '.' || l.skip(name, err == nil && info.IsDir()):
		case err != nil:
			return nil, data.FileError(filepath.Join(dir, name), err)
		case info.IsDir():
			entries = append(entries, dirEntry{name, path})
		case info.Mode().IsRegular():
			entries = append(entries, dirEntry{name: name})
		}
	}
	return entries, nil
}

// inventoryFiles lists a directory that was given as an inventory.
func (inv *Inventory) inventoryFiles(dir string, s Settings) ([]string, error) {
	// Ansible up to 2.18 skips .ini files unless told otherwise, and so does Kubespray's ansible.cfg.
	skipINI := len(s.IgnoreExtensions) == 0 || slices.Contains(s.IgnoreExtensions, ".ini")
	s.IgnoreExtensions = slices.DeleteFunc(slices.Clone(s.IgnoreExtensions), func(e string) bool { return e == ".ini" })
	files, err := listFiles(inv.budget, dir, s.ignores)
	if err != nil {
		return nil, err
	}
	var ini, others []string
	for _, file := range files {
		if strings.HasSuffix(file, ".ini") {
			ini = append(ini, file)
		} else {
			others = append(others, file)
		}
	}
	switch {
	case len(files) == 0:
		return nil, data.Pos{File: dir}.Errorf("the directory contains no inventory; name the file with -i")
	case !skipINI || len(ini) == 0 || len(others) == 0: // Kubespray's sample directory holds only an .ini file.
		return files, nil
	}
	inv.warnings = append(inv.warnings, fmt.Sprintf("skipped %s, "+
		"because an .ini file is not read from a directory that contains another inventory; to read "+
		"it, name it with -i", text.Some(ini, 3)))
	return others, nil
}

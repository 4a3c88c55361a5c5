package ansible

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
)

// varsDir is the content of one directory's group_vars and host_vars: the files for each name, in order.
type varsDir struct {
	groups, hosts map[string][]*data.Map
}

var (
	varsExtensions = []string{"", ".yml", ".yaml", ".json"}
	sopsExtensions = []string{".sops.yaml", ".sops.yml", ".sops.json"}
)

func (inv *Inventory) readVarsDirs(ctx context.Context, dirs []string, sops bool) ([]*varsDir, error) {
	kinds := [][]string{varsExtensions}
	if sops {
		kinds = append(kinds, sopsExtensions)
	}
	var hosts, groups []string
	var populated []*group
	for _, h := range inv.hostOrder {
		hosts = append(hosts, h.name)
	}
	for _, g := range inv.groupOrder {
		if len(g.hosts) > 0 {
			populated = append(populated, g)
		}
	}
	for _, g := range reach(populated, func(g *group) []*group { return g.parents }) {
		groups = append(groups, g.name)
	}
	var read []*varsDir
	for _, dir := range dirs {
		groupVars, err := inv.readNamedVars(ctx, filepath.Join(dir, "group_vars"), groups, kinds)
		if err != nil {
			return nil, err
		}
		hostVars, err := inv.readNamedVars(ctx, filepath.Join(dir, "host_vars"), hosts, kinds)
		if err != nil {
			return nil, err
		}
		read = append(read, &varsDir{groupVars, hostVars})
	}
	return read, nil
}

// readNamedVars matches names against the directory's entries, so a name is never used as a path.
// Of each kind of file, it reads the first extension that is there.
func (inv *Inventory) readNamedVars(ctx context.Context, dir string, names []string, kinds [][]string) (map[string][]*data.Map, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !os.IsNotExist(err) {
		return nil, data.FileError(dir, err)
	}
	if err := inv.budget.Draw(input.Amount{Files: len(entries)}); err != nil {
		return nil, data.FileError(dir, err)
	}
	present := map[string]bool{}
	for _, entry := range entries {
		present[entry.Name()] = true
	}
	vars := map[string][]*data.Map{}
	for _, name := range names {
		for _, extensions := range kinds {
			i := slices.IndexFunc(extensions, func(extension string) bool { return present[name+extension] })
			if i < 0 {
				continue
			}
			files, err := inv.readVarsTree(ctx, filepath.Join(dir, name+extensions[i]))
			if err != nil {
				return nil, err
			}
			vars[name] = append(vars[name], files...)
		}
	}
	return vars, nil
}

func (inv *Inventory) readVarsTree(ctx context.Context, path string) (vars []*data.Map, err error) {
	files := []string{path}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		files, err = listFiles(inv.budget, path, func(name string, isDir bool) bool {
			extension := filepath.Ext(name)
			return strings.HasSuffix(name, "~") || isDir && extension != "" || !slices.Contains(varsExtensions, extension)
		})
		if err != nil {
			return nil, err
		}
	}
	vars = make([]*data.Map, len(files))
	for i, file := range files {
		if vars[i], err = inv.readVarsFile(ctx, file); err != nil {
			return nil, err
		}
	}
	return vars, nil
}

func (inv *Inventory) readVarsFile(ctx context.Context, path string) (*data.Map, error) {
	text, err := inv.readDecrypted(ctx, path)
	if err != nil {
		return nil, err
	}
	return inv.parseMap(path, text, "the file's content", "variables")
}

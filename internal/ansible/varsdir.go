package ansible

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
)

// varsDir is the content of one directory's group_vars and host_vars: the files for each name, in order.
type varsDir struct {
	groups, hosts map[string][]*data.Map
}

var varsExtensions = []string{"", ".yml", ".yaml", ".json"}

func (inv *Inventory) readVarsDirs(ctx context.Context, dirs []string) ([]*varsDir, error) {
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
		groupVars, err := inv.readNamedVars(ctx, filepath.Join(dir, "group_vars"), groups)
		if err != nil {
			return nil, err
		}
		hostVars, err := inv.readNamedVars(ctx, filepath.Join(dir, "host_vars"), hosts)
		if err != nil {
			return nil, err
		}
		read = append(read, &varsDir{groupVars, hostVars})
	}
	return read, nil
}

// readNamedVars matches names against the directory's entries, so a name is never used as a path.
func (inv *Inventory) readNamedVars(ctx context.Context, dir string, names []string) (map[string][]*data.Map, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !os.IsNotExist(err) {
		return nil, data.FileError(dir, err)
	}
	present := map[string]bool{}
	for _, entry := range entries {
		present[entry.Name()] = true
	}
	vars := map[string][]*data.Map{}
	for _, name := range names {
		i := slices.IndexFunc(varsExtensions, func(extension string) bool { return present[name+extension] })
		if i < 0 {
			continue
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if vars[name], err = inv.readVarsTree(filepath.Join(dir, name+varsExtensions[i])); err != nil {
			return nil, err
		}
	}
	return vars, nil
}

func (inv *Inventory) readVarsTree(path string) (vars []*data.Map, err error) {
	files := []string{path}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		files, err = listFiles(path, func(name string, isDir bool) bool {
			extension := filepath.Ext(name)
			return strings.HasSuffix(name, "~") || isDir && extension != "" || !slices.Contains(varsExtensions, extension)
		}, 0)
		if err != nil {
			return nil, err
		}
	}
	vars = make([]*data.Map, len(files))
	for i, file := range files {
		if vars[i], err = inv.readVarsFile(file); err != nil {
			return nil, err
		}
	}
	return vars, nil
}

func (inv *Inventory) readVarsFile(path string) (*data.Map, error) {
	raw, err := data.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, err := inv.secrets.open(path, raw)
	if err != nil {
		return nil, err
	}
	return parseMap(path, text, "the file's content", "variables")
}

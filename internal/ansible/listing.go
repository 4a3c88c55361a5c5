package ansible

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// isListing tells the output of --list, whose hosts and children are lists, from the YAML layout.
func isListing(doc *data.Map) bool {
	for _, e := range doc.All() {
		body, _ := e.Value.(*data.Map)
		hosts, _ := body.Get("hosts")
		children, _ := body.Get("children")
		for _, v := range []any{e.Value, hosts.Value, children.Value} {
			if list, _ := v.([]any); len(list) > 0 {
				return true
			}
		}
	}
	return false
}

// readListing reads the output of --list, and returns the hosts in it whose variables it leaves to --host.
func (inv *Inventory) readListing(doc *data.Map) (incomplete []string, _ error) {
	var listed []string
	for name, e := range doc.All() {
		if name == "_meta" {
			continue
		}
		hosts, err := inv.readListedGroup(name, e)
		if err != nil {
			return nil, err
		}
		listed = append(listed, hosts...)
	}
	listed = Unique(listed)
	meta, _ := doc.Get("_meta")
	body, _ := meta.Value.(*data.Map)
	e, complete := body.Get("hostvars")
	if !complete {
		return listed, nil
	}
	hostVars, err := asMap(e, "_meta.hostvars", "hosts")
	for _, name := range listed {
		e, _ := hostVars.Get(name)
		vars, misfit := asMap(e, "the host "+name, "variables")
		inv.hosts[name].vars.Update(vars)
		err = cmp.Or(err, misfit)
	}
	return nil, err
}

func (inv *Inventory) readListedGroup(name string, e data.Entry) (hosts []string, err error) {
	g := inv.group(name, e.Pos)
	body, ok := e.Value.(*data.Map)
	if !ok {
		body = &data.Map{}
		body.Set("hosts", e)
	}
	for key, e := range body.All() {
		if key == "vars" {
			if err := readGroupVars(g, e); err != nil {
				return nil, err
			}
			continue
		}
		items, ok := e.Value.([]any)
		if !ok && e.Value != nil || key != "hosts" && key != "children" {
			return nil, e.Pos.Errorf("the group %s may contain a list of hosts, a list of children and a map of vars; correct %q",
				g.name, key)
		}
		for _, item := range items {
			if verbatim, ok := item.(data.Verbatim); ok {
				item = string(verbatim)
			}
			name, ok := item.(string)
			if !ok {
				return nil, e.Pos.Errorf("%s of %s must be names, and one is %s", key, g.name, data.Kind(item))
			}
			if key == "hosts" {
				hosts, err = append(hosts, name), inv.addHost(g, name, nil, e.Pos)
			} else {
				err = inv.addChild(g, name, e.Pos)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return hosts, nil
}

func (inv *Inventory) readScript(ctx context.Context, path string) error {
	ask := func(args ...string) (*data.Map, error) {
		out, err := runScript(ctx, inv.budget, path, args...)
		if err != nil {
			return nil, err
		}
		text, err := data.Clean(path, out)
		if err != nil {
			return nil, err
		}
		if !data.IsJSON(text) {
			return nil, data.Pos{File: path}.Errorf("the script's output for %s is not one JSON object; run it by hand to see why", args[0])
		}
		return inv.parseMap(path, text, "the script's output", "groups or variables")
	}
	doc, err := ask("--list")
	if err != nil {
		return err
	}
	incomplete, err := inv.readListing(doc)
	for _, name := range incomplete {
		vars, err := ask("--host", name)
		if err != nil {
			return err
		}
		inv.hosts[name].vars.Update(vars)
	}
	return err
}

// errNotProgram is the result of running a file that is not executable, or is only marked so, as
// every file is on a Windows or FAT disk.
var errNotProgram = errors.New("not a program")

func runScript(ctx context.Context, b *input.Budget, path string, args ...string) ([]byte, error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
		return nil, errNotProgram
	}
	program, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	ctx, done := b.Open(ctx, path)
	defer done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stdout, stderr := &capped{room: b.Left().Read + 1, full: cancel}, &capped{room: 2000, full: func() {}}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = stdout, stderr, time.Second
	if err := cmd.Start(); err != nil && ctx.Err() == nil {
		return nil, errNotProgram
	}
	err = cmd.Wait()
	switch refused := b.Draw(input.Amount{Read: stdout.buffer.Len()}); {
	case refused != nil:
		return nil, data.FileError(path, refused)
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return stdout.buffer.Bytes(), nil
	case ctx.Err() != nil:
		return nil, data.FileError(path, context.Cause(ctx))
	}
	return nil, data.Pos{File: path}.Errorf("the script failed (%w): %s", err, text.Line(stderr.buffer.String()))
}

// capped keeps the start of what is written to it.
type capped struct {
	buffer bytes.Buffer
	room   int
	full   func()
}

func (c *capped) Write(p []byte) (int, error) {
	n, _ := c.buffer.Write(p[:min(len(p), c.room)])
	if c.room -= n; c.room == 0 {
		c.full()
	}
	return len(p), nil
}

package ansible

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
)

// Options say what to load.
type Options struct {
	Settings
	// PlaybookDir, if set, may hold group_vars and host_vars that beat the inventory's.
	PlaybookDir string
	// ExtraVars are the arguments of -e.
	ExtraVars []string
	// Implied groups are filled in order, before group_vars are read, as group_by would fill them.
	Implied []Implied
	// AskVaultPassword is called at most once, when no password file opens a vault.
	AskVaultPassword func() (string, error)
}

// Implied is a group that takes in the hosts of others.
type Implied struct {
	Group string
	From  []string
}

// Load reads the inventories and every file of variables that applies to a host. It evaluates no template.
func Load(ctx context.Context, o Options) (*Inventory, error) {
	inv := newInventory()
	inv.defaults, inv.mergeMaps, inv.playbookDir = o.Defaults, o.MergeMaps, o.PlaybookDir
	inv.secrets.ask = o.AskVaultPassword
	for _, path := range o.VaultPasswordFiles {
		password, err := ReadPassword(ctx, path)
		if err != nil {
			return nil, err
		}
		inv.secrets.passwords = append(inv.secrets.passwords, password)
	}
	for _, arg := range o.ExtraVars {
		if err := inv.readExtraVars(arg); err != nil {
			return nil, err
		}
	}
	var dirs []string
	for _, source := range o.Inventories {
		dir, err := inv.readSource(ctx, data.ExpandHome(source), o.Settings)
		if err != nil {
			return nil, err
		}
		if dir != "" {
			dirs = append(slices.DeleteFunc(dirs, func(d string) bool { return d == dir }), dir)
		}
	}
	if err := inv.imply(o.Implied); err != nil {
		return nil, err
	}
	if o.PlaybookDir != "" {
		dirs = append(dirs, o.PlaybookDir)
	}
	var err error
	if inv.varsDirs, err = inv.readVarsDirs(ctx, dirs); err != nil {
		return nil, err
	}
	return inv, nil
}

func (inv *Inventory) imply(implied []Implied) error {
	if err := inv.reconcile(); err != nil {
		return err
	}
	for _, i := range implied {
		for _, name := range inv.Members(i.From...) {
			inv.ownGroup(i.Group, data.Pos{}).add(inv.hosts[name])
		}
	}
	return inv.reconcile()
}

// readSource reads one -i, and returns the directory in which its group_vars would be.
func (inv *Inventory) readSource(ctx context.Context, source string, s Settings) (dir string, err error) {
	info, err := os.Stat(source)
	switch {
	case strings.TrimSpace(source) == "":
		return "", errors.New("-i: the inventory's path is blank")
	case err != nil && strings.Contains(source, ","):
		for _, name := range splitList(source) {
			err := inv.addHosts(inv.groups["ungrouped"], name, nil, data.Pos{File: "-i"})
			if err != nil {
				return "", err
			}
		}
		return "", nil
	case err != nil:
		return "", data.FileError(source, err)
	case !info.IsDir():
		return filepath.Dir(source), inv.readFile(ctx, source)
	}
	files, err := listFiles(source, s.ignores, 0)
	if len(files) == 0 && err == nil {
		// Kubespray's ansible.cfg skips .ini, which is all that its sample directory holds.
		s.IgnoreExtensions = slices.DeleteFunc(slices.Clone(s.IgnoreExtensions), func(e string) bool { return e == ".ini" })
		files, err = listFiles(source, s.ignores, 0)
	}
	if len(files) == 0 && err == nil {
		err = data.Pos{File: source}.Errorf("the directory holds no inventory; name the file with -i")
	}
	for _, file := range files {
		if err := inv.readFile(ctx, file); err != nil {
			return "", err
		}
	}
	return filepath.Clean(source), err
}

// listFiles returns the regular files below dir in byte order, following links. It skips dot files.
func listFiles(dir string, skip func(name string, isDir bool) bool, depth int) ([]string, error) {
	if depth > MaxGroupDepth {
		return nil, data.Pos{File: dir}.Errorf("directories are nested deeper than the limit of %d levels", MaxGroupDepth)
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, data.FileError(dir, err)
	}
	var files []string
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		info, err := os.Stat(path)
		switch {
		case entry.Name()[0] == '.' || skip(entry.Name(), err == nil && info.IsDir()):
		case err != nil:
			return nil, data.FileError(path, err)
		case info.IsDir():
			below, err := listFiles(path, skip, depth+1)
			if err != nil {
				return nil, err
			}
			files = append(files, below...)
		case info.Mode().IsRegular():
			files = append(files, path)
		}
	}
	return files, nil
}

func isExecutable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&fs.ModePerm&0o111 != 0
}

func (inv *Inventory) readFile(ctx context.Context, path string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if isExecutable(path) {
		if err := inv.readScript(ctx, path); !errors.Is(err, errNotProgram) {
			return err
		}
	}
	raw, err := data.ReadFile(path)
	if err != nil {
		return err
	}
	if bytes.HasPrefix(raw, []byte("#!/")) {
		return data.Pos{File: path}.Errorf("the script cannot be run; check that it is executable, " +
			"that the program on its first line exists, and that its lines do not end in CRLF")
	}
	text, err := inv.secrets.open(path, raw)
	if err != nil {
		return err
	}
	return inv.readText(path, text)
}

// yamlStart matches the first line of YAML or JSON, and no valid first line of INI. A Markdown fence
// and a JavaScript comment are among them, because the YAML reader's errors name those.
var yamlStart = regexp.MustCompile(`^(\{|---|%YAML|- |\x60\x60\x60|/[/*]|[^\s=]+\s*:([\s\x{a0}]|$))`)

// readText goes by the content, not by the file's name.
func (inv *Inventory) readText(file, text string) error {
	first := ""
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			first = line
			break
		}
	}
	if !yamlStart.MatchString(first) {
		return inv.readINI(file, text)
	}
	doc, err := parseMap(file, text, "the inventory", "groups")
	if err != nil {
		return err
	}
	if _, meta := doc.Get("_meta"); meta || isListing(doc) && data.IsJSON(text) {
		_, err := inv.readListing(doc)
		return err
	}
	return inv.readYAML(doc)
}

func parseMap(file, text, what, content string) (*data.Map, error) {
	value, err := data.Parse(file, text)
	if err != nil {
		return nil, err
	}
	return asMap(data.Entry{Value: value, Pos: data.Pos{File: file, Line: 1}}, what, content)
}

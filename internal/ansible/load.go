package ansible

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
)

// Options say what to load.
type Options struct {
	Settings
	// PlaybookDir, if set, may contain group_vars and host_vars that override the
	// inventory's.
	PlaybookDir string
	// ExtraVars are the arguments of -e.
	ExtraVars []string
	// Implied groups are filled in order, before group_vars are read, as group_by would fill them.
	Implied []Implied
	// VaultPasswords are those that are known already. They stand in for the vault IDs whose source is a prompt.
	VaultPasswords []string
}

// Implied is a group that includes the hosts of others.
type Implied struct {
	Group string
	From  []string
}

// Load reads the inventories and every file of variables that applies to a host. It evaluates no template.
// The load, and every later evaluation, draws on b.
func Load(ctx context.Context, b *input.Budget, o Options) (*Inventory, error) {
	inv := newInventory(b)
	inv.warnings, inv.vaultPasswords = slices.Clone(o.Warnings), slices.Clone(o.VaultPasswords)
	inv.defaults, inv.mergeMaps, inv.playbookDir = o.Defaults, o.MergeMaps, o.PlaybookDir
	if err := inv.readVaultPasswords(ctx, o.Settings); err != nil {
		return nil, err
	}
	for _, arg := range o.ExtraVars {
		if err := inv.readExtraVars(ctx, arg); err != nil {
			return nil, err
		}
	}
	var dirs []string
	for _, source := range o.Inventories {
		dir, err := inv.readSource(ctx, input.ExpandHome(source), o.Settings)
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
	if inv.varsDirs, err = inv.readVarsDirs(ctx, dirs, o.SOPS); err != nil {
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
			inv.group(i.Group, data.Pos{}).add(inv.hosts[name])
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
	files, err := inv.inventoryFiles(source, s)
	for _, file := range files {
		if err := inv.readFile(ctx, file); err != nil {
			return "", err
		}
	}
	return filepath.Clean(source), err
}

func (inv *Inventory) readFile(ctx context.Context, path string) error {
	if err := inv.readScript(ctx, path); !errors.Is(err, errNotProgram) {
		return err
	}
	text, err := inv.readDecrypted(ctx, path)
	if err != nil {
		return err
	}
	if strings.HasPrefix(text, "#!/") {
		return data.Pos{File: path}.Errorf("the script cannot be run; check that it is executable, " +
			"that the program on its first line exists, and that its lines do not end in CRLF")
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
	doc, err := inv.parseMap(file, text, "the inventory", "groups")
	if err != nil {
		return err
	}
	if _, meta := doc.Get("_meta"); meta || isListing(doc) && data.IsJSON(text) {
		_, err := inv.readListing(doc)
		return err
	}
	return inv.readYAML(doc)
}

func (inv *Inventory) parseMap(file, text, what, content string) (*data.Map, error) {
	value, err := data.Parse(inv.budget, file, text)
	if err != nil {
		return nil, err
	}
	return asMap(data.Entry{Value: value, Pos: data.Pos{File: file, Line: 1}}, what, content)
}

package ansible

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
)

// Settings are what ansible.cfg and the ANSIBLE_ variables say. The zero value is Ansible's defaults.
type Settings struct {
	Inventories        []string
	VaultPasswordFiles []string
	// IgnoreExtensions and IgnorePatterns name files to skip in an inventory directory.
	IgnoreExtensions []string
	IgnorePatterns   []*regexp.Regexp
	// MergeMaps is hash_behaviour=merge.
	MergeMaps bool
	// Defaults are the weakest variables. Connection settings are here, under their variables' names.
	Defaults *data.Map
}

var (
	neverInventory           = []string{"group_vars", "host_vars", "vars_plugins", "credentials", "artifacts", "patches"}
	neverInventoryExtensions = []string{
		"~", ".orig", ".bak", ".swp", ".retry", ".cfg", ".pyc", ".pyo", ".rpm", ".md", ".txt", ".rst",
		".creds", ".gpg", ".tf", ".tfvars", ".tfstate", ".backup",
	}
)

func (s Settings) ignores(name string, _ bool) bool {
	hasSuffix := func(suffix string) bool { return strings.HasSuffix(name, suffix) }
	return slices.Contains(neverInventory, name) ||
		slices.ContainsFunc(neverInventoryExtensions, hasSuffix) || slices.ContainsFunc(s.IgnoreExtensions, hasSuffix) ||
		slices.ContainsFunc(s.IgnorePatterns, func(re *regexp.Regexp) bool { return re.MatchString(name) })
}

// connectionSettings lists each variable's places from the weakest: section.key, then the environment.
var connectionSettings = [][]string{
	{"ansible_user", "defaults.remote_user", "ANSIBLE_REMOTE_USER"},
	{"ansible_port", "defaults.remote_port", "ANSIBLE_REMOTE_PORT"},
	{"ansible_private_key_file", "defaults.private_key_file", "ANSIBLE_PRIVATE_KEY_FILE"},
	{"ansible_host_key_checking", "defaults.host_key_checking", "ssh_connection.host_key_checking",
		"ANSIBLE_HOST_KEY_CHECKING", "ANSIBLE_SSH_HOST_KEY_CHECKING"},
	{"ansible_ssh_args", "ssh_connection.ssh_args", "ANSIBLE_SSH_ARGS"},
	{"ansible_ssh_common_args", "ssh_connection.ssh_common_args", "ANSIBLE_SSH_COMMON_ARGS"},
	{"ansible_ssh_extra_args", "ssh_connection.ssh_extra_args", "ANSIBLE_SSH_EXTRA_ARGS"},
	{"ansible_become", "privilege_escalation.become", "ANSIBLE_BECOME"},
	{"ansible_become_user", "privilege_escalation.become_user", "ANSIBLE_BECOME_USER"},
	{"ansible_become_method", "privilege_escalation.become_method", "ANSIBLE_BECOME_METHOD"},
}

// ReadSettings reads the environment, and the first ansible.cfg where Ansible would look.
func ReadSettings() (Settings, error) {
	file := findConfig()
	if file == "" {
		return parseSettings("", "")
	}
	raw, err := data.ReadFile(file)
	if err != nil {
		return Settings{}, err
	}
	text, err := data.Clean(file, raw)
	if err != nil {
		return Settings{}, err
	}
	return parseSettings(file, text)
}

func findConfig() string {
	var places []string
	if named := data.ExpandHome(os.Getenv("ANSIBLE_CONFIG")); named != "" {
		places = append(places, filepath.Join(named, "ansible.cfg"), named)
	}
	// In a directory that anyone can write to, anyone could have planted a ProxyCommand.
	if info, err := os.Stat("."); err == nil && (info.Mode()&0o002 == 0 || runtime.GOOS == "windows") {
		places = append(places, "ansible.cfg")
	}
	for _, place := range append(places, data.ExpandHome("~/.ansible.cfg"), "/etc/ansible/ansible.cfg") {
		if info, err := os.Stat(place); err == nil && !info.IsDir() {
			return place
		}
	}
	return ""
}

func parseSettings(file, text string) (Settings, error) {
	c, err := parseConfig(file, text)
	if err != nil {
		return Settings{}, err
	}
	s := Settings{
		Defaults:         &data.Map{},
		IgnoreExtensions: splitList(c.get("defaults.inventory_ignore_extensions", "inventory.ignore_extensions", "ANSIBLE_INVENTORY_IGNORE").text),
		MergeMaps:        c.get("defaults.hash_behaviour", "ANSIBLE_HASH_BEHAVIOUR").text == "merge",
	}
	for _, names := range connectionSettings {
		if v := c.get(names[1:]...); v.text != "" {
			if names[0] == "ansible_private_key_file" {
				v.text = v.path(v.text)
			}
			s.Defaults.Set(names[0], data.Entry{Value: data.Verbatim(v.text), Pos: v.at})
		}
	}
	inventories := c.get("defaults.inventory", "ANSIBLE_INVENTORY")
	for _, path := range splitList(inventories.text) {
		s.Inventories = append(s.Inventories, inventories.path(path))
	}
	if v := c.get("defaults.vault_password_file", "ANSIBLE_VAULT_PASSWORD_FILE"); v.text != "" {
		s.VaultPasswordFiles = []string{v.path(v.text)}
	}
	for _, identity := range splitList(c.get("defaults.vault_identity_list", "ANSIBLE_VAULT_IDENTITY_LIST").text) {
		if _, path, labelled := strings.Cut(identity, "@"); labelled {
			identity = path
		}
		if identity != "prompt" {
			s.VaultPasswordFiles = append(s.VaultPasswordFiles, identity)
		}
	}
	patterns := c.get("defaults.inventory_ignore_patterns", "inventory.ignore_patterns", "ANSIBLE_INVENTORY_IGNORE_REGEX")
	for _, pattern := range splitList(patterns.text) {
		re, err := regexp.Compile(pattern)
		if err != nil {
			return Settings{}, patterns.at.Errorf("ignore_patterns: %w", err)
		}
		s.IgnorePatterns = append(s.IgnorePatterns, re)
	}
	return s, nil
}

// config is ansible.cfg by section.key.
type config map[string]setting

type setting struct {
	text string
	at   data.Pos
}

var inlineComment = regexp.MustCompile(`\s;.*`)

func parseConfig(file, text string) (config, error) {
	c, at := config{}, data.Pos{File: file}
	section, key, keyIndent := "", "", 0
	for raw := range strings.Lines(text) {
		at.Line++
		line := strings.TrimSpace(inlineComment.ReplaceAllString(raw, ""))
		indent := len(raw) - len(strings.TrimLeft(raw, " \t"))
		separator := strings.IndexAny(line, "=:")
		switch {
		case line == "" || line[0] == '#' || line[0] == ';':
		case key != "" && indent > keyIndent:
			if len(c[key].text) > 1<<16 {
				return nil, at.Errorf("a setting is longer than the limit of 64 KiB")
			}
			c[key] = setting{strings.TrimSpace(c[key].text + "\n" + line), c[key].at}
		case line[0] == '[' && strings.Contains(line, "]"):
			section, key = line[1:strings.Index(line, "]")], ""
		case section == "" || separator < 1:
			return nil, at.Errorf("a line must be [section], or name = value below a section")
		default:
			key, keyIndent = section+"."+strings.ToLower(strings.TrimSpace(line[:separator])), indent
			c[key] = setting{strings.TrimSpace(line[separator+1:]), at}
		}
	}
	return c, nil
}

// get returns the last of the places that is set.
func (c config) get(places ...string) (s setting) {
	for _, place := range places {
		if strings.Contains(place, ".") {
			s = cmp.Or(c[place], s)
		} else if value := os.Getenv(place); value != "" {
			s = setting{value, data.Pos{File: place}}
		}
	}
	if last := len(s.text) - 1; last > 0 && s.text[0] == s.text[last] && strings.ContainsAny(s.text[:1], `"'`) {
		s.text = s.text[1:last]
	}
	return s
}

// path resolves a path in ansible.cfg against that file's directory.
func (s setting) path(path string) string {
	path = data.ExpandHome(os.ExpandEnv(path))
	if s.at.Line == 0 || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(s.at.File), path)
}

func splitList(s string) (items []string) {
	for item := range strings.SplitSeq(s, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

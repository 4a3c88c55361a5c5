package ansible

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
)

// Settings are what ansible.cfg and the ANSIBLE_ variables say. The zero value is Ansible's defaults.
type Settings struct {
	Inventories        []string
	VaultPasswordFiles []string
	// VaultIDs are as [ParseVaultID] reads them.
	VaultIDs []string
	// These five mean what the flags of the same names do.
	AskPass, AskBecomePass, AskVaultPass       bool
	ConnectionPasswordFile, BecomePasswordFile string
	// SOPS means that the vars plugin for SOPS is enabled, which reads files such as all.sops.yaml.
	SOPS bool
	// Warnings name settings that Ansible would act on, and that have no effect here.
	Warnings []string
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
func ReadSettings(ctx context.Context, b *input.Budget) (Settings, error) {
	file := findConfig()
	if file == "" {
		return parseSettings(b, "", "")
	}
	text, err := data.ReadText(ctx, b, file)
	if err != nil {
		return Settings{}, err
	}
	return parseSettings(b, file, text)
}

func findConfig() string {
	var places []string
	if named := input.ExpandHome(os.Getenv("ANSIBLE_CONFIG")); named != "" {
		places = append(places, filepath.Join(named, "ansible.cfg"), named)
	}
	// In a directory that anyone can write to, anyone could have planted a ProxyCommand.
	if info, err := os.Stat("."); err == nil && (info.Mode()&0o002 == 0 || runtime.GOOS == "windows") {
		places = append(places, "ansible.cfg")
	}
	for _, place := range append(places, input.ExpandHome("~/.ansible.cfg"), "/etc/ansible/ansible.cfg") {
		if info, err := os.Stat(place); err == nil && !info.IsDir() {
			return place
		}
	}
	return ""
}

func parseSettings(b *input.Budget, file, text string) (Settings, error) {
	c, err := parseConfig(b, file, text)
	if err != nil {
		return Settings{}, err
	}
	s := Settings{
		Defaults: &data.Map{},
		IgnoreExtensions: splitList(c.get("defaults.inventory_ignore_extensions",
			"inventory.ignore_extensions", "ANSIBLE_INVENTORY_IGNORE").text),
		MergeMaps:              c.get("defaults.hash_behaviour", "ANSIBLE_HASH_BEHAVIOUR").text == "merge",
		VaultIDs:               splitList(c.get("defaults.vault_identity_list", "ANSIBLE_VAULT_IDENTITY_LIST").text),
		SOPS:                   strings.Contains(c.get("defaults.vars_plugins_enabled", "ANSIBLE_VARS_ENABLED").text, "sops"),
		ConnectionPasswordFile: c.get("defaults.connection_password_file", "ANSIBLE_CONNECTION_PASSWORD_FILE").file(),
		BecomePasswordFile:     c.get("defaults.become_password_file", "ANSIBLE_BECOME_PASSWORD_FILE").file(),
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
	for _, tags := range []setting{c.get("tags.run", "ANSIBLE_RUN_TAGS"), c.get("tags.skip", "ANSIBLE_SKIP_TAGS")} {
		if tags.text != "" {
			s.Warnings = append(s.Warnings, fmt.Sprintf("%s: these tags have no effect; to choose steps, give --tags or --skip-tags",
				tags.at))
		}
	}
	err = cmp.Or(
		c.get("defaults.ask_pass", "ANSIBLE_ASK_PASS").toBool(&s.AskPass),
		c.get("privilege_escalation.become_ask_pass", "ANSIBLE_BECOME_ASK_PASS").toBool(&s.AskBecomePass),
		c.get("defaults.ask_vault_pass", "ANSIBLE_ASK_VAULT_PASS").toBool(&s.AskVaultPass))
	if err != nil {
		return Settings{}, err
	}
	patterns := c.get("defaults.inventory_ignore_patterns", "inventory.ignore_patterns", "ANSIBLE_INVENTORY_IGNORE_REGEX")
	for _, pattern := range splitList(patterns.text) {
		re, _, err := data.Regexp(b, pattern)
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

func parseConfig(b *input.Budget, file, text string) (config, error) {
	c, at := config{}, data.Pos{File: file}
	section, key, keyIndent := "", "", 0
	for raw := range strings.Lines(text) {
		at.Line++
		line := strings.TrimSpace(raw)
		if line == "" || line[0] == '#' || line[0] == ';' {
			continue
		}
		// A continuation line copies the value so far, and a new setting copies the section's name.
		if err := cmp.Or(data.DrawLine(b, line), b.Produce(entrySize+len(section)+len(c[key].text))); err != nil {
			return nil, at.Wrap(err)
		}
		line = strings.TrimSpace(inlineComment.ReplaceAllString(line, ""))
		indent := len(raw) - len(strings.TrimLeft(raw, " \t"))
		separator := strings.IndexAny(line, "=:")
		switch {
		case key != "" && indent > keyIndent:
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

func (s setting) toBool(into *bool) error {
	var ok bool
	if *into, ok = data.Bool(s.text); !ok && s.text != "" {
		return s.at.Errorf("the setting must be true or false")
	}
	return nil
}

// file is the path of a setting that names one file, or nothing.
func (s setting) file() string {
	if s.text == "" || s.text == "-" {
		return s.text
	}
	return s.path(s.text)
}

// path resolves a path in ansible.cfg against that file's directory.
func (s setting) path(path string) string {
	path = input.ExpandHome(os.ExpandEnv(path))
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

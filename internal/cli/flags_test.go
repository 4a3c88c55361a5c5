package cli

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/noderemove/kubespray"
)

// playbookFlags are the long flags that ansible-playbook 2.17 lists.
var playbookFlags = strings.Fields(`ask-become-pass ask-pass ask-vault-pass ask-vault-password become become-method
	become-pass-file become-password-file become-user check conn-pass-file connection connection-password-file diff extra-vars
	flush-cache force-handlers forks help inventory inventory-file key-file limit list-hosts list-tags list-tasks module-path
	private-key scp-extra-args sftp-extra-args skip-tags ssh-common-args ssh-extra-args start-at-task step syntax-check tags
	timeout user vault-id vault-pass-file vault-password-file verbose version`)

func TestEveryFlagAndPrefixThatAnsibleAcceptsKeepsItsMeaning(t *testing.T) {
	set := new(app).command().Flags()
	for _, name := range playbookFlags {
		want := set.Lookup(name)
		if want == nil {
			t.Errorf("--%s is unknown", name)
		}
		for n := 1; n < len(name); n++ {
			prefix := name[:n]
			shared := slices.ContainsFunc(playbookFlags, func(other string) bool { return other != name && strings.HasPrefix(other, prefix) })
			if !shared && set.Lookup(prefix) != want {
				t.Errorf("--%s does not mean --%s", prefix, name)
			}
		}
	}
}

func TestTheHelpListsEveryFlagAndOption(t *testing.T) {
	cmd := new(app).command()
	var out strings.Builder
	cmd.SetOut(&out)
	if err := cmd.Help(); err != nil {
		t.Fatal(err)
	}
	for _, row := range rowsOf(new(flags).table()) {
		if !regexp.MustCompile(`(?m)^  (-., |    )--` + row.name() + `[ ,\n]`).MatchString(out.String()) {
			t.Errorf("the help lacks --%s", row.name())
		}
	}
	for _, option := range kubespray.Options() {
		if option.Help == "" || !strings.Contains(out.String(), "\n  "+option.Name) {
			t.Errorf("the help lacks %s", option.Name)
		}
	}
}

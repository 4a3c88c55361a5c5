package cli

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/option"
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

func TestTheHelpIsShortAndTheLongHelpHasEveryFlag(t *testing.T) {
	groups, set := new(flags).table(), new(app).command().Flags()
	if short := help(groups, set, false); strings.Count(short, "\n") > 60 || !strings.Contains(short, "--accept") {
		t.Errorf("the help has %d lines:\n%s", strings.Count(short, "\n"), short)
	}
	long := help(groups, set, true)
	for _, row := range rowsOf(groups) {
		if row.help == "" || !regexp.MustCompile(`(?m)^  (-., |    )--`+row.name()+`[ ,\n]`).MatchString(long) {
			t.Errorf("the help lacks --%s", row.name())
		}
	}
}

func TestEveryOptionIsAFlag(t *testing.T) {
	for _, o := range option.Rows() {
		samples := []string{"true", "7", "/srv/a", "all", "kubeadm"}
		i := slices.IndexFunc(samples, func(s string) bool { _, err := o.Kind.Parse(s); return err == nil })
		a := new(app)
		err := a.command().ParseFlags([]string{"--" + strings.ReplaceAll(o.Name, "_", "-") + "=" + samples[max(i, 0)]})
		if want, _ := o.Kind.Parse(samples[max(i, 0)]); err != nil || !slices.Equal(a.cfg.Options[o.Name], []string{want}) {
			t.Errorf("%s: got %v, %v", o.Name, a.cfg.Options, err)
		}
	}
}

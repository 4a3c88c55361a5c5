package kubespray

import (
	"regexp"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible"
	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
)

// onlyFlags are names that ask for less than a removal, and have that effect only as flags.
var onlyFlags = map[string]string{
	"dry_run": "--check", "dryrun": "--check", "check": "--check", "check_mode": "--check",
	"drain_only": "--drain-only", "undo": "--undo", "expect_plan": "--expect-plan", "skip_tags": "--skip-tags", "gate": "--gate",
}

// playbookNames matches the variables of Ansible, of Kubespray's components, and of its playbooks
// that drain or reset.
var playbookNames = regexp.MustCompile(`^((ansible|kube(adm|let|ctl|config|rnetes)?|k8s|etcd|container(d)?|cri(o|ctl)?|docker|` +
	`calico|cilium|flannel|multus|cni|(core|nodelocal)?dns|cluster|cloud|loadbalancer|https?|download|upgrade|enable|drain_fallback)_.*|` +
	`node|no_proxy|ignore_assert_errors|drain_(nodes|pod_selector)|(reset|delete_nodes)_confirmation)$`)

// checkSpelling exists because -e reset_node=false would reset the host.
func (inv *Inventory) checkSpelling() error {
	known, options := namesOf(allVars), namesOf(optionVars)
	for name := range inv.cfg.Options {
		if option.Named(name) == nil {
			return data.Pos{File: "Config.Options"}.Errorf("there is no option %q", name)
		}
	}
	for _, d := range inv.ansible.Definitions() {
		if slices.Contains(known, d.Name) {
			continue
		}
		if meant := meantBy(d, known, options); meant != "" {
			return d.Pos.Errorf("%s would have no effect; did you mean %s?", d.Name, meant)
		}
		if !inv.found && d.IsTyped() && !playbookNames.MatchString(d.Name) {
			return d.Pos.Errorf("%s is not an option, and would have no effect; --help-all lists the options", d.Name)
		}
		if err := inv.budget.Err(); err != nil {
			return err
		}
	}
	return nil
}

// meantBy returns the variable or flag for which an unknown name was probably written, or "". An inventory
// also serves other roles, so there the value must fit too.
func meantBy(d ansible.Definition, known, options []string) string {
	name, isExtra := strings.ToLower(strings.ReplaceAll(d.Name, "-", "_")), d.Origin == ansible.FromExtraVars
	if on, _ := data.Bool(d.Value); onlyFlags[name] != "" && (isExtra || on) {
		return onlyFlags[name]
	}
	if slices.Contains(known, name) && option.Named(name) == nil {
		return name
	}
	for _, near := range text.Near(name, options) {
		o := option.Named(near)
		_, misfit := judgedBy(o.Kind)(d.Value)
		isRelevant := isExtra || !o.NotInInventory && (misfit == nil || near == name)
		if isRelevant && name != "region" { // which is as near to reason as a typo would be
			return near
		}
	}
	return ""
}

package kubespray

import (
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/ansible"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
)

// Warnings report input that Ansible accepts but is probably a mistake. A plan
// has them too.
func (inv *Inventory) Warnings() []string {
	if inv.ansible == nil {
		return nil
	}
	defer inv.budget.Start()()
	warnings := slices.Concat(inv.ansible.Warnings(), inv.groupsListedAsHosts())
	if len(inv.targets) > 1 && inv.cfg.Options[option.Serial.Name] == nil {
		if serial, _ := inv.ansible.Var(inv.targets[0], option.Serial.Name); serial.Origin == ansible.FromInventory {
			warnings = append(warnings, serial.Pos.String()+": serial has no effect in an inventory; "+
				"to remove some hosts at a time, give -e serial=N")
		}
	}
	if inv.found && len(inv.ansible.Members("kube_control_plane")) == 0 {
		warnings = append(warnings, "the inventory has no host in the group kube_control_plane")
	}
	for i, warning := range warnings {
		warnings[i] = text.Line(warning)
	}
	return warnings
}

func (inv *Inventory) groupsListedAsHosts() (warnings []string) {
	for _, name := range inv.ansible.Members(clusterGroups...) {
		members := inv.ansible.Members(name)
		if inv.budget.Produce(len(members)*input.ItemSize) != nil {
			break // a plan or a listing returns the refusal
		}
		if len(members) > 0 && !slices.Contains(members, name) {
			at, _ := inv.ansible.Declared(name)
			warnings = append(warnings, fmt.Sprintf(
				"%s: %s is listed as a host, and is also a group; to include that group's hosts, list it under children", at, name))
		}
	}
	return warnings
}

// connectionWarnings looks at the hosts that a removal is most likely to log in to.
func (inv *Inventory) connectionWarnings() (warnings []string) {
	var unchecked, unprivileged []string
	names := slices.Concat(inv.targets, inv.ansible.Members("kube_control_plane", "etcd"))
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		v := inv.readHost(name, connectionVars)
		cfg, err := inv.sshConfig(inv.describe(name, v), v)
		if err != nil {
			continue
		}
		if !isLocal(v) && slices.ContainsFunc(append(cfg.Jump, cfg), func(c executor.SSHConfig) bool {
			return c.HostKeyChecking == executor.HostKeyOff
		}) {
			unchecked = append(unchecked, name)
		}
		if v.isFalse("ansible_become") && !loginIsRoot(cfg, v) {
			unprivileged = append(unprivileged, name)
		}
	}
	if len(unchecked) > 0 {
		warnings = append(warnings, "host key checking is off for "+text.Some(unchecked, 3))
	}
	if len(unprivileged) > 0 {
		warnings = append(warnings, "ansible_become is false and the login is not root for "+text.Some(unprivileged, 3)+
			"; if commands fail on them, set ansible_become=true for them")
	}
	return warnings
}

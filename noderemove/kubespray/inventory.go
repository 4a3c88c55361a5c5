package kubespray

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/shell/sshconfig"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// Inventory is a loaded inventory with its targets chosen. It comes from [Load], and is safe for
// concurrent use.
type Inventory struct {
	cfg     *Config
	ansible *ansible.Inventory
	found   bool
	// roles has an entry for every cluster host, even one without a role.
	roles    map[string][]noderemove.Role
	targets  []string
	sshFiles *sshconfig.Cache
	budget   *input.Budget
}

// impliedGroups are those that Kubespray fills as it starts.
var impliedGroups = []ansible.Implied{
	{Group: "kube_control_plane", From: []string{"kube-master"}},
	{Group: "kube_node", From: []string{"kube-node"}},
	{Group: "calico_rr", From: []string{"calico-rr"}},
	{Group: "no_floating", From: []string{"no-floating"}},
	{Group: "k8s_cluster", From: []string{"kube_control_plane", "kube_node", "calico_rr"}},
}

var (
	clusterGroups = []string{"kube_control_plane", "etcd", "k8s_cluster"}
	roleGroups    = []struct {
		group string
		role  noderemove.Role
	}{
		{"kube_control_plane", noderemove.RoleControlPlane},
		{"etcd", noderemove.RoleEtcd},
		{"kube_node", noderemove.RoleWorker},
	}
)

// Load reads the inventories and their variables, and chooses the targets if any are named. It runs
// inventory and password scripts, and does not connect to any host.
//
// A load has one limit on the bytes, files and time that reading input may use, and each later call
// on its result may use what is left. Input that exceeds it is refused with a [noderemove.ErrInvalid].
func Load(ctx context.Context, cfg Config) (*Inventory, error) {
	inv, err := load(ctx, cfg)
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return inv, invalid(err)
}

func load(ctx context.Context, cfg Config) (*Inventory, error) {
	budget := input.From(ctx)
	defer budget.Start()()
	settings, err := ansible.ReadSettings(ctx, budget)
	if err != nil {
		return nil, err
	}
	if len(cfg.Inventories) > 0 {
		settings.Inventories = cfg.Inventories
	}
	inv := &Inventory{cfg: &cfg, found: len(settings.Inventories) > 0, sshFiles: new(sshconfig.Cache), budget: budget}
	if cfg.Playbook != "" && !inv.found {
		return nil, fmt.Errorf("%s needs an inventory: give -i, or set ANSIBLE_INVENTORY", cfg.Playbook)
	}
	settings.VaultPasswordFiles = slices.Concat(cfg.VaultPasswordFiles, settings.VaultPasswordFiles)
	settings.VaultIDs = slices.Concat(settings.VaultIDs, cfg.VaultIDs)
	settings.Defaults.Update(cfg.flagVars())
	settings.Defaults.Update(defaultVars(inv.found))

	inv.ansible, err = ansible.Load(ctx, budget, ansible.Options{
		Settings:       settings,
		PlaybookDir:    cfg.playbookDir(),
		ExtraVars:      cfg.ExtraVars,
		Implied:        impliedGroups,
		VaultPasswords: cfg.VaultPasswords,
	})
	if err != nil {
		return nil, err
	}
	if err := inv.checkSpelling(); err != nil {
		return nil, err
	}
	inv.roles = map[string][]noderemove.Role{}
	for _, name := range inv.ansible.Members(clusterGroups...) {
		inv.roles[name] = nil
	}
	for _, r := range roleGroups {
		for _, name := range inv.ansible.Members(r.group) {
			inv.roles[name] = append(inv.roles[name], r.role)
		}
	}
	if inv.targets, err = inv.chooseTargets(ctx); err != nil {
		return nil, err
	}
	budget.Settle()
	return inv, nil
}

// Found reports whether there is an inventory. Without one, targets are Node names, variables come
// from the [Config] alone, the reset profile is kubeadm, and the builder needs WithRESTConfig.
func (inv *Inventory) Found() bool { return inv.found }

// invalid returns a [noderemove.ErrInvalid] whose text, which quotes files, is safe on a terminal.
func invalid(err error) error {
	if err == nil {
		return nil
	}
	return reason.Mark(errors.New(text.Lines(err.Error())), err, noderemove.ErrInvalid)
}

package kubespray

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// Host is what the inventory says about one host. It marshals to JSON, and
// contains no password.
type Host struct {
	Name     string `json:"name"`
	NodeName string `json:"nodeName"`
	// Roles come from the groups kube_control_plane, etcd and kube_node.
	Roles []noderemove.Role `json:"roles"`
	// Address, Port and User are those of the SSH login, after ssh's arguments and
	// configuration files. An empty User means the current one. Without an
	// inventory, Address is the name, and a plan uses the Node's address.
	Address string `json:"address"`
	Port    int    `json:"port"`
	User    string `json:"user"`
	// Vars has the effective value of each variable in use: a bool, an int, a string or a []string.
	Vars map[string]any `json:"vars"`
	// Sources says what set each of Vars: a file and line, a flag, an environment variable, or "default".
	Sources map[string]string `json:"-"`
	// Warnings say why no connection could be made with these settings, as when ssh's arguments use a
	// variable that only a run would be given.
	Warnings []string `json:"warnings,omitempty"`
}

// Hosts lists the targets or, if none was named, every host of the cluster. It fails if one of
// them has a value of the wrong type, or an option, path, name or login that cannot be evaluated.
// Passwords are not evaluated.
func (inv *Inventory) Hosts() ([]Host, error) {
	names, err := inv.listed()
	if err != nil {
		return nil, invalid(err)
	}
	defer inv.budget.Start()()
	hosts := make([]Host, len(names))
	for i, name := range names {
		if hosts[i], err = inv.list(name); err != nil {
			return nil, invalid(err)
		}
	}
	return hosts, nil
}

func (inv *Inventory) listed() ([]string, error) {
	switch {
	case len(inv.targets) > 0:
		return inv.targets, nil
	case !inv.found:
		return nil, errors.New("there is no inventory to list: give -i, or set ANSIBLE_INVENTORY")
	}
	return inv.limit(context.Background(), inv.ansible.Members(clusterGroups...))
}

func (inv *Inventory) list(name string) (Host, error) {
	v := inv.readHost(name, optionVars, connectionVars, observedVars)
	err := cmp.Or(v.need(optionVars, nameVars, layoutVars, loginVars), v.needUnlessFact(addressVars, memberVars),
		v.needTypes(connectionVars))
	if err != nil {
		return Host{}, err
	}
	described := inv.describe(name, v)
	var warnings []string
	ssh, err := inv.sshConfig(described, v)
	if errors.Is(err, input.ErrBudget) {
		return Host{}, err
	} else if err != nil {
		ssh, warnings = login(cmp.Or(described.Address, name), v), []string{text.Line(err.Error())}
	}
	h := Host{
		Name:     name,
		NodeName: cmp.Or(described.NodeName, strings.ToLower(name)),
		Roles:    append([]noderemove.Role{}, described.Roles...),
		Address:  ssh.Host,
		Port:     cmp.Or(ssh.Port, 22),
		User:     ssh.User,
		Vars:     make(map[string]any, len(v)),
		Warnings: warnings,
		Sources:  make(map[string]string, len(v)),
	}
	for _, value := range v {
		// sshpass in a ProxyCommand takes its password as an argument.
		if s, _ := value.Value.(string); value.err == nil && !strings.Contains(s, "sshpass") {
			h.Vars[value.name], h.Sources[value.name] = value.Value, value.Pos.String()
		}
	}
	return h, inv.budget.Err()
}

// readHost reads what describe uses, and more.
func (inv *Inventory) readHost(name string, more ...[]variable) values {
	tables := append([][]variable{nameVars, addressVars, layoutVars, loginVars}, more...)
	if slices.Contains(inv.roles[name], noderemove.RoleEtcd) {
		tables = append(tables, memberVars)
	}
	return inv.read(name, tables...)
}

// describe leaves out what could not be evaluated.
func (inv *Inventory) describe(name string, v values) noderemove.Host {
	h := noderemove.Host{
		Name:             name,
		NodeName:         strings.ToLower(v.text("kube_override_hostname")),
		Roles:            slices.Clone(inv.roles[name]),
		Address:          v.text("ansible_host"),
		ClusterAddresses: v.texts("ip", "access_ip", "ip6", "access_ip6", "etcd_access_address", "etcd_events_access_address"),
		EtcdPeerURLs:     v.texts("etcd_peer_url", "etcd_events_peer_url"),
		Layout:           layout(v),
	}
	if inv.found {
		h.Address = cmp.Or(h.Address, name)
	}
	return h
}

// layout leaves a field empty where only a default stands behind it, so that the host can show better.
func layout(v values) reset.Layout {
	chosen := func(name string, derivedFrom ...string) string {
		if v.chosen(name) || slices.ContainsFunc(derivedFrom, v.chosen) {
			return v.text(name)
		}
		return ""
	}
	return reset.Layout{
		BinDir:               chosen("bin_dir"),
		KubeConfigDir:        chosen("kube_config_dir"),
		KubeCertDir:          chosen("kube_cert_dir", "kube_config_dir"),
		EtcdConfigDir:        chosen("etcd_config_dir"),
		EtcdCertDir:          chosen("etcd_cert_dir", "etcd_config_dir"),
		EtcdDataDir:          chosen("etcd_data_dir"),
		EtcdEventsDataDir:    chosen("etcd_events_data_dir"),
		ContainerManager:     chosen("container_manager"),
		ContainerdBinDir:     chosen("containerd_bin_dir", "bin_dir"),
		ContainerdStorageDir: chosen("containerd_storage_dir"),
		DockerBinDir:         chosen("docker_bin_dir"),
		NginxConfigDir:       chosen("nginx_config_dir"),
		SysctlFile:           chosen("sysctl_file_path"),
		NetworkPlugin:        chosen("kube_network_plugin"),
		EtcdBackupDir:        chosen("etcd_backup_prefix"),
		HelmEnabled:          v.flag("helm_enabled"),
	}
}

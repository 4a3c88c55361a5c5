package kubespray

import (
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// variable is one row of the tables below, which hold every variable that this package reads.
type variable struct {
	// names are aliases. The first is the one that code uses, and the last that is set wins.
	names []string
	kind  kind
	// usual is the default, which may be a template. Nil means none.
	usual any
}

func row(name string, k kind, usual any) variable {
	return variable{names: []string{name}, kind: k, usual: usual}
}
func aliases(k kind, names ...string) variable { return variable{names: names, kind: k} }

// optionVars shape the run as a whole. Their defaults are here only for templates to use.
var optionVars = func() (vars []variable) {
	for _, o := range option.Rows() {
		v := row(o.Name, judgedBy(o.Kind), nil)
		if o.NotInInventory { // it is plain text, in which # starts no comment
			v.kind = func(raw any) (any, error) { return o.Kind.Parse(trimmed(raw)) }
		}
		if o.Default != "" {
			v.usual, _ = v.kind(o.Default)
		}
		vars = append(vars, v)
	}
	return vars
}()

var nameVars = []variable{row("kube_override_hostname", word, "{{ inventory_hostname }}")}

// addressVars say how other hosts know a host. Where they rest on facts, the cluster is asked instead.
var addressVars = []variable{
	row("ip", word, nil),
	row("access_ip", word, nil),
	row("ip6", word, nil),
	row("access_ip6", word, nil),
	row("ipv4_stack", boolean, true),
}

// mainAccessIP and accessAddress take an empty value for an unset one.
const mainAccessIP = "(access_ip | d(ip, true) if ipv4_stack | bool else access_ip6 | d(ip6, true)) | d(main_access_ip, true)"

func accessAddress(name string) string {
	return "{{ " + name + " | d(" + mainAccessIP + ", true) | ipwrap }}"
}

// memberVars are read on etcd hosts, as addressVars are.
var memberVars = []variable{
	row("etcd_access_address", word, "{{ "+mainAccessIP+" }}"),
	row("etcd_events_access_address", word, "{{ "+mainAccessIP+" }}"),
	row("etcd_peer_url", word, "https://"+accessAddress("etcd_access_address")+":2380"),
	row("etcd_events_peer_url", word, "https://"+accessAddress("etcd_events_access_address")+":2382"),
}

// layoutVars say how a host was installed.
var layoutVars = []variable{
	row("bin_dir", absolutePath, "/usr/local/bin"),
	row("kube_config_dir", absolutePath, "/etc/kubernetes"),
	row("kube_cert_dir", absolutePath, "{{ kube_config_dir }}/ssl"),
	row("etcd_config_dir", absolutePath, "/etc/ssl/etcd"),
	row("etcd_cert_dir", absolutePath, "{{ etcd_config_dir }}/ssl"),
	row("etcd_data_dir", absolutePath, "/var/lib/etcd"),
	row("etcd_events_data_dir", absolutePath, "/var/lib/etcd-events"),
	row("container_manager", judgedBy(option.OneOf("containerd", "crio", "docker")), "containerd"),
	row("containerd_bin_dir", absolutePath, "{{ bin_dir }}"),
	row("containerd_storage_dir", absolutePath, "/var/lib/containerd"),
	row("docker_bin_dir", absolutePath, "/usr/bin"),
	row("nginx_config_dir", absolutePath, "/etc/nginx"),
	row("sysctl_file_path", absolutePath, "/etc/sysctl.d/99-sysctl.conf"),
	row("kube_network_plugin", word, "calico"),
	row("etcd_backup_prefix", absolutePath, "/var/backups"),
	row("helm_enabled", boolean, false),
	row("cri_stop_containers_grace_period", judgedBy(option.Period), 0),
}

// observedVars steer the playbook. Here they are listed, but the host itself is asked.
var observedVars = []variable{
	row("etcd_deployment_type", word, "host"),
	row("etcd_events_cluster_enabled", boolean, false),
	row("deploy_container_engine", boolean, "{{ etcd_deployment_type == 'docker' or 'k8s_cluster' in group_names }}"),
	row("kube_proxy_mode", word, "ipvs"),
	row("enable_nodelocaldns", boolean, true),
	row("ipv6_stack", boolean, "{{ enable_dual_stack_networks | d(false) }}"),
}

// loginVars say where and as whom to log in.
var loginVars = []variable{
	aliases(word, "ansible_host", "ansible_ssh_host"),
	aliases(port, "ansible_port", "ansible_ssh_port"),
	aliases(uncommented, "ansible_user", "ansible_ssh_user"),
}

var keyFileVar = aliases(uncommented, "ansible_private_key_file", "ansible_ssh_private_key_file")

// connectionVars are the rest of a connection, but for its passwords.
var connectionVars = []variable{
	aliases(word, "ansible_connection"),
	keyFileVar,
	aliases(line, "ansible_ssh_args"),
	aliases(line, "ansible_ssh_common_args"),
	aliases(line, "ansible_ssh_extra_args"),
	aliases(judgedBy(option.Deadline), "ansible_timeout", "ansible_ssh_timeout"),
	aliases(boolean, "ansible_host_key_checking", "ansible_ssh_host_key_checking"),
	aliases(boolean, "ansible_become"),
	aliases(word, "ansible_become_method"),
	aliases(uncommented, "ansible_become_user", "ansible_sudo_user"),
}

// passwordVars are never listed, and evaluated only for a connection.
var passwordVars = []variable{
	aliases(secret, "ansible_password", "ansible_ssh_pass", "ansible_ssh_password"),
	aliases(secret, "ansible_become_password", "ansible_become_pass", "ansible_sudo_pass"),
}

var allVars = slices.Concat(optionVars, nameVars, addressVars, memberVars, layoutVars, observedVars,
	loginVars, connectionVars, passwordVars)

func namesOf(table []variable) (names []string) {
	for _, v := range table {
		names = append(names, v.names...)
	}
	return names
}

// defaultVars are variables too, so that an inventory's templates can use them. Without an
// inventory there is no reason to expect Kubespray's layout.
func defaultVars(inventory bool) *data.Map {
	vars, at := &data.Map{}, data.Pos{File: "default"}
	table := optionVars
	if inventory {
		table = allVars
	}
	for _, v := range table {
		if v.usual != nil {
			vars.Set(v.names[0], data.Entry{Value: v.usual, Pos: at})
		}
	}
	if inventory {
		vars.Set("reset_profile", data.Entry{Value: string(reset.ProfileKubespray), Pos: at})
	}
	return vars
}

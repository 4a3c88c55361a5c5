package kubespray

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// variable is one row of the tables below, which hold every variable that this package reads.
type variable struct {
	// names are aliases. The first is the one that code uses, and the last that is set wins.
	names []string
	kind  kind
	// usual is the default, which may be a template. Nil means none.
	usual any
	// help and unset are for [Options]. unset describes the default, if usual does not.
	help, unset string
}

func row(name string, k kind, usual any) variable { return option(name, k, usual, "") }
func aliases(k kind, names ...string) variable    { return variable{names: names, kind: k} }

func option(name string, k kind, usual any, help string) variable {
	return variable{names: []string{name}, kind: k, usual: usual, help: help}
}

func (v variable) ifUnset(meaning string) variable {
	v.unset = meaning
	return v
}

// serialVar counts only in -e, as it does for Kubespray's playbooks. In an inventory the name often
// stands for a machine's serial number.
const serialVar, allAtOnce = "serial", "all"

// reasonVar counts only in -e too: a reason belongs to one run, and an inventory may use the name for its own ends.
const reasonVar = "reason"

// extraVarsOnly has the defaults of those two.
var extraVarsOnly = map[string]string{serialVar: allAtOnce, reasonVar: ""}

// optionGroups hold the variables that shape the run as a whole, the common ones first.
var optionGroups = []struct {
	title string
	vars  []variable
}{
	{"Common variables", []variable{
		option("skip_confirmation", boolean, false, "do not ask for confirmation"),
		option("reset_nodes", boolean, true, "reset the host; with false, do not log in to it"),
		option("allow_ungraceful_removal", boolean, false, "continue after a failed drain, as for a dead node"),
		option("drain_timeout", deadline, "360s", "how long each drain attempt may take"),
	}},
	{"Variables for the drain", []variable{
		option("drain_grace_period", gracePeriod, 300, "replaces each pod's grace period; -1 keeps it"),
		option("drain_retries", count, 3, "how many times to retry the drain"),
		option("drain_retry_delay_seconds", period, 10, "the pause between drain attempts"),
		option("drain_surge", boolean, false, "start a pod's replacement first, if evicting the pod would cause an outage or be blocked"),
		option("drain_skip_selector", selector, nil, "label selector for pods to leave in place"),
		option("drain_wait_selector", selector, nil, "label selector for pods that are allowed to finish first"),
		option("drain_honor_marks", boolean, false, "also wait for pods that are marked as do-not-evict"),
		option("drain_wait_timeout", deadline, "3600s", "how long to wait for such pods"),
		option("drain_disable_eviction", boolean, false, "after the last attempt, delete the pods that a PodDisruptionBudget still blocks"),
		option("wait_for_replacements", boolean, false, "wait until the evicted pods' replacements are ready"),
		option("volume_detach_timeout", deadline, "900s", "how long to wait for volumes to detach"),
		option("node_powered_off", boolean, false, "confirm that the machine is powered off, so that its volumes are detached by force"),
		option("load_balancer_delay", periodOrOff, nil, "exclude the Node from external load balancers, and wait this long before the reset"),
		option("uncordon_on_failure", boolean, false, "after a failure, undo the changes to the Node if that is still possible"),
	}},
	{"Variables for the reset", []variable{
		option("reset_profile", oneOf(string(reset.ProfileKubespray), string(reset.ProfileKubeadm)), string(reset.ProfileKubeadm),
			"what a reset removes").ifUnset("kubespray with an inventory, else kubeadm"),
		option("reset_keep_paths", pathList, nil, "paths that a reset must keep, as /a,/b"),
		option("reset_keep_runtime", boolean, false, "keep the container runtime and other containers"),
		option("reset_grace_period", period, nil, "the longest time that a pod left on the host gets to stop").ifUnset("15s"),
		option("flush_iptables", boolean, true, "flush the firewall, in the kubespray profile"),
		option("reset_restart_network", boolean, true, "restart the network, in the kubespray profile"),
	}},
	{"Variables for the whole run", []variable{
		option("fail_on_warnings", findingCodes, nil, "refuse a plan that has a finding: true, or a list of codes"),
		option(reasonVar, line, nil, "why the nodes are removed, for Events and the Node's conditions; only with -e"),
		option(serialVar, batchSize, allAtOnce, "how many targets to cordon and remove at a time, as a number or a percentage; only with -e"),
		option("any_errors_fatal", boolean, true, "after one node fails, start no further steps on the others"),
		option("ignore_missing", boolean, false, "treat a name that matches nothing as already removed"),
		option("lock_timeout", period, "600s", "how long to wait for another run"),
		option("etcd_snapshot_path", uncommented, nil, "save a snapshot of etcd here before a member leaves"),
		option("update_survivors", boolean, false, "remove the host's address from the settings of the remaining hosts"),
		option("delete_node_retries", count, 10, "how many times to retry deleting the Node"),
		option("delete_node_delay_seconds", period, 3, "the pause between those attempts"),
	}},
}

var optionVars = func() (vars []variable) {
	for _, group := range optionGroups {
		vars = append(vars, group.vars...)
	}
	return vars
}()

// Option describes a variable that configures a run, for a program's help.
type Option struct {
	// Group is a heading that adjacent options share.
	Group string
	Name  string
	// Default is for people to read. It is empty if there is none.
	Default string
	Help    string
}

// Options lists the variables that configure a run, the common ones first.
func Options() (options []Option) {
	for _, group := range optionGroups {
		for _, v := range group.vars {
			usual := ""
			if v.usual != nil {
				usual = fmt.Sprint(v.usual)
			}
			options = append(options, Option{Group: group.title, Name: v.names[0], Default: cmp.Or(v.unset, usual), Help: v.help})
		}
	}
	return options
}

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
	row("container_manager", oneOf("containerd", "crio", "docker"), "containerd"),
	row("containerd_bin_dir", absolutePath, "{{ bin_dir }}"),
	row("containerd_storage_dir", absolutePath, "/var/lib/containerd"),
	row("docker_bin_dir", absolutePath, "/usr/bin"),
	row("nginx_config_dir", absolutePath, "/etc/nginx"),
	row("sysctl_file_path", absolutePath, "/etc/sysctl.d/99-sysctl.conf"),
	row("kube_network_plugin", word, "calico"),
	row("cri_stop_containers_grace_period", period, 0),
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
	aliases(deadline, "ansible_timeout", "ansible_ssh_timeout"),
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

var allVars = slices.Concat(optionVars, nameVars, addressVars, memberVars, layoutVars, observedVars, loginVars, connectionVars, passwordVars)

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
	tables := [][]variable{optionVars}
	if inventory {
		tables = append(tables, nameVars, addressVars, memberVars, layoutVars, observedVars)
	}
	for _, table := range tables {
		for _, v := range table {
			if v.usual != nil {
				vars.Set(v.names[0], data.Entry{Value: v.usual, Pos: at})
			}
		}
	}
	if inventory {
		vars.Set("reset_profile", data.Entry{Value: string(reset.ProfileKubespray), Pos: at})
	}
	return vars
}

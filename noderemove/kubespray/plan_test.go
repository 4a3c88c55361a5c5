package kubespray

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/ansibletest"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// wantBuilder compares all of the builder but its hosts and connector.
func wantBuilder(t *testing.T, cfg Config, want *noderemove.Builder) {
	t.Helper()
	inv := mustLoad(t, cfg)
	got, err := inv.NewPlan()
	if err != nil {
		t.Fatal(err)
	}
	hosts, _ := inv.describeAll(true)
	want.WithHosts(hosts...).WithConnector(connector{inv}).WithJumpHosts(connector{inv}.JumpHosts)
	if a, b := fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want); a != b {
		t.Errorf("%q:\n got %s\nwant %s", cfg.ExtraVars, a, b)
	}
}

func TestEachOptionReachesItsMethod(t *testing.T) {
	ansibletest.Enter(t, cluster)
	plan := func() *noderemove.Builder { return noderemove.NewPlan("w1").ResetProfile(reset.ProfileKubespray) }
	for vars, want := range map[string]*noderemove.Builder{
		"":                                    plan(),
		"skip_confirmation=yes":               plan().SkipConfirmation(true),
		"reset_nodes=False":                   plan().ResetNodes(false),
		"allow_ungraceful_removal=1":          plan().AllowUngracefulRemoval(true),
		"allow_ungraceful_removal=false":      plan(),
		"drain_grace_period=-1":               plan().DrainGracePeriod(-time.Second),
		"drain_timeout=6m30s":                 plan().DrainTimeout(390 * time.Second),
		"drain_retries=0":                     plan().DrainRetries(0),
		"drain_retry_delay_seconds=0.5":       plan().DrainRetryDelay(time.Second / 2),
		"delete_node_retries=1":               plan().DeleteNodeRetries(1),
		"delete_node_delay_seconds=1":         plan().DeleteNodeDelay(time.Second),
		"flush_iptables=on":                   plan().FlushIptables(true),
		"reset_restart_network=no":            plan().ResetRestartNetwork(false),
		"any_errors_fatal=0":                  plan().AnyErrorsFatal(false),
		"reset_profile=kubeadm":               plan().ResetProfile(reset.ProfileKubeadm),
		`reset_keep_paths=["/a","/b"]`:        plan().ResetKeepPaths("/a", "/b"),
		"reset_keep_runtime=true":             plan().ResetKeepRuntime(true),
		"volume_detach_timeout=60":            plan().VolumeDetachTimeout(time.Minute),
		"uncordon_on_failure=true":            plan().UncordonOnFailure(true),
		"drain_skip_selector=app=agent":       plan().DrainSkipSelector("app=agent"),
		"drain_disable_eviction=true":         plan().DrainDisableEviction(true),
		"load_balancer_delay=1":               plan().LoadBalancerDelay(time.Second),
		"load_balancer_delay=off":             plan(),
		"node_powered_off=true":               plan().NodePoweredOff(true),
		"lock_timeout=1h":                     plan().LockTimeout(time.Hour),
		"update_survivors=true":               plan().UpdateSurvivors(true),
		"drain_surge=true":                    plan().DrainSurge(true),
		"drain_wait_selector=job":             plan().DrainWaitSelector("job"),
		"drain_honor_marks=yes":               plan().DrainHonorMarks(true),
		"drain_wait_timeout=2h":               plan().DrainWaitTimeout(2 * time.Hour),
		"wait_for_replacements=true":          plan().WaitForReplacements(true),
		"serial=2":                            plan().Serial(2),
		"serial=20%":                          plan().Option("serial", "20%"),
		"cri_stop_containers_grace_period=60": plan().ResetGracePeriod(time.Minute),
		"cri_stop_containers_grace_period=5":  plan(),
		"helm_enabled=true":                   plan().WithLayout(reset.Layout{HelmEnabled: true}),
		"reset_grace_period=0":                plan().ResetGracePeriod(0),
		"ignore_missing=true":                 plan().IgnoreMissing(true),
		"etcd_snapshot_path=etcd.db":          plan().EtcdSnapshotPath("etcd.db"),
	} {
		wantBuilder(t, extra("node=w1", vars), want)
	}
	cfg := extra("node=w1 ansible_host_key_checking=no")
	cfg.Forks, cfg.Tags, cfg.SkipTags = 2, []string{"reset"}, []string{"dns"}
	wantBuilder(t, cfg, plan().Forks(2).Tags("reset").SkipTags("dns").WithWarning("host key checking is off for cp1, w1"))
}

func TestABadValueNamesItsFileLineAndRemedy(t *testing.T) {
	for setting, want := range map[string]string{
		"reset_nodes: flase":              "true or false",
		"skip_confirmation:":              "true or false",
		"drain_retries: -1":               "a whole number",
		"drain_wait_timeout: 0":           "seconds above 0",
		"drain_wait_selector: a in":       "label selector",
		"reset_grace_period: -1":          "seconds",
		"drain_timeout: 0":                "seconds above 0",
		"drain_timeout: 6 minutes":        "such as 90s",
		"drain_grace_period: -2":          "-1 for each pod's own",
		"reset_profile: full":             "one of kubespray, kubeadm",
		"reset_keep_paths: [data]":        "absolute paths",
		"drain_skip_selector: a in":       "label selector",
		"etcd_data_dir: /var/lib":         "system or home directory",
		"etcd_data_dir: ''":               "an absolute path",
		"etcd_data_dir: '/data # etcd'":   "a comment needs a line of its own",
		"etcd_data_dir: '{{ disk }}/db'":  "disk is not defined",
		"bin_dir: '{{ ansible_env.H }}'":  "only known to a running playbook",
		"ansible_user: 'deploy # ops'":    "a comment needs a line of its own",
		"ansible_port: 65536":             "a port",
		"ansible_host: -oProxyCommand=x":  "a leading dash",
		"ip: '{{ typo }}'":                "typo is not defined",
		"ansible_password: [a]":           "put it in quotes",
		"ansible_connection: winrm":       "only ssh and local",
		"ansible_become_method: su":       "only sudo",
		"ansible_ssh_common_args: -o 'x":  "SSH settings of w1",
		"ansible_become_pass: !vault abc": "--vault-password-file",
	} {
		ansibletest.Enter(t, cluster+"-- host_vars/w1.yml --\n---\n"+setting)
		name, _, _ := strings.Cut(setting, ":")
		wantInvalid(t, planError(t, extra("node=w1")), "host_vars/w1.yml:2", name, want)
		if err := planError(t, extra("node=w2")); err != nil {
			t.Errorf("%s on an unrelated host stopped the run: %v", setting, err)
		}
	}
}

func TestWithoutAResetATargetNeedsNoLoginOrLayout(t *testing.T) {
	ansibletest.Enter(t, cluster+"-- host_vars/w1 --\n{ansible_user: '{{ x }}', bin_dir: '{{ x }}', ip: '{{ ansible_default_ipv4.address }}'}")
	for _, vars := range []string{"reset_nodes=false", "node_powered_off=true"} {
		if err := planError(t, extra("node=w1", vars)); err != nil {
			t.Errorf("%s: %v", vars, err)
		}
	}
}

func TestSerialCountsOnlyAsAnExtraVariable(t *testing.T) {
	ansibletest.Enter(t, cluster+"-- host_vars/w1 --\nserial: CZ2931\n-- host_vars/w2 --\nserial: 77")
	if err := planError(t, extra("node=w1,w2")); err != nil {
		t.Errorf("the machines' serial numbers stopped the run: %v", err)
	}
	if warnings := mustLoad(t, extra("node=w1,w2")).Warnings(); len(warnings) != 1 || !strings.Contains(warnings[0], "-e serial=N") {
		t.Errorf("the warnings are %q", warnings)
	}
	wantInvalid(t, planError(t, extra("node=w1 serial=few")), "serial", "a whole number")
}

func TestTargetsMustAgreeOnOptions(t *testing.T) {
	ansibletest.Enter(t, cluster+"-- host_vars/w2 --\nreset_nodes: false\ndrain_timeout: 6m")
	wantInvalid(t, planError(t, extra("node=w1,w2")), "reset_nodes is true (default) for w1 but false (host_vars/w2:1) for w2")
	if err := planError(t, extra("node=w1,w2 reset_nodes=false")); err != nil {
		t.Errorf("360s and 6m are the same: %v", err)
	}
}

func TestHostsAreDescribedWithWhatTheInventorySets(t *testing.T) {
	ansibletest.Enter(t, `
-- hosts --
etcd:
  hosts:
    E1: {ipv4_stack: no, ip6: 2001:0:0:0:0:0:0:1, bin_dir: /opt/bin, etcd_config_dir: /srv/etcd}
    e2: {ansible_ssh_host: 192.0.2.2, ansible_host: ignored, kube_override_hostname: ""}
other:
  hosts: db
`)
	etcd := []noderemove.Role{noderemove.RoleEtcd}
	want := []noderemove.Host{{
		Name: "E1", NodeName: "e1", Roles: etcd, Address: "E1", ClusterAddresses: []string{"2001:0:0:0:0:0:0:1"},
		EtcdPeerURLs: []string{"https://[2001:0:0:0:0:0:0:1]:2380", "https://[2001:0:0:0:0:0:0:1]:2382"},
		Layout:       reset.Layout{BinDir: "/opt/bin", ContainerdBinDir: "/opt/bin", EtcdConfigDir: "/srv/etcd", EtcdCertDir: "/srv/etcd/ssl"},
	}, {Name: "e2", Roles: etcd, Address: "192.0.2.2"}}
	if got, err := mustLoad(t, extra("node=E1")).describeAll(true); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestWithoutAnInventoryNamesAreLiteral(t *testing.T) {
	ansibletest.Enter(t, "")
	cfg := Config{Nodes: []string{"node5"}, ExtraVars: []string{"node=all,node5 drain_retries=0 etcd_data_dir=/data/etcd"}, User: "deploy"}
	wantBuilder(t, cfg, noderemove.NewPlan("node5", "all").DrainRetries(0).WithLayout(reset.Layout{EtcdDataDir: "/data/etcd"}))
	inv := mustLoad(t, cfg)
	if hosts, _ := inv.describeAll(true); inv.Found() || hosts != nil {
		t.Errorf("a mistyped name would pass for a host that has left: %+v", hosts)
	}
	wantVars(t, mustList(t, cfg)[0], map[string]any{"reset_profile": "kubeadm", "ansible_user": "deploy", "bin_dir": nil})

	_, err := mustLoad(t, Config{}).Hosts()
	wantInvalid(t, err, "no inventory to list")
	cfg.Limit = "node5"
	wantInvalid(t, planError(t, cfg), "--limit needs an inventory")
}

func TestTheManualNamesEveryHostVariable(t *testing.T) {
	manual, err := os.ReadFile("../../docs/kubespray.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range namesOf(allVars[len(optionVars):]) { // the options have their own page and test
		if !strings.Contains(string(manual), "`"+name+"`") {
			t.Errorf("%s is missing", name)
		}
	}
}

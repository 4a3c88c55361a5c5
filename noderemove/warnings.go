package noderemove

import (
	"fmt"

	"github.com/kubenoderemove/kube-noderemove/internal/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/text"
)

func (v *survey) addWarnings(t *target) {
	if t.pending(StepDelete) && t.state(StepReset).Status == StatusSkipped {
		t.warn("%s", notResetWarning(t))
	}
	if t.pending(StepDrain) && !t.isUnreachable() {
		if v.cfg.gracePeriod == 0 {
			t.warn("drain_grace_period is 0: its pods are killed at once")
		}
		if v.cfg.allowUngraceful {
			t.warn("allow_ungraceful_removal: it goes even if pods stay")
		}
		if v.cfg.disableEviction {
			t.warn("drain_disable_eviction: pods that budgets still hold after the last try are deleted")
		}
	}
	if t.pending(StepDrain) && t.isUnreachable() && !v.cfg.poweredOff {
		t.warn("it is unreachable: its pods may still be running, also after their replacements start")
	}
	if t.pending(StepDrain) && v.cfg.poweredOff && v.cfg.allowUngraceful {
		t.warn("allow_ungraceful_removal does not wait for volumes, so the Node may go, with its taint, before they are detached")
	}
	if strangers := v.undescribedNodes(); t.node == nil && t.facts == nil && len(strangers) > 0 && (t.has(RoleWorker) || t.isControlPlane()) {
		t.warn("it has no Node %s; if it is one of %s, which no host describes, set kube_override_hostname", t.nodeName(), text.Some(strangers, 5))
	}
	if t.pending(StepReset) || t.pending(StepDelete) {
		if t.node != nil && t.state(StepDrain).Status == StatusSkipped && !t.wasMarked() {
			t.warn("the tags leave out the drain: its pods are not evicted first")
		}
		if t.node == nil && t.facts != nil && t.facts.KubeletActive {
			t.warn("it has no Node to drain, but its kubelet runs: its pods are stopped without eviction")
		}
	}
	if t.node == nil && !t.described && t.pending(StepReset) {
		t.warn("its name goes with its member: to finish an interrupted reset, describe the host, as in an inventory, with the address %s", t.Address)
	}
	if t.pending(StepDelete) && len(t.members) > 0 && !t.pending(StepEtcd) {
		t.warn("the tags leave out etcd: it stays a member")
	}
	if t.facts == nil && len(t.ClusterAddresses) > 0 && len(t.nodeAddresses().IPs()) > 0 && !t.nodeAddresses().HasAny(t.ClusterAddresses...) {
		t.warn("it is described as %s, but its Node is at %s", t.ClusterAddresses[0], t.nodeAddresses().IPs()[0])
	}
	if t.node != nil && v.cfg.chooses(tagPostRemove) && v.cluster.Values[clusterfacts.Calico] != "" {
		t.warn("Calico keeps a record of it in etcd: afterwards, run calicoctl delete node %s", t.node.Name)
	}
}

func (v *survey) undescribedNodes() (names []string) {
	for _, m := range v.machines {
		if m.node != nil && !m.described {
			names = append(names, m.Name)
		}
	}
	return names
}

func notResetWarning(t *target) string {
	when, what := "it is not reset, so", "its kubelet can register again"
	if t.isUnreachable() {
		when = "it is not reset, so if it comes back"
	}
	how := "systemctl disable --now kubelet"
	if t.isControlPlane() {
		what += " and its API server still serves"
		how += " && crictl rmp --all --force"
	}
	return fmt.Sprintf("%s %s; to stop that, run there: %s", when, what, how)
}

package resetting

import (
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// NoticeIfSkipped says what a host that is not reset can still do, and how to stop that.
func NoticeIfSkipped(m *topology.Machine) finding.Finding {
	when, what, how := "so", "its kubelet can register again", "run on the host: "+kubeadm.StopKubeletByHand
	if m.IsUnreachable() {
		when = "so if it comes back"
	}
	if m.IsControlPlane() {
		what, how = what+" and its API server is still running", how+" && "+kubeadm.StopPodsByHand
	}
	if m.Distribution() != nil {
		how = m.Distribution().Cleanup
	}
	return finding.New("not-reset", "it is not reset, %s %s", when, what).WithRemedy("to prevent that, %s", how)
}

// AdviceOnKeys says what to do before a removed machine is given away.
func AdviceOnKeys(m *topology.Machine, wasReset bool) string {
	kind, rotate := "worker", "rotate the Secrets that its pods used, and delete the bootstrap token with which it joined"
	if m.IsControlPlaneOrEtcd() {
		kind, rotate = "control-plane or etcd host", "rotate the CAs, the service account key, the encryption keys and every Secret"
	}
	wipe := m.Name + " was not reset, so it still has its keys to the cluster. Wipe its disks before it leaves your control."
	if wasReset {
		wipe = "Before a removed " + kind + " leaves your control, wipe its disks, from which deleted files can be recovered."
	}
	return wipe + " If you cannot, " + rotate + "."
}

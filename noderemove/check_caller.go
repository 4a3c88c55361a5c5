package noderemove

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

func checkIsNoJumpHost(v *survey, t *target, out *verdict) {
	lister, ok := v.cfg.connector.(JumpHostLister)
	if !ok {
		return
	}
	names := address.Set(t.machine.EtcdHost().Addresses).With(t.name)
	isTarget := func(jump string) bool {
		// The port counts, since one gateway may forward a port to each host.
		return names.Has(jump) || !address.IsLocal(jump) && address.Endpoint(jump) == address.Endpoint(t.machine.Address)
	}
	for _, m := range v.facts.Machines {
		if (m.IsTarget || m.IsControlPlaneOrEtcd()) && slices.ContainsFunc(lister.JumpHosts(hostOf(m)), isTarget) {
			out.refuse(fmt.Errorf("%w: it is the jump host for %s; use another jump host", ErrDependedOn, m))
			return
		}
	}
}

// caller is where this program runs, if that is in a pod.
type caller struct{ namespace, pod, bootID string }

func findCaller() caller {
	if os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return caller{}
	}
	read := func(path string) string {
		content, _ := os.ReadFile(path)
		return strings.TrimSpace(string(content))
	}
	hostname, _ := os.Hostname()
	return caller{
		namespace: cmp.Or(os.Getenv("POD_NAMESPACE"), read("/var/run/secrets/kubernetes.io/serviceaccount/namespace")),
		pod:       hostname, bootID: read("/proc/sys/kernel/random/boot_id"),
	}
}

// checkDoesNotRunTheCaller knows its own Node by its pod, or by the kernel's boot ID, which a
// container shares. Nodes that are containers themselves all have one boot ID, which then says nothing.
func checkDoesNotRunTheCaller(v *survey, t *target, out *verdict) {
	onItsKernel := v.facts.Machines.Where(func(m *topology.Machine) bool {
		return v.caller.bootID != "" && m.Node != nil && m.Node.Status.NodeInfo.BootID == v.caller.bootID
	})
	isItsPod := func(p drain.Pod) bool {
		return p.Name == v.caller.pod && p.Namespace == cmp.Or(v.caller.namespace, p.Namespace)
	}
	if slices.Equal(onItsKernel, topology.Machines{t.machine}) || slices.ContainsFunc(t.preview.Pods, isItsPod) {
		out.refuse(fmt.Errorf("%w: this program's own pod runs on it; run the program on another node", ErrDependedOn))
	}
}

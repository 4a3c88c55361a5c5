package noderemove

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/address"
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
			out.refuse(fmt.Errorf("%w: it is the jump host to %s; use another", ErrDependedOn, m))
			return
		}
	}
}

// checkDoesNotRunTheCaller knows its own Node by the kernel's boot ID, which a container shares, or
// by its pod's name.
func checkDoesNotRunTheCaller(_ *survey, t *target, out *verdict) {
	if os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return
	}
	hostname, _ := os.Hostname()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	sameKernel := t.machine.Node != nil && len(boot) > 0 && t.machine.Node.Status.NodeInfo.BootID == strings.TrimSpace(string(boot))
	if sameKernel || slices.ContainsFunc(t.preview.Pods, func(p drain.Pod) bool { return p.Name == hostname }) {
		out.refuse(fmt.Errorf("%w: it runs this very program's pod; run it on another node", ErrDependedOn))
	}
}

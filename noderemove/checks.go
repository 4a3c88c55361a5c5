package noderemove

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/address"
	"github.com/kubenoderemove/kube-noderemove/internal/references"
)

func (v *survey) checkDrainCanSucceed(t *target) error {
	switch {
	case v.cfg.poweredOff && t.isReady():
		return fmt.Errorf("%w: node_powered_off is set, but its Node is Ready", ErrIdentity)
	case t.pending(StepDrain) && t.isUnreachable() && !v.cfg.allowUngraceful && !v.cfg.poweredOff:
		return fmt.Errorf("%w, so its pods cannot be stopped and may still run; bring its kubelet back, "+
			"or set allow_ungraceful_removal=true, or node_powered_off=true if the machine is off", ErrNodeUnreachable)
	}
	return nil
}

// checkSurvivorsAreIndependent refuses to cut the survivors off. Behind a dead target they are cut
// off already.
func (v *survey) checkSurvivorsAreIndependent() {
	var gone, alive address.Set
	for _, t := range v.targets {
		if t.holdsClusterUp() {
			gone = gone.With(t.own...)
			if t.isAlive() {
				alive = alive.With(t.own...)
			}
		}
	}
	var fatal, cutOff []string
	for _, ref := range v.referencesTo(gone, v.survivors()) {
		if ref.Kind != references.ComponentKubeconfig && (!ref.Sole || ref.Kind == references.KubeadmConfig || ref.Kind == references.Kubeconfig) {
			continue
		}
		if _, onTheLiving := references.Rewrite(ref.File, alive, v.successor); onTheLiving {
			fatal = append(fatal, ref.String())
		} else {
			cutOff = append(cutOff, ref.String())
		}
	}
	if len(fatal) > 0 {
		v.refuse("", fmt.Errorf("%w: survivors reach the cluster only through a target; point them at a load balancer or at a host "+
			"that stays, on the workers too, and restart what reads these: %s", ErrDependedOn, strings.Join(fatal, "; ")))
	}
	if len(cutOff) > 0 {
		v.warn("survivors reach the cluster only through a dead target, and stay cut off until this is corrected: %s", strings.Join(cutOff, "; "))
	}
}

func (t *target) isAlive() bool {
	if t.node != nil {
		return !t.isUnreachable() && !t.wasDrained()
	}
	for _, m := range t.members {
		if m.Healthy {
			return true
		}
	}
	return t.facts != nil && t.facts.KubeletActive
}

func (v *survey) checkNoTargetIsAJumpHost() {
	lister, ok := v.cfg.connector.(JumpHostLister)
	if !ok {
		return
	}
	for _, t := range v.targets {
		names := t.own.With(t.Name)
		if t.facts != nil {
			names = names.With(t.facts.Addresses...)
		}
		for _, m := range v.machines {
			if m.isTarget || m.holdsClusterUp() {
				if slices.ContainsFunc(lister.JumpHosts(m.Host), func(jump string) bool { return names.Has(jump) || sameLogin(jump, t.Address) }) {
					v.refuse(t.Name, fmt.Errorf("%w: it is the jump host to %s; use another", ErrDependedOn, m.Name))
					break
				}
			}
		}
	}
}

// sameLogin heeds the port, since one gateway may forward a port to each host.
func sameLogin(a, b string) bool {
	return !address.IsLocal(a) && address.Endpoint(a) == address.Endpoint(b)
}

// checkNoTargetRunsTheCaller knows its own Node by the kernel's boot ID, which a container shares,
// or by its pod's name.
func (v *survey) checkNoTargetRunsTheCaller() {
	if os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return
	}
	hostname, _ := os.Hostname()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	for _, t := range v.targets {
		sameKernel := t.node != nil && len(boot) > 0 && t.node.Status.NodeInfo.BootID == strings.TrimSpace(string(boot))
		if sameKernel || slices.ContainsFunc(t.preview.Pods, func(p drain.Pod) bool { return p.Name == hostname }) {
			v.refuse(t.Name, fmt.Errorf("%w: it runs this very program's pod; run it on another node", ErrDependedOn))
		}
	}
}

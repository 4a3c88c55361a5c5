package noderemove

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/address"
	"github.com/kubenoderemove/kube-noderemove/internal/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/references"
)

// checkSurvivorsAreIndependent refuses to cut the survivors off. Behind a dead target they are cut
// off already.
func (v *survey) checkSurvivorsAreIndependent(ctx context.Context) {
	var gone, alive address.Set
	for _, t := range v.targets {
		if t.holdsClusterUp() {
			gone = gone.With(t.own...)
			if t.isAlive() {
				alive = alive.With(t.own...)
			}
		}
	}
	if len(gone) == 0 {
		return
	}
	for _, name := range v.serverNames() {
		if ips := v.resolve(ctx, name); gone.HasAll(ips...) {
			if gone = gone.With(name); alive.HasAny(ips...) {
				alive = alive.With(name)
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
		v.refuse("", fmt.Errorf("%w: survivors reach the cluster only through a target; point them, or the name that they use, at a load "+
			"balancer or at a host that stays, on the workers too, and restart what reads these: %s", ErrDependedOn, strings.Join(fatal, "; ")))
	}
	if len(cutOff) > 0 {
		v.warn("survivors reach the cluster only through a dead target, and stay cut off until this is corrected: %s", strings.Join(cutOff, "; "))
	}
}

// serverNames are the names under which running components know the API.
func (v *survey) serverNames() (names address.Set) {
	names = names.With(references.Server(v.cluster.Values[clusterfacts.KubeProxy]))
	for _, m := range v.pillars() {
		if m.facts == nil {
			continue
		}
		for _, file := range m.facts.Settings() {
			if file.Kind == references.ComponentKubeconfig {
				names = names.With(references.Server(file.Content))
			}
		}
	}
	return slices.DeleteFunc(names, address.IsIP)
}

// resolve prefers a survivor's /etc/hosts, since a cluster's own name is often known only there.
func (v *survey) resolve(ctx context.Context, name string) []string {
	for _, m := range v.pillars() {
		if m.facts == nil {
			continue
		}
		if ips := m.facts.HostsEntries(name); len(ips) > 0 {
			return ips
		}
	}
	return lookUp(ctx, name)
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

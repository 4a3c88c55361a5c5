package noderemove

import (
	"fmt"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/references"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

func checkAnotherAPIServerRemains(v *survey, out *verdict) { out.refuse(v.facts.APIErr) }

// checkNobodyIsCutOff refuses to cut the remaining nodes off. Behind a dead target they are cut off already.
func checkNobodyIsCutOff(v *survey, out *verdict) {
	targets := v.facts.Targets.Where((*topology.Machine).IsControlPlaneOrEtcd)
	gone, alive := targets.Own(), targets.Where(isAlive).Own()
	for name, ips := range v.facts.Resolved {
		if gone.HasAll(ips...) {
			if gone = gone.With(name); alive.HasAny(ips...) {
				alive = alive.With(name)
			}
		}
	}
	var fatal, cutOff []string
	for _, ref := range v.facts.ReferencesTo(gone) {
		if kind := ref.Change.Kind; kind != references.ComponentKubeconfig && (!ref.Change.Sole || kind == references.KubeadmConfig || kind == references.Kubeconfig) {
			continue
		}
		if _, onTheLiving := references.Rewrite(ref.Change.File, alive, v.facts.Successor); onTheLiving {
			fatal = append(fatal, ref.String())
		} else {
			cutOff = append(cutOff, ref.String())
		}
	}
	if len(fatal) > 0 {
		out.refuse(fmt.Errorf("%w: survivors reach the cluster only through a target; point them, or the name that they use, at a load "+
			"balancer or at a host that stays, on the workers too, and restart what reads these: %s", ErrDependedOn, strings.Join(fatal, "; ")))
	}
	if len(cutOff) > 0 {
		out.warn(finding("cut-off", "other nodes reach the cluster only through a dead target, and stay cut off").remedy("correct %s", strings.Join(cutOff, "; ")))
	}
}

func isAlive(m *topology.Machine) bool {
	if m.Node != nil {
		return !m.IsUnreachable() && !m.WasDrained()
	}
	return m.HasHealthyMember() || m.Host != nil && m.Host.KubeletActive
}

package noderemove

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/kube/lease"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
)

// checkRights lists every missing right, so that none is found halfway through a run.
func checkRights(v *survey, out *verdict) {
	switch {
	case len(v.missingRights) > 0:
		out.refuse(fmt.Errorf("%w; grant this user: %s", ErrPermission, strings.Join(v.missingRights, ", ")))
	case v.facts.Forbidden != nil:
		out.refuse(fmt.Errorf("%w: %w", ErrPermission, v.facts.Forbidden))
	case v.rightsErr != nil:
		out.warn(finding.New("not-checked", "the API server did not report whether this user has every permission that the removal needs: %v", v.rightsErr))
	}
}

func (v *survey) neededRights() []kube.Right {
	rights := append(clusterfacts.Rights(), kube.Right{Verb: "patch", Resource: "nodes"})
	if !v.cfg.drainOnly && v.facts.Targets.Any((*topology.Machine).IsControlPlaneOrEtcd) {
		for verb, name := range map[string]string{"create": "", "get": lease.Name, "update": lease.Name} {
			rights = append(rights, kube.Right{Verb: verb, Group: "coordination.k8s.io", Resource: "leases", Namespace: lease.Namespace, Name: name})
		}
	}
	for _, s := range v.cfg.steps {
		if s.rights != nil && v.cfg.chooses(s) {
			rights = append(rights, slices.DeleteFunc(s.rights(v), func(r kube.Right) bool { return slices.Contains(rights, r) })...)
		}
	}
	return rights
}

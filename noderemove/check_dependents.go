package noderemove

import (
	"fmt"
	"maps"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/hostedit"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

func checkAnotherAPIServerRemains(v *survey, out *verdict) { out.refuse(v.facts.APIErr) }

// checkNobodyIsCutOff refuses to cut the remaining nodes off. Behind a dead target they are cut off already.
func checkNobodyIsCutOff(v *survey, out *verdict) {
	if !slices.ContainsFunc(v.targets, (*target).leavesService) {
		return
	}
	var redirected []string
	for _, t := range v.targets {
		redirected = append(redirected, text.Strings(v.redirects(t))...)
	}
	dependents := slices.DeleteFunc(slices.Clone(v.facts.Dependents), func(ref topology.Reference) bool { return slices.Contains(redirected, ref.String()) })
	out.refuse(refuseToCutOff(v.facts, dependents))
	if len(dependents) > 0 {
		out.warn(finding.New("cut-off", "other nodes reach the cluster only through a dead target, and will remain disconnected").
			WithRemedy("correct %s", text.Some(text.Strings(dependents), 10)))
	}
}

// leavesService is false if the run only drains the target.
func (t *target) leavesService() bool {
	return t.pending(StepAPIServer) || t.pending(StepEtcd) || t.pending(StepReset) || t.pending(StepDelete)
}

func refuseToCutOff(facts *gather.Facts, dependents []topology.Reference) error {
	var cut []string
	remedy := "point them, or the name that they use, at a load balancer or at a remaining host, and restart the programs that read them"
	for _, ref := range dependents {
		alive := facts.Targets.Where(func(m *topology.Machine) bool {
			return kubeletIsAlive(m) || ref.IsToEtcd() && m.HasHealthyMember() || !ref.IsToEtcd() && m.APIAnswers
		})
		if facts.Names(ref, alive...) {
			cut = append(cut, ref.String())
		}
	}
	if len(cut) == 0 {
		return nil
	}
	if slices.ContainsFunc(dependents, func(ref topology.Reference) bool { return hostedit.CanRedirect(facts, ref) }) {
		remedy += ", or set update_survivors=true to have the nodes' API proxies and kubelet.conf corrected first"
	}
	return fmt.Errorf("%w: other nodes would lose their connection to the cluster, because these settings point to no other working server: %s; %s",
		ErrDependedOn, text.Some(cut, 10), remedy)
}

// kubeletIsAlive means that a component which does not answer now may only be restarting.
func kubeletIsAlive(m *topology.Machine) bool {
	if m.Node != nil {
		return !m.IsUnreachable() && !m.WasDrained()
	}
	return m.Host != nil && m.Host.KubeletActive
}

// checkDependentsAreKnown refuses nothing: a host that is down must not keep another from being removed.
func checkDependentsAreKnown(v *survey, out *verdict) {
	if !slices.ContainsFunc(v.targets, (*target).leavesService) {
		return
	}
	unread := map[string][]string{}
	for _, m := range v.facts.Unread {
		why := fmt.Sprintf("only %d workers are read, unless update_survivors is set", gather.MaxLogins)
		switch {
		case m.Problem != nil:
			why = "reading them failed"
			if len(unread[why]) == 0 {
				unread[why] = append(unread[why], fmt.Sprintf("%s (%v)", m, m.Problem))
				continue
			}
		case v.cfg.connector == nil || m.Distribution() != nil:
			why = "there is no way to log in to them"
		case m.IsUnreachable():
			why = "their Nodes are unreachable"
		}
		unread[why] = append(unread[why], m.Name)
	}
	for _, why := range slices.Sorted(maps.Keys(unread)) {
		out.warn(finding.New("not-checked", "the settings of %s were not checked, because %s", text.Some(unread[why], 5), why).
			WithRemedy("make sure that those hosts can reach the cluster without the targets"))
	}
	for _, name := range v.facts.Unresolved() {
		out.warn(finding.New("not-checked", "nodes reach the cluster by the name %s, which cannot be resolved from here", name).About(name).
			WithRemedy("make sure that it resolves to a remaining host"))
	}
}

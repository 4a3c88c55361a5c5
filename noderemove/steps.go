package noderemove

import (
	"fmt"
	"slices"
	"strings"
)

// stepsFor decides, for each step that can apply to t, whether it has work to do.
func (v *survey) stepsFor(t *target) (steps []StepState) {
	add := func(step Step, tag string, decide func(*target) (Status, string)) {
		s := StepState{Step: step, Status: StatusSkipped, Detail: "left out by tags"}
		if v.cfg.chooses(tag) {
			s.Status, s.Detail = decide(t)
		}
		steps = append(steps, s)
	}
	add(StepCordon, tagPreRemove, onNode(v.decideCordon))
	add(StepDrain, tagPreRemove, onNode(v.decideDrain))
	add(StepVolumes, tagPreRemove, onNode(v.decideVolumes))
	if v.cfg.loadBalancerDelay > 0 {
		add(StepLoadBalancers, tagPreRemove, onNode(v.decideLoadBalancers))
	}
	if t.has(RoleEtcd) {
		add(StepEtcd, tagEtcd, v.decideEtcd)
	}
	if t.holdsClusterUp() {
		add(StepReferences, tagEtcd, v.decideReferences)
	}
	add(StepReset, tagReset, v.decideReset)
	add(StepDelete, tagPostRemove, onNode(func(t *target) (Status, string) { return StatusPending, "Node " + t.node.Name }))
	return steps
}

func onNode(decide func(*target) (Status, string)) func(*target) (Status, string) {
	return func(t *target) (Status, string) {
		switch {
		case t.node != nil:
			return decide(t)
		case slices.Equal(t.Roles, []Role{RoleEtcd}):
			return StatusSkipped, "the host is no Node"
		}
		return StatusAlreadyDone, "there is no Node " + t.nodeName()
	}
}

func (v *survey) decideCordon(t *target) (Status, string) {
	if t.node.Spec.Unschedulable {
		return StatusPending, "it is cordoned now, and stays so"
	}
	return StatusPending, ""
}

func (v *survey) decideDrain(t *target) (Status, string) {
	switch {
	case t.wasDrained():
		return StatusAlreadyDone, "by an earlier run"
	case v.cfg.poweredOff:
		return StatusPending, "taint out-of-service, evict once, wait for no pod"
	case t.isUnreachable():
		return StatusPending, "evict once, wait for no pod"
	}
	grace, tries := "their own grace period", fmt.Sprintf("%d tries", v.cfg.drainRetries+1)
	if v.cfg.gracePeriod >= 0 {
		grace = fmt.Sprintf("grace %.0fs", v.cfg.gracePeriod.Seconds())
	}
	if v.cfg.allowUngraceful || v.cfg.drainRetries == 0 {
		tries = "1 try"
	}
	return StatusPending, fmt.Sprintf("%s, %s of %gs", grace, tries, v.cfg.drainTimeout.Seconds())
}

// decideVolumes waits behind a machine that is off, too: the taint that frees its volumes is read
// from the Node, and would be lost with it.
func (v *survey) decideVolumes(t *target) (Status, string) {
	switch {
	case t.wasDrained():
		return StatusAlreadyDone, "by an earlier run"
	case v.cfg.allowUngraceful:
		return StatusSkipped, "allow_ungraceful_removal"
	}
	return StatusPending, fmt.Sprintf("wait up to %gs for them to detach", v.cfg.volumeTimeout.Seconds())
}

func (v *survey) decideLoadBalancers(*target) (Status, string) {
	return StatusPending, fmt.Sprintf("wait until %s after the cordon", v.cfg.loadBalancerDelay)
}

func (v *survey) decideEtcd(t *target) (Status, string) {
	var actions []string
	for _, c := range v.etcd {
		switch m, found := t.members[c.name]; {
		case found && m.Leader:
			actions = append(actions, "hand over leadership, remove member "+m.String())
		case found:
			actions = append(actions, "remove member "+m.String())
		}
	}
	if len(actions) == 0 {
		return StatusAlreadyDone, "it is no member"
	}
	return StatusPending, strings.Join(actions, "; ")
}

func (v *survey) decideReferences(t *target) (Status, string) {
	if v.cfg.updateSurvivors {
		return StatusPending, "correct the ConfigMaps and the survivors"
	}
	if t.node != nil || len(t.members) > 0 || slices.ContainsFunc(v.referencesTo(t.own, nil), v.corrects) {
		return StatusPending, "correct the ConfigMaps, report the rest"
	}
	return StatusAlreadyDone, ""
}

func (v *survey) decideReset(t *target) (Status, string) {
	switch {
	case v.cfg.poweredOff:
		return StatusSkipped, "node_powered_off"
	case !v.cfg.resetNodes:
		return StatusSkipped, "reset_nodes=false"
	case t.clean:
		return StatusAlreadyDone, "the host holds no CA of this cluster"
	}
	return StatusPending, "profile " + string(v.cfg.resetOptions(t.Host).Profile)
}

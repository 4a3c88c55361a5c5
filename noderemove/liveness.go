package noderemove

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

func (v *survey) checkDrainCanSucceed(t *target) error {
	if t.pending(StepDrain) && t.isUnreachable() && !v.cfg.allowUngraceful && !v.cfg.poweredOff {
		return fmt.Errorf("%w, so its pods cannot be stopped and may still run; bring its kubelet back, "+
			"or set allow_ungraceful_removal=true, or node_powered_off=true if the machine is off", ErrNodeUnreachable)
	}
	return nil
}

// checkIsReallyOff takes the caller's word only where nothing speaks against it.
func (v *survey) checkIsReallyOff(t *target) error {
	switch {
	case !v.cfg.poweredOff:
	case t.isReady():
		return doubt("node_powered_off is set, but its Node is Ready")
	case t.readyCondition() == corev1.ConditionFalse:
		return doubt("node_powered_off is set, but its kubelet still reports; if it has just gone off, try again in a minute")
	case t.hasHealthyMember():
		return doubt("node_powered_off is set, but its etcd member answers")
	}
	return nil
}

func (t *target) isAlive() bool {
	if t.node != nil {
		return !t.isUnreachable() && !t.wasDrained()
	}
	return t.hasHealthyMember() || t.facts != nil && t.facts.KubeletActive
}

func (t *target) hasHealthyMember() bool {
	for _, m := range t.members {
		if m.Healthy {
			return true
		}
	}
	return false
}

package noderemove

import (
	"errors"
	"fmt"

	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
)

// isUnsupported means that the distribution's own tools must do what the run was asked to do.
func (v *survey) isUnsupported(t *target) (server, reset bool) {
	d := t.machine.Distribution()
	if d == nil || !v.cfg.removes() {
		return false, false
	}
	etcdGiven := len(v.cfg.memberships)+len(v.cfg.etcdConfigs) > 0
	leaves := v.cfg.runs(StepAPIServer, StepEtcd, StepReferences, StepReset, StepDelete)
	return leaves && t.machine.IsDistributionServer() && (d.OwnsEtcd || !etcdGiven), t.pending(StepReset) && v.cfg.resetter == nil
}

func checkDistribution(v *survey, t *target, out *verdict) {
	switch server, reset := v.isUnsupported(t); {
	case server:
		d := t.machine.Distribution()
		out.refuse(reason.Mark(fmt.Errorf("it is a control-plane or etcd Node of %s, whose quorum cannot be checked here; "+
			"only drain it (--drain-only), and then %s", d.Name, d.Cleanup), errors.ErrUnsupported))
	case reset:
		d := t.machine.Distribution()
		out.refuse(reason.Mark(fmt.Errorf("it is a Node of %s, whose hosts cannot be reset here; "+
			"set reset_nodes=false to drain it and delete its Node, and then %s", d.Name, d.Cleanup), errors.ErrUnsupported))
	}
}

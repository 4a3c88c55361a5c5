package noderemove

import (
	"context"
	"fmt"

	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
)

// volumesStep waits behind a machine that is off, too: the taint that frees its volumes is read
// from the Node, and would be lost with it.
type volumesStep struct{ baseStep }

func (s *volumesStep) decide() (Status, string) {
	switch {
	case s.now().WasDrained() && !s.cfg.On(option.PoweredOff):
		return StatusAlreadyDone, "by an earlier run"
	case s.cfg.On(option.AllowUngraceful):
		return StatusSkipped, "allow_ungraceful_removal"
	}
	return StatusPending, fmt.Sprintf("wait up to %gs for them to detach", s.cfg.Time(option.VolumeDetachTimeout).Seconds())
}

func (s *volumesStep) check(out *verdict) {
	if !s.cfg.chooses(s.row) && s.will(evicts) && s.will(logsIn|deletesNode) {
		out.warn(finding.New("not-drained", "the tags skip the wait for volumes: they may still be attached when it is removed").
			WithRemedy("include the tag volumes"))
	}
}

func (s *volumesStep) act(ctx context.Context) (string, error) {
	return "", s.draining().AwaitVolumes(ctx)
}

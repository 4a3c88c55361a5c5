package noderemove

import (
	"context"
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/remaining"
)

// Reference is a setting that points at a target.
type Reference = remaining.Reference

// correctingStep is a part of each step that changes the settings of what remains.
type correctingStep struct {
	baseStep
	references []Reference
}

func (s *correctingStep) editor() remaining.Editor {
	note := func(r Reference) { s.references = append(s.references, r) }
	return remaining.Editor{Cluster: s.remaining, Target: s.machine, Guard: s.run.held.Check, Progress: s.progress, Note: note}
}

func (s *correctingStep) summarize(out *summary) {
	out.references = append(out.references, s.references...)
}

func (s *correctingStep) checkUndo(out *verdict) {
	if s.isOnRecord() {
		out.warn(finding.New("settings-stay", "settings that the removal has pointed at other servers are not changed back").
			WithRemedy("to use this host again, add it to them, for example with Kubespray's cluster.yml"))
	}
}

// redirectStep points the nodes that depend on the target at another API server, before the target's stops.
type redirectStep struct{ correctingStep }

func (s *redirectStep) applies() bool {
	return s.cfg.runs(redirects) && s.remaining.DescribeRedirect(s.machine) != ""
}

func (s *redirectStep) decide() (Status, string) {
	return StatusPending, s.remaining.DescribeRedirect(s.machine)
}

func (s *redirectStep) act(ctx context.Context) (string, error) {
	if err := s.remaining.AwaitSuccessor(ctx); err != nil {
		return "", err
	}
	s.findDependents(ctx)
	return s.editor().Redirect(ctx)
}

// referencesStep finds what still points at the target, corrects what it may, and reports the rest.
type referencesStep struct{ correctingStep }

func referenceRights(v *survey) []kube.Right { return v.remaining.Rights() }

func (s *referencesStep) applies() bool { return s.machine.IsControlPlaneOrEtcd() }

func (s *referencesStep) decide() (Status, string) {
	if work := s.remaining.DescribeCorrections(s.machine); work != "" {
		return StatusPending, work
	}
	return StatusAlreadyDone, ""
}

func (s *referencesStep) show(out *Target) {
	if s.isPending() && s.run == nil {
		out.references = s.remaining.References(s.machine, s.will(redirects))
	}
}

func (s *referencesStep) act(ctx context.Context) (string, error) {
	err := s.editor().CorrectAll(ctx)
	left := slices.DeleteFunc(slices.Clone(s.references), func(r Reference) bool { return r.Corrected })
	return fmt.Sprintf("%d corrected, %d left", len(s.references)-len(left), len(left)), err
}

func (s *referencesStep) summarize(out *summary) {
	s.correctingStep.summarize(out)
	if s.begun && s.editor().LeftToSearch() != "" {
		out.leave("%s", s.editor().LeftToSearch())
	}
}

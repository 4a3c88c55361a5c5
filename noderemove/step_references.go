package noderemove

import (
	"context"
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/remaining"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// Reference is a setting that points at a target.
type Reference = remaining.Reference

// correctingStep is a part of each step that changes the settings of what remains.
type correctingStep struct {
	baseStep
	references []Reference
}

func (s *correctingStep) editor() remaining.Editor {
	return remaining.Editor{Cluster: s.remaining, Target: s.machine, Guard: s.run.checkLock, Progress: s.progress}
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
	references, successor, err := s.editor().Redirect(ctx)
	s.references = references
	return text.Count(len(references), "setting") + " now point to " + successor, err
}

// referencesStep finds what still points at the target, corrects what it may, and reports the rest.
type referencesStep struct{ correctingStep }

func referenceRights(v *survey) (rights []kube.Right) {
	for _, s := range remaining.AlwaysCorrected {
		if v.facts.Targets.Any((*topology.Machine).IsControlPlaneOrEtcd) {
			rights = append(rights, kube.Right{Verb: "update", Resource: "configmaps", Namespace: s.Namespace, Name: s.Name})
		}
	}
	return rights
}

func (s *referencesStep) applies() bool { return s.machine.IsControlPlaneOrEtcd() }

func (s *referencesStep) decide() (Status, string) {
	switch m := s.machine; {
	case s.cfg.On(option.UpdateSurvivors):
		return StatusPending, "correct the ConfigMaps and the remaining hosts" + s.remaining.DescribeRestarts(m)
	case m.Node != nil || len(m.Members) > 0 || countCorrected(s.remaining.References(m, false)) > 0:
		return StatusPending, "correct the ConfigMaps, report the rest"
	}
	return StatusAlreadyDone, ""
}

func countCorrected(references []Reference) int {
	return len(slices.DeleteFunc(slices.Clone(references), func(r Reference) bool { return !r.Corrected }))
}

func (s *referencesStep) show(out *Target) {
	if s.isPending() && s.run == nil {
		out.references = s.remaining.References(s.machine, s.will(redirects))
	}
}

func (s *referencesStep) act(ctx context.Context) (_ string, err error) {
	s.references, err = s.editor().CorrectAll(ctx)
	corrected := countCorrected(s.references)
	return fmt.Sprintf("%d corrected, %d left", corrected, len(s.references)-corrected), err
}

func (s *referencesStep) summarize(out *summary) {
	s.correctingStep.summarize(out)
	if s.begun && s.editor().LeftToSearch() != "" {
		out.leave("%s", s.editor().LeftToSearch())
	}
}

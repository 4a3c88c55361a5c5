package noderemove

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/hostedit"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/references"
)

// corrections are the references that a step has dealt with.
type corrections []Reference

func (t *target) corrects(ref topology.Reference) bool {
	return hostedit.CanCorrect(t.facts, ref, t.cfg.On(option.UpdateSurvivors))
}

// correct corrects the references that the run is to correct, and notes all of them for the report.
func (c *corrections) correct(ctx context.Context, t *target, refs []topology.Reference) (err error) {
	for _, ref := range refs {
		corrected := false
		if t.corrects(ref) {
			corrected, err = t.editor(ref).Correct(ctx, ref)
		}
		*c = append(*c, t.publicReference(ref, corrected))
		if err != nil {
			return fmt.Errorf("%s: %w", ref, err)
		}
	}
	return nil
}

func (t *target) editor(ref topology.Reference) hostedit.Editor {
	return hostedit.Editor{
		Session: t.session, Facts: t.facts, Gone: t.facts.Gone(ref.Host, t.machine), Guard: t.run.checkLock, Progress: t.progress,
	}
}

func (t *target) publicReference(ref topology.Reference, corrected bool) Reference {
	p := Reference{Target: t.name, Place: ref.Change.Path, Edit: ref.Edit(), Corrected: corrected}
	if ref.Host != nil {
		p.Host = ref.Host.Name
	}
	return p
}

func describeRestarts(refs []topology.Reference) (description string) {
	hosts := map[string][]string{}
	for _, ref := range refs {
		if program := hostedit.Restarts(ref); program != "" {
			hosts[program] = append(hosts[program], ref.Host.Name)
		}
	}
	for _, program := range slices.Sorted(maps.Keys(hosts)) {
		description += fmt.Sprintf("; restarts %s on %s, one at a time", program, text.Some(hosts[program], 10))
	}
	return description
}

func (s *baseStep) warnThatSettingsStay(out *verdict) {
	if s.isOnRecord() {
		out.warn(finding.New("settings-stay", "settings that the removal has pointed at other servers are not changed back").
			WithRemedy("to use this host again, add it to them, for example with Kubespray's cluster.yml"))
	}
}

// redirectStep points the nodes that depend on the target at another API server, before the target's stops.
type redirectStep struct {
	baseStep
	corrections
}

// redirected are the settings that the step changes.
func (t *target) redirected() []topology.Reference {
	if !t.cfg.On(option.UpdateSurvivors) || !t.cfg.runs(redirects) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(t.facts.Dependents), func(ref topology.Reference) bool {
		return !t.facts.Names(ref, t.machine) || !hostedit.CanRedirect(t.facts, ref)
	})
}

func (s *redirectStep) applies() bool { return len(s.redirected()) > 0 }

func (s *redirectStep) decide() (Status, string) {
	refs := s.redirected()
	return StatusPending, "point " + text.Count(len(refs), "setting") + " at another API server" + describeRestarts(refs)
}

func (s *redirectStep) act(ctx context.Context) (string, error) {
	if err := s.awaitSuccessor(ctx); err != nil {
		return "", err
	}
	s.findDependents(ctx)
	refs := s.redirected()
	for _, ref := range refs {
		// All the targets go at once, so that no file is left naming only another of them.
		gone := s.facts.Gone(ref.Host, s.facts.Targets.Where((*topology.Machine).IsControlPlane)...)
		ref.Change = references.Redirect(ref.Change.File, gone, s.facts.Successor)
		corrected, err := s.editor(ref).Correct(ctx, ref)
		s.corrections = append(s.corrections, s.publicReference(ref, corrected))
		if err != nil {
			return "", fmt.Errorf("%s: %w", ref, err)
		}
	}
	return text.Count(len(refs), "setting") + " now point to " + s.facts.Successor, nil
}

func (s *redirectStep) summarize(out *summary) {
	out.references = append(out.references, s.corrections...)
}
func (s *redirectStep) checkUndo(out *verdict) { s.warnThatSettingsStay(out) }

// referencesStep finds what still points at the target, corrects what it may, and reports the rest.
type referencesStep struct {
	baseStep
	corrections
	unread topology.Machines
}

func referenceRights(v *survey) (rights []kube.Right) {
	for _, s := range hostedit.AlwaysCorrected {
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
		refs := slices.DeleteFunc(s.facts.ReferencesTo(m), func(ref topology.Reference) bool {
			return !s.corrects(ref) || ref.Change.Kind == references.KubeletConfig // the redirect names those
		})
		return StatusPending, "correct the ConfigMaps and the remaining hosts" + describeRestarts(refs)
	case m.Node != nil || len(m.Members) > 0 || slices.ContainsFunc(s.facts.ReferencesTo(m), s.corrects):
		return StatusPending, "correct the ConfigMaps, report the rest"
	}
	return StatusAlreadyDone, ""
}

func (s *referencesStep) show(out *Target) {
	if !s.isPending() || s.run != nil {
		return
	}
	redirected := text.Strings(s.redirected())
	for _, ref := range s.facts.ReferencesTo(s.machine) {
		out.references = append(out.references, s.publicReference(ref, s.corrects(ref) || slices.Contains(redirected, ref.String())))
	}
}

func (s *referencesStep) act(ctx context.Context) (string, error) {
	inCluster := topology.ClusterReferences(s.facts.Cluster, s.facts.Gone(nil, s.machine), s.facts.Successor)
	if err := s.correct(ctx, s.target, inCluster); err != nil {
		return "", err
	}
	hosts := s.session.HostsToRead(s.facts, topology.Machines{s.machine})
	if len(hosts) > 0 {
		s.progress("reading the settings of %s", text.Count(len(hosts), "host"))
	}
	s.session.ReadAgain(ctx, s.facts, hosts)
	s.unread = s.facts.MayName(topology.Machines{s.machine}).Where(func(m *topology.Machine) bool { return m.Host == nil })
	onHosts := slices.DeleteFunc(s.facts.ReferencesTo(s.machine), func(ref topology.Reference) bool { return ref.Host == nil })
	if err := s.correct(ctx, s.target, onHosts); err != nil {
		return "", err
	}
	corrected := map[bool]int{}
	for _, ref := range s.corrections {
		corrected[ref.Corrected]++
	}
	return fmt.Sprintf("%d corrected, %d left", corrected[true], corrected[false]), ctx.Err()
}

func (s *referencesStep) summarize(out *summary) {
	out.references = append(out.references, s.corrections...)
	if len(s.unread) > 0 {
		out.leave("The files of %s could not be read: search them for %s, in /etc/kubernetes, /etc/etcd.env and the local API proxy's settings.",
			text.Some(text.Strings(s.unread), 10), text.Some(s.facts.Gone(nil, s.machine), 3))
	}
}

func (s *referencesStep) checkUndo(out *verdict) { s.warnThatSettingsStay(out) }

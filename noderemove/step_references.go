package noderemove

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/hostedit"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/references"
)

func isControlPlaneOrEtcd(_ *survey, t *target) bool { return t.machine.IsControlPlaneOrEtcd() }

func referenceRights(v *survey) (rights []kube.Right) {
	for _, s := range hostedit.AlwaysCorrected {
		if v.facts.Targets.Any((*topology.Machine).IsControlPlaneOrEtcd) {
			rights = append(rights, kube.Right{Verb: "update", Resource: "configmaps", Namespace: s.Namespace, Name: s.Name})
		}
	}
	return rights
}

func (v *survey) corrects(ref topology.Reference) bool {
	return hostedit.CanCorrect(v.facts, ref, v.cfg.updateSurvivors)
}

func decideReferences(v *survey, t *target) (Status, string) {
	switch m := t.machine; {
	case v.cfg.updateSurvivors:
		refs := slices.DeleteFunc(v.facts.ReferencesTo(m), func(ref topology.Reference) bool {
			return !v.corrects(ref) || ref.Change.Kind == references.KubeletConfig // the step StepRedirect names those
		})
		return StatusPending, "correct the ConfigMaps and the remaining hosts" + describeRestarts(refs)
	case m.Node != nil || len(m.Members) > 0 || slices.ContainsFunc(v.facts.ReferencesTo(m), v.corrects):
		return StatusPending, "correct the ConfigMaps, report the rest"
	}
	return StatusAlreadyDone, ""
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

// correctReferences finds what still points at t, corrects what it may, and reports the rest.
func correctReferences(ctx context.Context, r *run, t *target) (string, error) {
	facts, gone := r.survey.facts, r.survey.facts.Gone(nil, t.machine)
	if err := correctAndRecord(ctx, r, t, StepReferences, topology.ClusterReferences(facts.Cluster, gone, facts.Successor)); err != nil {
		return "", err
	}
	hosts, read := facts.MayName(topology.Machines{t.machine}), r.parts.session.HostsToRead(facts, topology.Machines{t.machine})
	if len(read) > 0 {
		r.journal.progress(t.name, StepReferences, "reading the settings of %s", text.Count(len(read), "host"))
	}
	r.parts.session.ReadAgain(ctx, facts, read)
	if unread := hosts.Where(func(m *topology.Machine) bool { return m.Host == nil }); len(unread) > 0 {
		r.journal.followUps = append(r.journal.followUps, fmt.Sprintf("The files of %s could not be read: search them for %s, in /etc/kubernetes, /etc/etcd.env and the local "+
			"API proxy's settings.", text.Some(text.Strings(unread), 10), text.Some(gone, 3)))
	}
	onHosts := slices.DeleteFunc(facts.ReferencesTo(t.machine), func(ref topology.Reference) bool { return ref.Host == nil })
	if err := correctAndRecord(ctx, r, t, StepReferences, onHosts); err != nil {
		return "", err
	}
	corrected := map[bool]int{}
	for _, ref := range r.journal.references {
		if ref.Target == t.name {
			corrected[ref.Corrected]++
		}
	}
	return fmt.Sprintf("%d corrected, %d left", corrected[true], corrected[false]), ctx.Err()
}

// correctEtcdManifests comes before the member leaves. The edit restarts another host's etcd, which
// three members tolerate and the two that remain would not. A member with data ignores the setting.
func correctEtcdManifests(ctx context.Context, r *run, t *target) error {
	return correctAndRecord(ctx, r, t, StepEtcd, slices.DeleteFunc(r.survey.facts.ReferencesTo(t.machine), func(ref topology.Reference) bool {
		return ref.Change.Kind != references.EtcdManifest
	}))
}

// correctAndRecord corrects the references that the run is to correct, and notes them for the report. What an
// earlier step leaves, the step StepReferences finds again.
func correctAndRecord(ctx context.Context, r *run, t *target, step Step, refs []topology.Reference) (err error) {
	for _, ref := range refs {
		corrected := false
		if r.survey.corrects(ref) {
			corrected, err = r.editor(t, step, ref).Correct(ctx, ref)
		}
		if corrected || step == StepReferences {
			r.journal.references = append(r.journal.references, publicReference(ref, t, corrected))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", ref, err)
		}
	}
	return nil
}

func (r *run) editor(t *target, step Step, ref topology.Reference) hostedit.Editor {
	return hostedit.Editor{
		Session: r.parts.session, Facts: r.survey.facts, Gone: r.survey.facts.Gone(ref.Host, t.machine), Guard: r.checkLock,
		Progress: func(format string, args ...any) { r.journal.progress(t.name, step, format, args...) },
	}
}

func publicReference(ref topology.Reference, t *target, corrected bool) Reference {
	p := Reference{Target: t.name, Place: ref.Change.Path, Edit: ref.Edit(), Corrected: corrected}
	if ref.Host != nil {
		p.Host = ref.Host.Name
	}
	return p
}

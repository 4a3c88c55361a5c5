package noderemove

import (
	"context"
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/hostedit"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/references"
)

// redirects are the settings that the run points at another API server before the target's stops.
func (v *survey) redirects(t *target) []topology.Reference {
	return slices.DeleteFunc(slices.Clone(v.facts.Dependents), func(ref topology.Reference) bool {
		return !v.facts.Names(ref, t.machine) || !v.cfg.updateSurvivors || !v.cfg.runs(StepRedirect) || !hostedit.CanRedirect(v.facts, ref)
	})
}

func hasRedirects(v *survey, t *target) bool { return len(v.redirects(t)) > 0 }

func decideRedirect(v *survey, t *target) (Status, string) {
	refs := v.redirects(t)
	return StatusPending, "point " + text.Count(len(refs), "setting") + " at another API server" + describeRestarts(refs)
}

func redirect(ctx context.Context, r *run, t *target) (string, error) {
	facts := r.survey.facts
	if err := awaitSuccessor(ctx, r); err != nil {
		return "", err
	}
	findDependents(ctx, r, t)
	refs := r.survey.redirects(t)
	for _, ref := range refs {
		// All the targets go at once, so that no file is left naming only another of them.
		ref.Change = references.Redirect(ref.Change.File, facts.Gone(ref.Host, facts.Targets.Where((*topology.Machine).IsControlPlane)...), facts.Successor)
		corrected, err := r.editor(t, StepRedirect, ref).Correct(ctx, ref)
		if r.journal.references = append(r.journal.references, publicReference(ref, t, corrected)); err != nil {
			return "", fmt.Errorf("%s: %w", ref, err)
		}
	}
	return text.Count(len(refs), "setting") + " now point to " + facts.Successor, nil
}

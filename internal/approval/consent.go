package approval

import (
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
)

// Consent says which losses a person has accepted, in any of the ways that there are.
type Consent struct {
	Options option.Values
	// HasDigest means that the plan has to match an approved digest.
	HasDigest bool
	// IsRunning is false while a plan is built, when nobody has been asked yet. Afterwards, Shown has
	// the losses of that plan.
	IsRunning bool
	Shown     []finding.Finding
	// IsDead reports whether a target's kubelet is silent now. For the name "", any target counts.
	IsDead func(target string) bool
}

const byDigest = "digest"

// isApproved means that a person agrees to what the plan shows, and to no more than that.
func (c Consent) isApproved() bool { return !c.Options.On(option.SkipConfirmation) || c.HasDigest }

// AcceptedBy names what has accepted a loss, or returns "".
func (c Consent) AcceptedBy(loss finding.Finding) string {
	hasHappened := c.IsDead(loss.Node) && finding.KindOf(loss.Code).Has(finding.CausedByDeath)
	// With serial, a pod may have moved here from an earlier target, under which the plan shows its loss.
	wasShown := !c.IsRunning || slices.ContainsFunc(c.Shown, loss.HasSubjectOf)
	switch {
	case loss.IsAmong(c.Options.List(option.AcceptLosses)):
		return option.AcceptLosses.Name
	case hasHappened && c.Options.On(option.PoweredOff):
		return option.PoweredOff.Name
	case hasHappened && c.Options.On(option.AllowUngraceful):
		return option.AllowUngraceful.Name
	case wasShown && c.HasDigest:
		return byDigest
	case wasShown && c.IsRunning && c.isApproved():
		return "confirmation"
	}
	return ""
}

// Accepts leaves out the digest while a plan is built, where it would accept a loss that the approved
// plan avoids by waiting.
func (c Consent) Accepts(loss finding.Finding) bool {
	by := c.AcceptedBy(loss)
	return by != "" && (c.IsRunning || by != byDigest)
}

// Judge notes in each loss how it was accepted, and fails if any was not.
func (c Consent) Judge(findings []finding.Finding) error {
	for i, f := range findings {
		if f.IsLoss() {
			findings[i].AcceptedBy = c.AcceptedBy(f)
		}
	}
	refused := finding.Where(findings, func(f finding.Finding) bool { return f.IsLoss() && f.AcceptedBy == "" })
	if len(refused) == 0 || !c.IsRunning && c.isApproved() {
		return nil
	}
	err := markIfPermanent(refused, &finding.LossError{Losses: refused})
	if c.isApproved() {
		err = fmt.Errorf("%w: %w", reason.ErrPlanOutdated, err)
	}
	return err
}

// RefuseForbidden is fail_on_warnings. It refuses once for each code.
func (c Consent) RefuseForbidden(findings []finding.Finding, refuse func(target string, err error)) {
	forbidden := c.Options.List(option.FailOnWarnings)
	for _, group := range finding.ByCode(findings) {
		code, node := group[0].Code, group[0].Node
		if !slices.Contains(forbidden, code) && !slices.Contains(forbidden, "true") {
			continue
		}
		if slices.ContainsFunc(group, func(f finding.Finding) bool { return f.Node != node }) {
			node = ""
		}
		refuse(node, markIfPermanent(group, fmt.Errorf("%w: [%s] %s", reason.ErrWarnings, code, finding.Fold(group))))
	}
}

// markIfPermanent makes err permanent, unless each of the findings can pass by itself.
func markIfPermanent(findings []finding.Finding, err error) error {
	if slices.ContainsFunc(findings, func(f finding.Finding) bool { return !finding.KindOf(f.Code).Has(finding.Passes) }) {
		return reason.Mark(err, reason.ErrPermanent)
	}
	return err
}

package noderemove

import (
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

// Finding is a loss or a notice.
type Finding = finding.Finding

// FindingCodes returns the codes that a [Finding] of this version can have, sorted.
func FindingCodes() (codes []string) {
	for _, kind := range finding.Kinds() {
		codes = append(codes, kind.Code)
	}
	slices.Sort(codes)
	return codes
}

// allFindings are those of the checks, the drains and the resets.
func (v *survey) allFindings() []Finding {
	all := slices.Clone(v.findings)
	for _, t := range v.targets {
		all = finding.Add(all, t.name, slices.Concat(t.preview.Findings, t.inspection.Findings)...)
	}
	return all
}

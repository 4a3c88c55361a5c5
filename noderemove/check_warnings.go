package noderemove

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

// ErrWarnings means that the plan has a finding that [Builder.FailOnWarnings] names.
var ErrWarnings = errors.New("fail_on_warnings forbids a finding of the plan")

// FailOnWarnings makes Build refuse, with [ErrWarnings], a plan that has a
// finding with one of these codes, or with any code if none is given. Run checks
// again before any change. A code that is not in [FindingCodes] is an
// [ErrInvalid]. A later call replaces an earlier one. The default is false.
func (b *Builder) FailOnWarnings(on bool, codes ...string) *Builder {
	b.cfg.failsOnWarnings, b.cfg.failingCodes = on, slices.Clone(codes)
	return b
}

func (c *config) badFailingCodes() error {
	unknown := slices.DeleteFunc(slices.Clone(c.failingCodes), func(code string) bool { return slices.Contains(FindingCodes(), code) })
	if len(unknown) == 0 {
		return nil
	}
	return fmt.Errorf("fail_on_warnings: no finding has the code %q; the codes are %s", unknown[0], strings.Join(FindingCodes(), ", "))
}

// refuseForbiddenFindings follows the checks, because it judges what they have found.
func (v *survey) refuseForbiddenFindings(refusals *problems) {
	if !v.cfg.failsOnWarnings {
		return
	}
	for _, group := range finding.ByCode(v.allFindings()) {
		code, node := group[0].Code, group[0].Node
		if len(v.cfg.failingCodes) > 0 && !slices.Contains(v.cfg.failingCodes, code) {
			continue
		}
		if slices.ContainsFunc(group, func(f Finding) bool { return f.Node != node }) {
			node = ""
		}
		err := fmt.Errorf("%w: [%s] %s", ErrWarnings, code, finding.Fold(group))
		if !finding.KindOf(code).Has(finding.Passes) {
			err = reason.Mark(err, ErrPermanent)
		}
		refusals.refuse(node, err)
	}
}

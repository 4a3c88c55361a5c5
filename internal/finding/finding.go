// Package finding has the one type in which every check reports, and the table of its codes.
package finding

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// Severity says whether a finding predicts a loss.
type Severity string

// The severities. A loss happens only if a person has accepted it.
const (
	Loss   Severity = "loss"
	Notice Severity = "notice"
)

// Finding is what a check or a step has to say about a removal. Its text is safe to print on a terminal.
type Finding struct {
	// Code says what kind of finding it is. Codes are stable, and later versions may add some.
	Code     string   `json:"code"`
	Severity Severity `json:"severity"`
	// Node is the target's name, and empty for a finding about the run as a whole.
	Node string `json:"node,omitempty"`
	// Object names what the finding is about: a kind and a name, such as "Deployment default/web", or a path.
	Object string `json:"object,omitempty"`
	// Message and Remedy are for people. Their wording may change.
	Message string `json:"message"`
	Remedy  string `json:"remedy,omitempty"`
	// AcceptedBy names the option or the answer that has accepted a loss, such as "accept_losses".
	AcceptedBy string `json:"acceptedBy,omitempty"`
}

// New returns a finding that has the usual severity of its code.
func New(code, format string, args ...any) Finding {
	return Finding{Code: code, Severity: KindOf(code).Severity, Message: text.Line(fmt.Sprintf(format, args...))}
}

// About returns the finding with this object.
func (f Finding) About(object string) Finding {
	f.Object = text.Line(object)
	return f
}

// WithRemedy returns the finding with this remedy.
func (f Finding) WithRemedy(format string, args ...any) Finding {
	f.Remedy = text.Line(fmt.Sprintf(format, args...))
	return f
}

// AsNotice returns the finding as a notice, for a case in which its code loses nothing.
func (f Finding) AsNotice() Finding {
	f.Severity = Notice
	return f
}

// IsLoss reports whether the finding needs to be accepted.
func (f Finding) IsLoss() bool { return f.Severity == Loss }

// IsSameAs reports whether two findings say the same. The numbers in the message of a loss may change.
func (f Finding) IsSameAs(other Finding) bool {
	return f == other || f.IsLoss() && other.IsLoss() && f.Node == other.Node && f.HasSubjectOf(other)
}

// HasSubjectOf reports whether two findings have the same code and object, on whichever Node.
func (f Finding) HasSubjectOf(other Finding) bool {
	return f.Code == other.Code && f.Object == other.Object
}

// String returns the message and the remedy as one line.
func (f Finding) String() string { return text.Line(strings.TrimSuffix(f.Message+"; "+f.Remedy, "; ")) }

// Add appends findings about a node to a list, unless it has them already. It escapes their text and
// fills in a missing severity, so they may come from any component.
func Add(list []Finding, node string, findings ...Finding) []Finding {
	for _, f := range findings {
		f.Node, f.Severity = node, cmp.Or(f.Severity, KindOf(f.Code).Severity)
		f.Object, f.Message, f.Remedy = text.Line(f.Object), text.Line(f.Message), text.Line(f.Remedy)
		if !slices.Contains(list, f) {
			list = append(list, f)
		}
	}
	return list
}

// Where returns the findings for which keep is true.
func Where(list []Finding, keep func(Finding) bool) (kept []Finding) {
	for _, f := range list {
		if keep(f) {
			kept = append(kept, f)
		}
	}
	return kept
}

// On returns the findings about one node, or about the run as a whole if node is "".
func On(list []Finding, node string) []Finding {
	return Where(list, func(f Finding) bool { return f.Node == node })
}

// ByCode groups findings by their code, in the order of the table of codes.
func ByCode(list []Finding) (groups [][]Finding) {
	for _, f := range list {
		if !slices.ContainsFunc(groups, func(group []Finding) bool { return group[0].Code == f.Code }) {
			groups = append(groups, Where(list, func(other Finding) bool { return other.Code == f.Code }))
		}
	}
	kinds := Kinds()
	place := func(group []Finding) int {
		return slices.IndexFunc(kinds, func(k Kind) bool { return k.Code == group[0].Code })
	}
	slices.SortStableFunc(groups, func(a, b []Finding) int { return place(a) - place(b) })
	return groups
}

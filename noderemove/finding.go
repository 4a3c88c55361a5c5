package noderemove

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/text"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// Finding is a warning in structured form.
type Finding struct {
	// Code says what kind of finding it is. Codes are stable, and later versions may add some.
	Code string `json:"code"`
	// Node is the target's name, and empty for a finding about the run as a whole.
	Node string `json:"node,omitempty"`
	// Object names what the finding is about, such as a pod, a path or another host.
	Object string `json:"object,omitempty"`
	// Message and Remedy are for people. Their wording may change.
	Message string `json:"message"`
	Remedy  string `json:"remedy,omitempty"`
}

// String returns the message and the remedy as one line that is safe to print
// on a terminal.
func (f Finding) String() string { return text.Line(strings.TrimSuffix(f.Message+"; "+f.Remedy, "; ")) }

func finding(code, format string, args ...any) Finding {
	return Finding{Code: code, Message: text.Line(fmt.Sprintf(format, args...))}
}

func (f Finding) about(object string) Finding {
	f.Object = text.Line(object)
	return f
}

func (f Finding) remedy(format string, args ...any) Finding {
	f.Remedy = text.Line(fmt.Sprintf(format, args...))
	return f
}

func warningsAbout(node string, findings []Finding) (warnings []string) {
	for _, f := range findings {
		if f.Node == node {
			warnings = append(warnings, f.String())
		}
	}
	return warnings
}

// allFindings are those of the checks, the drains and the resets.
func (v *survey) allFindings() []Finding {
	all := slices.Clone(v.findings)
	for _, t := range v.targets {
		all = append(append(all, drainFindings(t)...), resetFindings(t.name, t.inspection.Findings, t.inspection.Warnings)...)
	}
	return all
}

func drainFindings(t *target) (findings []Finding) {
	for _, f := range t.preview.Findings {
		f.Node = t.name
		findings = append(findings, Finding(f))
	}
	return findings
}

// resetFindings also takes the bare warnings of a resetter that gives no findings.
func resetFindings(node string, given []reset.Finding, warnings []string) (findings []Finding) {
	for _, f := range given {
		findings = append(findings, Finding{Code: f.Code, Node: node, Object: text.Line(f.Object), Message: text.Line(f.Message), Remedy: text.Line(f.Remedy)})
	}
	for _, warning := range warnings {
		if len(given) == 0 {
			findings = append(findings, Finding{Code: "resetter", Node: node, Message: text.Line(warning)})
		}
	}
	return findings
}

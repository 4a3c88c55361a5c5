package preview

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

// entry is the one finding of a code about an object, with the pods that share it.
type entry struct {
	finding.Finding
	pods []string
}

// add notes a finding, and puts the names of the pods before its message.
func (t *Target) add(f finding.Finding, about ...pods.Pod) {
	i := slices.IndexFunc(t.found, func(e entry) bool { return e.HasSubjectOf(f) && e.Severity == f.Severity })
	if i < 0 {
		i, t.found = len(t.found), append(t.found, entry{Finding: f})
	}
	for _, p := range about {
		t.mentioned.Insert(p.ID())
		t.found[i].pods = append(t.found[i].pods, p.ID().String())
	}
}

// notice is add, unless another finding is about the pod already.
func (t *Target) notice(f finding.Finding, p pods.Pod) {
	if !t.mentioned.Has(p.ID()) {
		t.add(f, p)
	}
}

// strand notes that the pod's replacement is not expected to become ready, so that nothing waits for it.
func (t *Target) strand(p pods.Pod) {
	if p.IsReplicated() && !slices.Contains(t.Stranded, p.Object()) {
		t.Stranded = append(t.Stranded, p.Object())
	}
}

// shareStranded keeps one target from waiting for the pods that another strands.
func (f *facts) shareStranded() {
	all := sets.New[string]()
	for _, t := range f.targets {
		all.Insert(t.Stranded...)
	}
	for _, t := range f.targets {
		t.Stranded = sets.List(all)
	}
}

// leave notes what a person has to do once the node has gone for good.
func (t *Target) leave(format string, args ...any) {
	if line := text.Line(fmt.Sprintf(format, args...)); !t.Temporary && !slices.Contains(t.LeftToDo, line) {
		t.LeftToDo = append(t.LeftToDo, line)
	}
}

// addUnlessTemporary notes data that stays on the node, which is only out of reach if the node returns.
func (t *Target) addUnlessTemporary(f finding.Finding, whileAway string) {
	if t.Temporary {
		f = finding.New(f.Code, "%s", whileAway).About(f.Object).WithRemedy("put the node back in service soon").AsNotice()
	}
	t.add(f)
}

// Findings returns all that has been found.
func (t *Target) Findings() (all []finding.Finding) {
	for _, e := range t.found {
		if len(e.pods) > 0 {
			e.Message = text.Some(e.pods, finding.Few) + ": " + e.Message
		}
		all = finding.Add(all, t.Node, e.Finding)
	}
	return all
}

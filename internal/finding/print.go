package finding

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// Few is how many findings of one code are spelled out.
const Few = 3

// Fold returns one sentence for findings of one code: their number, the first few objects, and the first in full.
func Fold(group []Finding) string {
	if len(group) == 1 {
		return group[0].String()
	}
	var objects []string
	for _, f := range group {
		if f.Object != "" && !slices.Contains(objects, f.Object) {
			objects = append(objects, f.Object)
		}
	}
	about := ""
	if len(objects) > 0 {
		about = ", about " + text.Some(objects, Few)
	}
	return fmt.Sprintf("%d findings%s. The first: %s", len(group), about, group[0])
}

// InFull lists every loss, with how it was accepted or else how to avoid it. Losses that share a
// remedy are followed by it once.
func InFull(losses []Finding) (lines []string) {
	losses = slices.Concat(ByCode(losses)...)
	for i, f := range losses {
		line := "  ! [" + f.Code + "] " + text.Line(strings.TrimPrefix(f.Node+": ", ": ")+f.Message)
		nextHasIt := i+1 < len(losses) && losses[i+1].Remedy == f.Remedy && losses[i+1].AcceptedBy == ""
		switch {
		case f.AcceptedBy != "":
			lines = append(lines, line+" (accepted by "+f.AcceptedBy+")")
		case f.Remedy == "" || nextHasIt:
			lines = append(lines, line)
		default:
			lines = append(lines, line, "    To avoid it: "+f.Remedy)
		}
	}
	return lines
}

// Notices names every object. Of many notices with one code, it spells out only the first, unless all are asked for.
func Notices(notices []Finding, all bool) (lines []string) {
	for _, group := range ByCode(notices) {
		var others []string
		for i, f := range group {
			if i == 0 || len(group) <= Few || all || f.Object == "" {
				lines = append(lines, "  - "+text.Line("["+f.Code+"] "+f.String()))
			} else {
				others = append(others, f.Object)
			}
		}
		if len(others) > 0 {
			lines = append(lines, "    Likewise: "+text.Line(strings.Join(others, ", ")))
		}
	}
	return lines
}

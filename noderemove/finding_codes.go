package noderemove

import (
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/text"
)

// lossCodes are the findings that predict a loss, of data or work first and then of service. A printed
// plan shows them first, in this order.
var lossCodes = []string{drain.CodeLastCopy, drain.CodeJobLosesWork, drain.CodeDoNotDisrupt, drain.CodeAllReplicas, drain.CodeNoRoom}

// findingCodes are all the codes. A test compares them with the manual.
var findingCodes = slices.Concat(lossCodes, []string{
	// The drain
	drain.CodeBudget, drain.CodeSeveralBudgets, drain.CodeCannotSurge, drain.CodeGracePeriodCut, drain.CodeWebhook,
	drain.CodeStaleAttachment, drain.CodeNodeFinalizer, drain.CodeNotReady, drain.CodeNotChecked,

	// The checks and the steps
	"address-differs", "api-server-not-stopped", "budgets-bypassed", "calico-record", "caller", "cut-off",
	"etcd-alarm", "etcd-even-members", "etcd-single-member", "foreign-etcd", "hook-failed", "name-will-be-lost",
	"no-grace-period", "no-node", "not-drained", "not-reset", "out-of-service", "pods-left", "pods-returned",
	"reboot-loses-quorum", "resetter", "settings-stay", "stays-cordoned", "stays-in-etcd", "uncordoned", "ungraceful",
	"unknown-history", "unplanned-loss", "unreachable",

	// The reset
	"address-stays", "cni-stays", "etcd-snapshot", "etcd-stays", "foreign-files", "ipvs-stays", "kubeadm-failed",
	"kubeadm-skipped", "no-cri-client", "no-name-server", "packaged-files", "read-only", "routes-stay",
	"rules-stay", "runtime-silent", "runtime-stays", "still-trusted", "tags-overridden", "unexpected-file",
	"unit-killed", "volume-holds-cluster-files", "volume-kept",
})

// temporaryCodes are the findings that may go away with no change by a person.
var temporaryCodes = []string{
	drain.CodeJobLosesWork, drain.CodeDoNotDisrupt, drain.CodeAllReplicas, drain.CodeNoRoom, drain.CodeBudget,
	drain.CodeWebhook, drain.CodeStaleAttachment, drain.CodeNotReady, drain.CodeNotChecked,
}

// FindingCodes returns the codes that a [Finding] of this version can have, sorted.
func FindingCodes() []string { return slices.Sorted(slices.Values(findingCodes)) }

// byCode groups findings by their code. Losses come first, and the rest keep their order.
func byCode(findings []Finding) (groups [][]Finding) {
	place := map[string]int{}
	for _, f := range findings {
		if _, seen := place[f.Code]; !seen {
			place[f.Code], groups = len(groups), append(groups, nil)
		}
		groups[place[f.Code]] = append(groups[place[f.Code]], f)
	}
	rank := func(group []Finding) int {
		if i := slices.Index(lossCodes, group[0].Code); i >= 0 {
			return i
		}
		return len(lossCodes)
	}
	slices.SortStableFunc(groups, func(a, b []Finding) int { return rank(a) - rank(b) })
	return groups
}

// fewFindings is how many findings of one code are spelled out.
const fewFindings = 3

// folded is one sentence for findings of one code: their number, the first few objects, and the first in full.
func folded(group []Finding) string {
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
		about = ", about " + text.Some(objects, fewFindings)
	}
	return fmt.Sprintf("%d findings%s. The first: %s", len(group), about, group[0])
}

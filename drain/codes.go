package drain

import "github.com/kubenoderemove/kube-noderemove/internal/finding"

// The codes of findings.
const (
	CodeBudget          = finding.Budget
	CodeNoRoom          = finding.NoRoom
	CodeLastCopy        = finding.LastCopy
	CodeAllReplicas     = finding.AllReplicas
	CodeJobLosesWork    = finding.JobLosesWork
	CodeDoNotDisrupt    = finding.DoNotDisrupt
	CodeStaleAttachment = finding.StaleAttachment
	CodeNodeFinalizer   = finding.NodeFinalizer
	CodeNotChecked      = finding.NotChecked
)

package drain

// A rank is a pod's place in the order of evictions. Pods that others depend on go later.
type rank int

const (
	ordinaryPod rank = iota
	criticalPod
	webhookPod // evictions, or the creation of replacements, fail without it
)

// order tells which ranks have to wait for other pods.
type order [webhookPod + 1]bool

func (e *eviction) order() (waits order) {
	for _, d := range e.waiting {
		if !e.outstanding(d) {
			continue
		}
		// A budget may be waiting for a later pod to leave, as a storage operator's does for its users.
		held := !e.eager() && d.onlyHeldByBudget()
		if d.rank < criticalPod && !held {
			waits[criticalPod] = true
		}
		// A held pod needs the webhook when its turn comes, which is soon if its budget is recovering.
		if d.rank < webhookPod && (!held || len(d.budgets) == 1 && d.budgets[0].recovering()) {
			waits[webhookPod] = true
		}
	}
	return waits
}

func (d *departure) onlyHeldByBudget() bool {
	return !d.asking && !d.accepted() && d.pod.DeletionTimestamp == nil && !d.awaited && d.surgeWait == "" &&
		d.answer != refusedByAdmission && d.answer != webhookDown && d.budgets.hold(d.pod)
}

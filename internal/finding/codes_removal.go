package finding

var removalKinds = []Kind{
	{"no-grace-period", Notice, 0, "`drain_grace_period` is 0, so pods are killed at once."},
	{"ungraceful", Notice, 0, "With `allow_ungraceful_removal`, the removal continues even if pods or volumes are left."},
	{"budgets-bypassed", Notice, 0, "With `drain_disable_eviction`, pods can be deleted against their PodDisruptionBudgets."},
	{"unreachable", Notice, 0, "The Node is unreachable. Its pods may still run after their replacements start."},
	{"pods-left", Notice, 0, "Pods were still on the Node when a wait ended."},
	{"pods-returned", Notice, 0, "Pods came back to the Node in spite of the cordon."},
	{"unplanned-loss", Notice, 0, "A pod arrived after the plan was made and lost its `emptyDir` data."},
	{NotChecked, Notice, Passes, "A check lacked a permission or got no answer, from the API, etcd or a host. The message " +
		"says which check."},
	{"not-drained", Notice, 0, "The tags skip the drain or the wait for volumes. Or a kubelet runs without a Node, so its " +
		"pods cannot be evicted."},
	{"not-reset", Notice, 0, "The host is not reset, so its kubelet can register again."},
	{"no-node", Notice, 0, "A host in the inventory has no Node."},
	{"address-differs", Notice, 0, "The inventory and the Node have different addresses for a host."},
	{"hook-failed", Notice, 0, "A step is done, but your hook after it failed."},
	{"caller", Notice, 0, "A warning about the inventory, or one from `WithWarning`."},
	{"uncordoned", Notice, 0, "The run stopped, and put the Node back in service."},
	{"out-of-service", Notice, 0, "The Node keeps the `out-of-service` taint."},
	{"stays-cordoned", Notice, 0, "Nothing shows that a run cordoned the Node, so it is not uncordoned."},
}

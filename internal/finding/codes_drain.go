package finding

var drainKinds = []Kind{
	{LastCopy, Loss, CausedByDeath, "Data exists only on the targets: a PersistentVolume, the last healthy replica of a " +
		"Longhorn volume, or a Rook OSD or monitor."},
	{DeletedWithNode, Loss, 0, "Deleting the Node makes something else delete data or the machine: the Node owns a " +
		"PersistentVolume, or has TopoLVM's or Karpenter's finalizer."},
	{BarePod, Loss, CausedByDeath, "A pod that runs for ever has no controller, so nothing recreates it."},
	{DoNotDisrupt, Loss, Passes | CausedByDeath, "A pod or the Node is marked against eviction."},
	{JobLosesWork, Loss, Passes | CausedByDeath, "A Job's running pod would be evicted. The message says whether the Job " +
		"would then fail permanently."},
	{NoRoom, Loss, Passes | CausedByDeath, "The evicted pods do not fit on the remaining nodes."},
	{ManagedNode, Loss, 0, "Cluster API or a like controller owns the Node. The finding names the object to delete instead."},
	{LastReflector, Loss, CausedByDeath, "The targets are Calico's only route reflectors."},
	{"all-replicas", Notice, Passes, "Every ready pod of a controller or a Service is on the targets, and no surge covers " +
		"it. A single replica counts too."},
	{"budget", Notice, Passes, "A PodDisruptionBudget allows no eviction now, and no surge covers it."},
	{"several-budgets", Notice, 0, "Two PodDisruptionBudgets select one pod. The API never evicts such a pod."},
	{"cannot-surge", Notice, 0, "A pod needs a surge, but [cannot have one](drain.md#pods-that-cannot-surge)."},
	{"grace-period-cut", Notice, 0, "A pod's own grace period is longer than `drain_grace_period`."},
	{"webhook", Notice, Passes, "An admission webhook that must approve evictions or new pods is down, or runs only on the " +
		"targets."},
	{"stale-attachment", Notice, Passes, "No pod uses a VolumeAttachment, so the wait for volumes may not end."},
	{"not-ready", Notice, Passes, "The Node is not Ready, so its pods may never stop."},
	{"node-finalizer", Notice, 0, "A finalizer will delay the deletion of the Node."},
}

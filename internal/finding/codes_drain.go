package finding

// The codes of a drain's notices.
const (
	AllReplicas     = "all-replicas"
	Budget          = "budget"
	SeveralBudgets  = "several-budgets"
	OneAtATime      = "one-at-a-time"
	TopologySpread  = "topology-spread"
	CannotSurge     = "cannot-surge"
	ReleasedPod     = "released-pod"
	GracePeriodCut  = "grace-period-cut"
	Webhook         = "webhook"
	StaleAttachment = "stale-attachment"
	NotReady        = "not-ready"
	NodeFinalizer   = "node-finalizer"
)

var drainKinds = []Kind{
	{LastCopy, Loss, CausedByDeath, "A claim's data [exists only on the targets](drain.md#the-last-copy), or its storage system " +
		"could not be asked. It is a notice for a volume without a claim, and for data that only waits for a drained node."},
	{DeletedWithNode, Loss, 0, "Deleting the Node makes something else delete data or the machine: the Node owns a " +
		"PersistentVolume, or has TopoLVM's or Karpenter's finalizer."},
	{BarePod, Loss, CausedByDeath, "A pod that runs for ever has no controller, so nothing recreates it."},
	{DoNotDisrupt, Loss, Passes | CausedByDeath, "The Node, or a pod that runs for ever, is marked against eviction."},
	{JobLosesWork, Loss, Passes | CausedByDeath, "An eviction would lose a pod's work for good. The removal waits for such a " +
		"pod unless you accept this. It is a notice if the pod's Job starts the work again."},
	{NoRoom, Loss, Passes | CausedByDeath, "The evicted pods do not fit on the remaining nodes."},
	{ManagedNode, Loss, 0, "Cluster API or a like controller owns the Node. The finding names the object to delete instead."},
	{LastReflector, Loss, CausedByDeath, "The targets are Calico's only route reflectors."},
	{AllReplicas, Notice, Passes, "Every ready pod of a controller or a Service is on the targets. The message says why it " +
		"gets no [surge](drain.md#surge)."},
	{Budget, Notice, Passes, "A PodDisruptionBudget allows no eviction now, and no surge covers it."},
	{SeveralBudgets, Notice, 0, "Two PodDisruptionBudgets select one pod. The API never evicts such a pod."},
	{OneAtATime, Notice, 0, "Several pods of a StatefulSet without a PodDisruptionBudget leave one after another."},
	{TopologySpread, Notice, 0, "A topology spread constraint keeps a replacement Pending while the cordoned Node exists."},
	{CannotSurge, Notice, 0, "A surge [gave way](drain.md#when-a-surge-fails) to a plain eviction."},
	{ReleasedPod, Notice, 0, "Another run's surge has left a pod outside its ReplicaSet."},
	{GracePeriodCut, Notice, 0, "You have set a `drain_grace_period` that is shorter than a pod's own."},
	{Webhook, Notice, Passes, "An admission webhook that must approve evictions or new pods is down, or runs only on the " +
		"targets."},
	{StaleAttachment, Notice, Passes, "No pod uses a VolumeAttachment, so the wait for volumes may not end."},
	{NotReady, Notice, Passes, "The Node is not Ready, so its pods may never stop."},
	{NodeFinalizer, Notice, 0, "A finalizer will delay the deletion of the Node."},
}

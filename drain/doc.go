// Package drain empties a Kubernetes node, and reports what blocks it when it
// cannot.
//
// A drain is three calls on a [Client], each with the context as its deadline:
//
//	drainer := drain.New(clientset)
//	req := drain.Request{Node: drain.Node{Name: node.Name, UID: node.UID}}
//	err := drainer.Cordon(ctx, req.Node)
//	result, err := drainer.Drain(ctx, req)
//	err = drainer.WaitForVolumes(ctx, req)
//
// Cordon every node that you will remove before you drain any of them, so that
// no pod moves twice. [Client.Preview] reports in advance what would be evicted
// and what may block the drain.
//
// The pods are those that `kubectl drain --force --ignore-daemonsets
// --delete-emptydir-data` would choose. They are evicted, so
// PodDisruptionBudgets are respected. Each eviction includes the pod's UID, so
// that a new pod with the same name is not evicted. The drain watches pods and
// PodDisruptionBudgets, and requests an eviction as soon as one is allowed.
// System-critical pods, and those that serve volumes or admission webhooks, are
// evicted last.
//
// Package noderemove turns on what avoids losses and downtime. Here you ask for
// it. [Request.Accepts] refuses losses. [Request.SafeSurge] starts a pod's
// replacement before evicting it. [Client.WaitForPods], before the drain, lets
// Jobs finish. [Client.WaitForReplacements], after it, waits until the evicted
// workloads are ready again.
//
// While it waits, [Request.Progress] gets a [Blocker] for each pod, with its
// [Cause]. When the context ends first, a [*BlockedError] has the same
// information.
//
// The clientset's own rate limit applies, and client-go's default of five
// requests a second makes a full node take twenty seconds. The Client limits
// its concurrent requests and respects the server's 429 responses, so it is
// safe to set rest.Config.QPS to -1. The logs of client-go go to the logger in
// the context (klog.NewContext), or nowhere.
//
// Package draintest has a fake [Drainer].
package drain

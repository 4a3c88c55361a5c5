// Package drain empties a Kubernetes node, and says what is in the way when it cannot.
//
// A drain is three calls on a [Client], each with the context as its deadline:
//
//	drainer := drain.New(clientset)
//	req := drain.Request{Node: drain.Node{Name: node.Name, UID: node.UID}}
//	err := drainer.Cordon(ctx, req.Node)
//	result, err := drainer.Drain(ctx, req)
//	err = drainer.WaitForVolumes(ctx, req)
//
// Cordon every node that is to go before draining any, so that no pod moves twice. [Client.Preview]
// tells beforehand what would be evicted and what may hold the drain up.
//
// The pods are those that `kubectl drain --force --ignore-daemonsets --delete-emptydir-data` would
// choose. They are evicted, so PodDisruptionBudgets hold, and each eviction names the pod's UID, so
// that a successor of the same name is safe. The drain watches pods and budgets, and asks for an
// eviction the moment a budget allows one. System-critical pods, and those that serve admission
// webhooks, go last.
//
// Three options keep clients from noticing. [Request.Surge] starts a pod's replacement before evicting it.
// [Client.WaitForPods], before the drain, lets Jobs finish. [Client.WaitForReplacements], after it, waits
// until the evicted workloads are ready again.
//
// While it waits, [Request.Progress] gets a [Blocker] for each pod, with its [Cause]. When the context
// ends first, a [*BlockedError] holds the same.
//
// The clientset's own rate limit applies, and client-go's default of five requests a second makes a
// full node take twenty seconds. The Client bounds its requests in flight and obeys the server's 429s,
// so it is safe to set rest.Config.QPS to -1. The logs of client-go go to the logger in the context
// (klog.NewContext), or nowhere.
//
// Package draintest has a fake [Drainer].
package drain

// Package reset removes Kubernetes from a host.
//
// A [Resetter] has two methods. Inspect changes nothing: it lists the actions,
// every path that may be deleted, and what is still on the host. Reset stops
// the kubelet and the pods, unmounts their volumes, deletes state and
// credentials, clears the pod network, and verifies the result. [Shell] does
// both through an [executor.Executor] that runs commands as root. It needs only
// a POSIX shell and the usual Linux tools on the host.
//
//	req := reset.Request{Host: "node5", Executor: root, Options: reset.Options{Profile: reset.ProfileKubespray}}
//	inspection, err := reset.New().Inspect(ctx, req) // show inspection.Paths, and ask
//	result, err := reset.New().Reset(ctx, req)
//
// The package resets whichever host the executor connects to. The caller must
// check that it is the right host, that it is drained and that it has left
// etcd. Package noderemove does this.
//
// These rules apply with all options:
//
//   - Nothing is deleted inside a mount. A mount that cannot be unmounted causes a [*MountError].
//   - A path that is, contains or resolves to a system or home directory is refused, and so is a path
//     on a network mount. Refusals match [ErrRefused], and happen before any change.
//   - The data of [Request.Volumes] is kept. So are files that a package owns, and any other files in
//     a shared directory that the cluster did not create.
//   - The cluster's credentials are found by their contents, in its directories and in every user's
//     .kube, and are overwritten before they are deleted. A finding names any that must stay.
//   - No etcd is changed without [Request.WipeEtcd], and another application's etcd is never changed.
//     [Request.EtcdCAs] distinguishes this cluster's etcd from another cluster's.
//   - Reset can be repeated after any interruption. Data is deleted before the settings that refer to
//     it, and the cluster's CA is deleted last.
//
// Package resettest has a fake for tests.
package reset

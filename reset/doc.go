// Package reset takes Kubernetes off a host.
//
// A [Resetter] has two calls. Inspect changes nothing: it lists the actions, every path that may be
// deleted, and what the host still has. Reset stops the kubelet and the pods, unmounts their
// volumes, deletes state and credentials, clears the pod network, and reads the host back. [Shell]
// does both through an [executor.Executor] that runs commands as root. It needs a POSIX shell and
// the usual Linux tools on the host, and nothing else.
//
//	req := reset.Request{Host: "node5", Executor: root, Options: reset.Options{Profile: reset.ProfileKubespray}}
//	inspection, err := reset.New().Inspect(ctx, req) // show inspection.Paths, and ask
//	result, err := reset.New().Reset(ctx, req)
//
// The package resets whatever host the executor leads to. To know that it is the right one, that
// it is drained and that it has left etcd is the caller's job, which package noderemove does.
//
// Whatever the options:
//
//   - No deletion enters a mount. One that cannot be released is a [*MountError].
//   - A path that is, holds or leads to a system or home directory is refused, and so is one on a
//     network mount. Refusals match [ErrRefused], and come before any change.
//   - The data of [Request.Volumes] stays. So do a package's files, and whatever else the cluster
//     did not put into a directory that it may share.
//   - No etcd is touched without [Request.WipeEtcd], and another application's never is.
//     [Request.EtcdCAs] tells this cluster's etcd from another cluster's.
//   - Reset can be repeated after any interruption. Data goes before the settings that name it,
//     and the cluster's CA goes last.
//
// Package resettest has a fake for the tests of callers.
package reset

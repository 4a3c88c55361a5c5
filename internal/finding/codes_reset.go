package finding

var resetKinds = []Kind{
	{"volume-kept", Notice, 0, "A PersistentVolume or an evicted pod's `hostPath` is inside a path that the reset deletes. " +
		"It is kept. After 20 volumes, one finding counts the rest."},
	{"volume-holds-cluster-files", Notice, 0, "A PersistentVolume contains paths that the reset deletes. Only the cluster's " +
		"own files are deleted."},
	{"credential-stays", Notice, 0, "A credential of the cluster is kept, for example because it is in a kept path or on a network mount."},
	{"kubeconfig-edited", Notice, 0, "A kubeconfig on the host also serves other clusters. Only this cluster's entries are removed."},
	{"foreign-files", Notice, 0, "A directory has entries that the cluster did not create. They are kept."},
	{"packaged-files", Notice, 0, "A package owns some of the cluster's files. They are kept."},
	{"unexpected-file", Notice, 0, "A path is a link, a mounted file, or another unexpected type of file. It is kept."},
	{"read-only", Notice, 0, "Paths are on a read-only file system. They are kept."},
	{"etcd-stays", Notice, 0, "Nothing shows that an etcd is a former member of this cluster. It is kept."},
	{"etcd-snapshot", Notice, 0, "etcd snapshots are kept on the host. They contain every Secret."},
	{"runtime-stays", Notice, 0, "Something else needs the container runtime. It is kept."},
	{"cni-stays", Notice, 0, "Another tool needs the CNI plugins. They are kept."},
	{"still-trusted", Notice, 0, "The system's trust bundle still has the cluster's CA after it was rebuilt."},
	{"no-name-server", Notice, 0, "`/etc/resolv.conf` names only the cluster's DNS servers."},
	{"address-stays", Notice, 0, "A virtual IP address may be the host's own, so it is not deleted."},
	{"rules-stay", Notice, 0,
		"Firewall rules are kept: SSH may need them, iptables cannot read their table, or their chain only looks like the cluster's."},
	{"ipvs-stays", Notice, 0, "IPVS entries are kept. `ipvsadm` is missing or failed, or the host runs its own load balancer."},
	{"routes-stay", Notice, 0, "Calico's routes could not be deleted, or the host runs its own BIRD."},
	{"kubeadm-skipped", Notice, 0, "`kubeadm reset` is not run, because it would delete something that must be kept."},
	{"kubeadm-failed", Notice, 0, "`kubeadm reset` failed."},
	{"runtime-silent", Notice, 0, "The runtime did not answer, or did not remove every pod. The pods were stopped without it."},
	{"no-cri-client", Notice, 0, "The runtime keeps records of the stopped pods, because neither crictl nor kubeadm could " +
		"remove them."},
	{"unit-killed", Notice, 0, "A service did not stop within 15 s, and was killed."},
	{"tags-overridden", Notice, 0, "The kubelet and the pods are stopped, although the tags skip `services`."},
}

package finding

var controlPlaneKinds = []Kind{
	{RebootLosesQuorum, Loss, Passes, "With `--drain-only`: etcd would stop if the targets went down, together with the " +
		"members whose Nodes are already cordoned."},
	{"cut-off", Notice, 0, "Other nodes reach the API only through a target that is dead."},
	{"api-server-not-stopped", Notice, 0, "The target's API server is not stopped first, or did not stop in time. Clients " +
		"may see requests fail."},
	{"etcd-single-member", Notice, 0, "etcd will have one member. If it fails, etcd stops."},
	{"etcd-even-members", Notice, 0, "etcd will have an even number of members. It tolerates no more failures than with one " +
		"member fewer."},
	{"etcd-alarm", Notice, 0, "etcd has an alarm. The alarm remains after its member is removed."},
	{"stays-in-etcd", Notice, 0, "The tags skip the etcd step, so the host remains a member."},
	{"foreign-etcd", Notice, 0, "A host has etcd's files, but nothing shows that they belong to this cluster. They are kept."},
	{"name-will-be-lost", Notice, 0, "A host is known only by its etcd member, so a later run cannot find it."},
	{"calico-record", Notice, 0, "Calico keeps a record of the Node in etcd."},
	{"settings-stay", Notice, 0, "Settings that the removal pointed at other servers keep their new values."},
}

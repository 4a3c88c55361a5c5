package option

// The groups, which are the headings of the help and the manual.
const (
	common   = "Common options"
	draining = "The drain"
	resets   = "The reset"
	wholeRun = "The whole run"
)

// The table, in the order of the help and the manual.
var (
	SkipConfirmation Flag = add(Row{Name: "skip_confirmation", Group: common, Kind: boolean, Default: "false",
		Help: "do not ask for confirmation; this accepts no loss"})
	AcceptLosses List = add(Row{Name: "accept_losses", Group: common, Kind: losses,
		Help: "the losses to accept: codes, code:namespace/name, or all"})
	ResetNodes Flag = add(Row{Name: "reset_nodes", Group: common, Kind: boolean, Default: "true",
		Help: "reset the host; with false, do not log in to it"})
	AllowUngraceful Flag = add(Row{Name: "allow_ungraceful_removal", Group: common, Kind: boolean, Default: "false", InDigest: true,
		Help: "continue after one failed drain, accept an unreachable Node, and do not wait for volumes"})
	MoveVolumes Flag = add(Row{Name: "move_volumes", Group: common, Kind: boolean, Default: "false", InDigest: true,
		Help: "move local volumes to a remaining node, with their pods"})
	DrainTimeout Time = add(Row{Name: "drain_timeout", Group: common, Kind: deadline, Default: "360s",
		IfUnset: "360s, or the longest grace period and 60s", Help: "how long each drain attempt, and the wait for replacements, may take"})

	DrainGracePeriod Time = add(Row{Name: "drain_grace_period", Group: draining, Kind: gracePeriod, Default: "300", InDigest: true,
		IfUnset: "300, or the pod's own if longer", Help: "replaces each pod's grace period; -1 keeps it"})
	DrainRetries Number = add(Row{Name: "drain_retries", Group: draining, Kind: count, Default: "3",
		Help: "how many times to retry the drain"})
	DrainRetryDelay Time = add(Row{Name: "drain_retry_delay_seconds", Group: draining, Kind: period, Default: "10",
		Help: "the pause between drain attempts"})
	DrainSurge Flag = add(Row{Name: "drain_surge", Group: draining, Kind: boolean, IfUnset: "where a rollout would", InDigest: true,
		Help: "start a pod's replacement first, if evicting the pod would cause an outage or be blocked"})
	DrainSkipSelector Text = add(Row{Name: "drain_skip_selector", Group: draining, Kind: selector, InDigest: true,
		Help: "a label selector for pods to leave in place"})
	DrainWaitSelector Text = add(Row{Name: "drain_wait_selector", Group: draining, Kind: selector, InDigest: true,
		Help: "a label selector for more pods that are allowed to finish first"})
	DrainHonorMarks Flag = add(Row{Name: "drain_honor_marks", Group: draining, Kind: boolean, Default: "false", InDigest: true,
		Help: "wait for marked pods that run for ever, instead of refusing"})
	DrainWaitTimeout Time = add(Row{Name: "drain_wait_timeout", Group: draining, Kind: deadline, Default: "3600s",
		Help: "how long to wait for pods to finish"})
	DisableEviction Flag = add(Row{Name: "drain_disable_eviction", Group: draining, Kind: boolean, Default: "false", InDigest: true,
		Help: "after the last attempt, delete the pods that a PodDisruptionBudget still blocks"})
	WaitForReplacements Flag = add(Row{Name: "wait_for_replacements", Group: draining, Kind: boolean, Default: "true", InDigest: true,
		IfUnset: "true, unless the removal is ungraceful", Help: "wait until the evicted pods' replacements are ready"})
	MoveVolumesTo Text = add(Row{Name: "move_volumes_to", Group: draining, Kind: selector, InDigest: true,
		Help: "a label selector for the nodes that volumes may move to"})
	VolumeDetachTimeout Time = add(Row{Name: "volume_detach_timeout", Group: draining, Kind: deadline, Default: "900s",
		Help: "how long to wait for volumes to detach"})
	PoweredOff Flag = add(Row{Name: "node_powered_off", Group: draining, Kind: boolean, Default: "false", InDigest: true,
		Help: "confirm that the machine is powered off, so that its volumes are detached by force"})
	LoadBalancerDelay Time = add(Row{Name: "load_balancer_delay", Group: draining, Kind: periodOrOff,
		Help: "exclude the Node from external load balancers, and wait this long before the reset"})

	ResetProfile Text = add(Row{Name: "reset_profile", Group: resets, Kind: oneOf("kubespray", "kubeadm"), Default: "kubeadm",
		InDigest: true, Help: "what a reset removes; with an inventory, the default is kubespray"})
	ResetKeepPaths List = add(Row{Name: "reset_keep_paths", Group: resets, Kind: paths, InDigest: true,
		Help: "paths that a reset must keep, as /a,/b"})
	ResetKeepRuntime Flag = add(Row{Name: "reset_keep_runtime", Group: resets, Kind: boolean, Default: "false", InDigest: true,
		Help: "keep the container runtime and the containers that are not the cluster's"})
	ResetGracePeriod Time = add(Row{Name: "reset_grace_period", Group: resets, Kind: period, IfUnset: "15s", InDigest: true,
		Help: "the longest time that a pod left on the host gets to stop"})
	FlushIptables Flag = add(Row{Name: "flush_iptables", Group: resets, Kind: boolean, Default: "false", InDigest: true,
		Help: "in the kubespray profile, flush the host's own firewall rules too"})
	ResetRestartNetwork Flag = add(Row{Name: "reset_restart_network", Group: resets, Kind: boolean, Default: "true", InDigest: true,
		Help: "restart the network, in the kubespray profile"})

	FailOnWarnings List = add(Row{Name: "fail_on_warnings", Group: wholeRun, Kind: codesOrAll,
		Help: "refuse a plan that has a finding: true, or a list of codes"})
	Reason Text = add(Row{Name: "reason", Group: wholeRun, Kind: note, NotInInventory: true,
		Help: "why the nodes are removed, for Events and the Node's conditions"})
	Serial Text = add(Row{Name: "serial", Group: wholeRun, Kind: batchSize, Default: "all", InDigest: true, NotInInventory: true,
		IfUnset: "all, or 1 with a gate", Help: "how many targets to cordon and remove at a time, as a number or a percentage"})
	GateTimeout Time = add(Row{Name: "gate_timeout", Group: wholeRun, Kind: deadline, Default: "1800s",
		Help: "how long to wait for a gate to open"})
	AnyErrorsFatal Flag = add(Row{Name: "any_errors_fatal", Group: wholeRun, Kind: boolean, Default: "true",
		Help: "after one node fails, start no further steps on the others"})
	UncordonOnFailure Flag = add(Row{Name: "uncordon_on_failure", Group: wholeRun, Kind: boolean, Default: "false",
		Help: "after a failure, undo the removal if that is still possible"})
	IgnoreMissing Flag = add(Row{Name: "ignore_missing", Group: wholeRun, Kind: boolean, Default: "false",
		Help: "treat a name that matches nothing as already removed"})
	LockTimeout Time = add(Row{Name: "lock_timeout", Group: wholeRun, Kind: period, Default: "600s",
		Help: "how long to wait for another run"})
	EtcdSnapshotPath Text = add(Row{Name: "etcd_snapshot_path", Group: wholeRun, Kind: file,
		Help: "save a snapshot of etcd here before a member leaves"})
	UpdateSurvivors Flag = add(Row{Name: "update_survivors", Group: wholeRun, Kind: boolean, Default: "false", InDigest: true,
		Help: "remove the host's address from the settings of the remaining hosts"})
	DeleteNodeRetries Number = add(Row{Name: "delete_node_retries", Group: wholeRun, Kind: count, Default: "10",
		Help: "how many times to retry deleting the Node"})
	DeleteNodeDelay Time = add(Row{Name: "delete_node_delay_seconds", Group: wholeRun, Kind: period, Default: "3",
		Help: "the pause between those attempts"})
)

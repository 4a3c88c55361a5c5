package noderemove

import (
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubenoderemove/kube-noderemove/reset"
)

// SkipConfirmation runs without asking. The default is false.
func (b *Builder) SkipConfirmation(skip bool) *Builder {
	b.cfg.skipConfirmation = skip
	return b
}

// ResetNodes resets each host. The default is true. If it is false, no command
// is run on a target.
func (b *Builder) ResetNodes(on bool) *Builder {
	b.cfg.resetNodes = on
	return b
}

// AllowUngracefulRemoval continues after one failed drain, accepts an
// unreachable Node, and does not wait for volumes. The default is false.
func (b *Builder) AllowUngracefulRemoval(allow bool) *Builder {
	b.cfg.allowUngraceful = allow
	return b
}

// DrainGracePeriod overrides each pod's termination grace period. A negative
// value keeps the pod's own. The default is 300 s.
func (b *Builder) DrainGracePeriod(d time.Duration) *Builder {
	b.cfg.gracePeriod = d
	return b
}

// DrainTimeout limits each attempt to drain a node. The default is 360 s.
func (b *Builder) DrainTimeout(d time.Duration) *Builder {
	b.cfg.drainTimeout = d
	return b
}

// DrainRetries is the number of attempts after the first. The default is 3.
func (b *Builder) DrainRetries(n int) *Builder {
	b.cfg.drainRetries = n
	return b
}

// DrainRetryDelay is the pause between attempts. The default is 10 s.
func (b *Builder) DrainRetryDelay(d time.Duration) *Builder {
	b.cfg.drainRetryDelay = d
	return b
}

// DrainSkipSelector is a label selector for pods to leave in place.
func (b *Builder) DrainSkipSelector(selector string) *Builder {
	b.cfg.skipSelector = selector
	return b
}

// DrainDisableEviction deletes the pods that PodDisruptionBudgets still block
// after the last attempt.
func (b *Builder) DrainDisableEviction(on bool) *Builder {
	b.cfg.disableEviction = on
	return b
}

// DrainSurge starts the replacement of a Deployment's pod before evicting it, where the eviction
// would otherwise cause an outage or be blocked. It needs [drain.SurgePermissions]. The default is false.
func (b *Builder) DrainSurge(on bool) *Builder {
	b.cfg.surge = on
	return b
}

// DrainWaitSelector is a label selector for pods that are allowed to finish
// before the drain.
func (b *Builder) DrainWaitSelector(selector string) *Builder {
	b.cfg.waitSelector = selector
	return b
}

// DrainHonorMarks also waits for pods that have a do-not-evict annotation or
// label. The default is false.
func (b *Builder) DrainHonorMarks(on bool) *Builder {
	b.cfg.honorMarks = on
	return b
}

// DrainWaitTimeout limits the wait for pods to finish. The default is 3600 s.
func (b *Builder) DrainWaitTimeout(d time.Duration) *Builder {
	b.cfg.waitTimeout = d
	return b
}

// WaitForReplacements waits after the drain, for up to DrainTimeout, until the controllers of the
// evicted pods have as many ready pods as before. If they do not, the removal stops there.
func (b *Builder) WaitForReplacements(on bool) *Builder {
	b.cfg.waitForReplacements = on
	return b
}

// UncordonOnFailure undoes what a failed run did to a target, unless a step
// that cannot be undone has begun on that target.
func (b *Builder) UncordonOnFailure(on bool) *Builder {
	b.cfg.uncordonOnFailure = on
	return b
}

// VolumeDetachTimeout limits the wait for volumes. The default is 900 s.
func (b *Builder) VolumeDetachTimeout(d time.Duration) *Builder {
	b.cfg.volumeTimeout = d
	return b
}

// LoadBalancerDelay excludes each Node from external load balancers with a
// label when it is cordoned. The steps after the drain start no sooner than d
// after that. The default, zero, does neither.
func (b *Builder) LoadBalancerDelay(d time.Duration) *Builder {
	b.cfg.loadBalancerDelay = d
	return b
}

// NodePoweredOff confirms that the machines are powered off, so that their
// volumes may be detached by force. If a machine is still running, this can
// corrupt its data. The hosts are not reset. A machine whose kubelet or etcd
// still responds is refused.
func (b *Builder) NodePoweredOff(off bool) *Builder {
	b.cfg.poweredOff = off
	return b
}

// DeleteNodeRetries is the number of attempts after the first. The default is
// 10.
func (b *Builder) DeleteNodeRetries(n int) *Builder {
	b.cfg.deleteRetries = n
	return b
}

// DeleteNodeDelay is the pause between attempts. The default is 3 s.
func (b *Builder) DeleteNodeDelay(d time.Duration) *Builder {
	b.cfg.deleteDelay = d
	return b
}

// ResetProfile says how much a reset removes. The default is
// [reset.ProfileKubeadm].
func (b *Builder) ResetProfile(p reset.Profile) *Builder {
	b.cfg.reset.Profile = p
	return b
}

// ResetKeepPaths lists paths that a reset must not delete.
func (b *Builder) ResetKeepPaths(paths ...string) *Builder {
	b.cfg.reset.KeepPaths = slices.Clone(paths)
	return b
}

// ResetKeepRuntime keeps the container runtime, and containers that are not the
// cluster's, in the kubespray profile.
func (b *Builder) ResetKeepRuntime(keep bool) *Builder {
	b.cfg.reset.KeepRuntime = keep
	return b
}

// FlushIptables flushes the firewall in the kubespray profile. The default is true.
func (b *Builder) FlushIptables(flush bool) *Builder {
	b.cfg.reset.KeepFirewall = !flush
	return b
}

// ResetRestartNetwork restarts the network in the kubespray profile. The default is true.
func (b *Builder) ResetRestartNetwork(restart bool) *Builder {
	b.cfg.reset.KeepNetwork = !restart
	return b
}

// AnyErrorsFatal starts no further step on any node after one has failed. The default is true.
func (b *Builder) AnyErrorsFatal(fatal bool) *Builder {
	b.cfg.anyErrorsFatal = fatal
	return b
}

// LockTimeout limits the wait for another active run to release the lock. The
// default is 600 s.
func (b *Builder) LockTimeout(d time.Duration) *Builder {
	b.cfg.lockTimeout = d
	return b
}

// UpdateSurvivors rewrites the settings of remaining hosts that point at a target.
func (b *Builder) UpdateSurvivors(on bool) *Builder {
	b.cfg.updateSurvivors = on
	return b
}

// EtcdSnapshotPath names a file on this machine for a verified snapshot, taken
// before any change if a member will be removed. An existing file is kept, and
// renamed to include its time.
func (b *Builder) EtcdSnapshotPath(path string) *Builder {
	b.cfg.snapshotPath = path
	return b
}

// Forks is how many workers are removed in parallel. The default is 10.
func (b *Builder) Forks(n int) *Builder {
	b.cfg.forks = n
	return b
}

// Tags runs only some steps: pre-remove, etcd, reset, post-remove, the name of a built-in step of a
// node, such as "cordon", or some of [reset.Tags].
func (b *Builder) Tags(tags ...string) *Builder {
	b.cfg.tags = slices.Clone(tags)
	return b
}

// SkipTags skips some steps. See [Builder.Tags].
func (b *Builder) SkipTags(tags ...string) *Builder {
	b.cfg.skipTags = slices.Clone(tags)
	return b
}

// Serial is how many targets are cordoned and removed at a time. The others are not touched until
// their turn. The default, zero, means all of them.
func (b *Builder) Serial(n int) *Builder {
	b.cfg.serial = n
	return b
}

// ResetGracePeriod is the longest time that a pod left on the host gets between
// its stop signal and SIGKILL. The default is 15 s, or the layout's
// StopGracePeriod if that is longer.
func (b *Builder) ResetGracePeriod(d time.Duration) *Builder {
	b.cfg.resetGrace, b.cfg.hasResetGrace = d, true
	return b
}

// HookTimeout is the deadline of each call of a hook. The default is 24 hours.
func (b *Builder) HookTimeout(d time.Duration) *Builder {
	b.cfg.hookTimeout = d
	return b
}

// IgnoreMissing treats a name that matches no Node, host or etcd member as
// already removed, instead of as an error. Every step of such a target is
// [StatusAlreadyDone]. The default is false.
func (b *Builder) IgnoreMissing(ignore bool) *Builder {
	b.cfg.ignoreMissing = ignore
	return b
}

// ExpectNodeUID refuses, with [ErrNodeReplaced], to remove the named target if its Node has another UID.
// [Builder.IgnoreMissing] does not lift this. An empty UID, or a name that is not a target, is an [ErrInvalid].
func (b *Builder) ExpectNodeUID(name string, uid types.UID) *Builder {
	uids := map[string]types.UID{} // a copy, since plans share the old map
	maps.Copy(uids, b.cfg.expectedUIDs)
	uids[name], b.cfg.expectedUIDs = uid, uids
	return b
}

// ExpectDigest makes Build refuse, with [ErrPlanOutdated], a plan that has another [Plan.Digest]. Use
// it to run only what was approved. Once a run has done some of the steps, the digest differs.
// An empty digest is an [ErrInvalid], so that a missing approval never passes.
func (b *Builder) ExpectDigest(digest string) *Builder {
	b.cfg.expectedDigest, b.cfg.expectsDigest = strings.TrimSpace(digest), true
	return b
}

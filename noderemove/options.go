package noderemove

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// Option sets an option by the name of its variable, from text as the command takes it:
// Option("drain_timeout", "10m"). A list takes one value for each item. docs/options.md has the
// names and the defaults. Each of the methods below does the same for one option.
func (b *Builder) Option(name string, values ...string) *Builder {
	row := option.Named(name)
	if row == nil {
		b.cfg.unknownOptions = append(slices.Clip(b.cfg.unknownOptions), name)
		return b
	}
	return b.set(row, values...)
}

func (b *Builder) set(row *option.Row, values ...string) *Builder {
	b.cfg.Values = b.cfg.With(row, values...)
	return b
}

// SkipConfirmation runs without asking. It accepts no loss: Build refuses a plan that has one with a
// [*LossError], unless [Builder.AcceptLosses] names it or [Builder.ExpectDigest] approves the plan.
func (b *Builder) SkipConfirmation(skip bool) *Builder {
	return b.set(option.SkipConfirmation, fmt.Sprint(skip))
}

// AcceptLosses accepts losses by name: a code such as "bare-pod", a code and an object such as
// "bare-pod:default/debug", or "all".
func (b *Builder) AcceptLosses(losses ...string) *Builder {
	return b.set(option.AcceptLosses, losses...)
}

// ResetNodes resets each host, as is the default. If it is false, no command is run on a target.
func (b *Builder) ResetNodes(on bool) *Builder { return b.set(option.ResetNodes, fmt.Sprint(on)) }

// AllowUngracefulRemoval continues after one failed drain, accepts an unreachable Node and the losses
// that its death has caused, and does not wait for volumes.
func (b *Builder) AllowUngracefulRemoval(allow bool) *Builder {
	return b.set(option.AllowUngraceful, fmt.Sprint(allow))
}

// DrainGracePeriod overrides each pod's termination grace period. A negative value keeps the pod's own.
// By default, each pod gets 300 seconds, or its own grace period if that is longer.
func (b *Builder) DrainGracePeriod(d time.Duration) *Builder {
	return b.set(option.DrainGracePeriod, max(d, -time.Second).String())
}

// DrainTimeout limits each attempt to drain a node. The default grows to cover the longest grace period.
func (b *Builder) DrainTimeout(d time.Duration) *Builder {
	return b.set(option.DrainTimeout, d.String())
}

// DrainRetries is the number of attempts after the first.
func (b *Builder) DrainRetries(n int) *Builder { return b.set(option.DrainRetries, fmt.Sprint(n)) }

// DrainRetryDelay is the pause between attempts.
func (b *Builder) DrainRetryDelay(d time.Duration) *Builder {
	return b.set(option.DrainRetryDelay, d.String())
}

// DrainSkipSelector is a label selector for pods to leave in place.
func (b *Builder) DrainSkipSelector(selector string) *Builder {
	return b.set(option.DrainSkipSelector, selector)
}

// DrainDisableEviction deletes the pods that PodDisruptionBudgets still block after the last attempt.
func (b *Builder) DrainDisableEviction(on bool) *Builder {
	return b.set(option.DisableEviction, fmt.Sprint(on))
}

// DrainSurge starts the replacement of a Deployment's pod before evicting it, where the eviction
// would otherwise cause an outage or be blocked. It needs [drain.SurgePermissions]. By default, a pod
// surges only where a rollout would do the same, and false turns that off too.
func (b *Builder) DrainSurge(on bool) *Builder { return b.set(option.DrainSurge, fmt.Sprint(on)) }

// DrainWaitSelector is a label selector for pods that are allowed to finish before the drain. Pods
// whose work would be lost for good always are, unless the loss job-loses-work is accepted.
func (b *Builder) DrainWaitSelector(selector string) *Builder {
	return b.set(option.DrainWaitSelector, selector)
}

// DrainHonorMarks waits for pods that run for ever and have a do-not-evict annotation or label,
// instead of refusing them.
func (b *Builder) DrainHonorMarks(on bool) *Builder {
	return b.set(option.DrainHonorMarks, fmt.Sprint(on))
}

// DrainWaitTimeout limits the wait for pods to finish.
func (b *Builder) DrainWaitTimeout(d time.Duration) *Builder {
	return b.set(option.DrainWaitTimeout, d.String())
}

// WaitForReplacements waits after the drain, for up to DrainTimeout, until the controllers of the
// evicted pods have as many ready pods as before. If they do not, the removal stops there.
// It is on by default, except with AllowUngracefulRemoval or NodePoweredOff.
func (b *Builder) WaitForReplacements(on bool) *Builder {
	return b.set(option.WaitForReplacements, fmt.Sprint(on))
}

// UncordonOnFailure undoes what a failed run did to a target, unless it is too late for that.
func (b *Builder) UncordonOnFailure(on bool) *Builder {
	return b.set(option.UncordonOnFailure, fmt.Sprint(on))
}

// VolumeDetachTimeout limits the wait for volumes.
func (b *Builder) VolumeDetachTimeout(d time.Duration) *Builder {
	return b.set(option.VolumeDetachTimeout, d.String())
}

// LoadBalancerDelay excludes each Node from external load balancers with a label. The steps after
// the drain start no sooner than d after that. The default, zero, does neither.
func (b *Builder) LoadBalancerDelay(d time.Duration) *Builder {
	return b.set(option.LoadBalancerDelay, d.String())
}

// NodePoweredOff confirms that the machines are powered off, so that their volumes may be detached
// by force. If a machine is still running, this can corrupt its data. The hosts are not reset.
// A machine whose kubelet or etcd still responds is refused.
func (b *Builder) NodePoweredOff(off bool) *Builder { return b.set(option.PoweredOff, fmt.Sprint(off)) }

// DeleteNodeRetries is the number of attempts after the first.
func (b *Builder) DeleteNodeRetries(n int) *Builder {
	return b.set(option.DeleteNodeRetries, fmt.Sprint(n))
}

// DeleteNodeDelay is the pause between attempts.
func (b *Builder) DeleteNodeDelay(d time.Duration) *Builder {
	return b.set(option.DeleteNodeDelay, d.String())
}

// ResetProfile says how much a reset removes. The default is [reset.ProfileKubeadm].
func (b *Builder) ResetProfile(p reset.Profile) *Builder {
	return b.set(option.ResetProfile, string(p))
}

// ResetKeepPaths lists paths that a reset must not delete.
func (b *Builder) ResetKeepPaths(paths ...string) *Builder {
	return b.set(option.ResetKeepPaths, paths...)
}

// ResetKeepRuntime keeps the container runtime, and containers that are not the cluster's, in the
// kubespray profile.
func (b *Builder) ResetKeepRuntime(keep bool) *Builder {
	return b.set(option.ResetKeepRuntime, fmt.Sprint(keep))
}

// ResetGracePeriod is the longest time that a pod left on the host gets between its stop signal and SIGKILL.
func (b *Builder) ResetGracePeriod(d time.Duration) *Builder {
	return b.set(option.ResetGracePeriod, d.String())
}

// FlushIptables flushes the host's own firewall rules too, in the kubespray profile. By default, only
// the cluster's rules are removed.
func (b *Builder) FlushIptables(flush bool) *Builder {
	return b.set(option.FlushIptables, fmt.Sprint(flush))
}

// ResetRestartNetwork restarts the network in the kubespray profile, as is the default.
func (b *Builder) ResetRestartNetwork(on bool) *Builder {
	return b.set(option.ResetRestartNetwork, fmt.Sprint(on))
}

// AnyErrorsFatal starts no further step on any node after one has failed, as is the default.
func (b *Builder) AnyErrorsFatal(fatal bool) *Builder {
	return b.set(option.AnyErrorsFatal, fmt.Sprint(fatal))
}

// LockTimeout limits the wait for another active run to release the lock.
func (b *Builder) LockTimeout(d time.Duration) *Builder { return b.set(option.LockTimeout, d.String()) }

// UpdateSurvivors rewrites the settings of remaining hosts that point at a target.
func (b *Builder) UpdateSurvivors(on bool) *Builder {
	return b.set(option.UpdateSurvivors, fmt.Sprint(on))
}

// EtcdSnapshotPath names a file on this machine for a verified snapshot, taken before any change if
// a member will be removed. An existing file is kept, and renamed to include its time.
func (b *Builder) EtcdSnapshotPath(path string) *Builder { return b.set(option.EtcdSnapshotPath, path) }

// Serial is how many targets are cordoned and removed at a time. The others only get an annotation
// until their turn. The default, zero, means all of them.
func (b *Builder) Serial(n int) *Builder { return b.set(option.Serial, fmt.Sprint(n)) }

// IgnoreMissing treats a name that matches no Node, host or etcd member as already removed, instead
// of as an error. Every step of such a target is [StatusAlreadyDone].
func (b *Builder) IgnoreMissing(ignore bool) *Builder {
	return b.set(option.IgnoreMissing, fmt.Sprint(ignore))
}

// Reason says why the targets are removed. It appears in the Node's Events and conditions, in other
// operators' plans and in the report. It is truncated to 512 bytes.
func (b *Builder) Reason(why string) *Builder { return b.set(option.Reason, why) }

// FailOnWarnings makes Build refuse, with [ErrWarnings], a plan that has a finding with one of these
// codes, or with any code if none is given. Run checks again before any change.
func (b *Builder) FailOnWarnings(on bool, codes ...string) *Builder {
	switch {
	case !on:
		codes = nil
	case len(codes) == 0:
		codes = []string{"true"}
	}
	return b.set(option.FailOnWarnings, codes...)
}

// DrainOnly cordons and drains the targets, waits for their volumes, and stops
// there, as before a reboot. It logs in to a host only to reach the API server,
// to move volumes, or to ask etcd about a target. [Builder.Undo] puts the Nodes
// back in service. A [CustomStep] runs only if its Before names one of the steps
// that remain. The default is false.
func (b *Builder) DrainOnly(on bool) *Builder {
	b.cfg.drainOnly = on
	return b
}

// Undo makes a plan that puts the targets back in service, as they were before
// the first run. It reads what to revert from the Nodes, so it works in any
// process and is safe to repeat. Evicted pods do not move back. Your own steps,
// checks and hooks are not called.
//
// Build fails with [ErrCannotUndo] once a target has left etcd, or its reset or
// a [CustomStep] after the drain has begun.
func (b *Builder) Undo(on bool) *Builder {
	b.cfg.undo = on
	return b
}

// Selector chooses the targets by the labels of their Nodes. If [NewPlan] was given names too, both
// must match. The targets are fixed when the plan is built. A blank selector is an error, and so is
// one that matches nothing, unless [Builder.IgnoreMissing] is set.
func (b *Builder) Selector(selector string) *Builder {
	b.cfg.nodeSelector, b.cfg.hasSelector = strings.TrimSpace(selector), true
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

// HookTimeout is the deadline of each call of a hook. The default is 24 hours.
func (b *Builder) HookTimeout(d time.Duration) *Builder {
	b.cfg.hookTimeout = d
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
// it to run only what was approved, with its losses. Once a run has done some of the steps, the digest differs.
// An empty digest is an [ErrInvalid], so that a missing approval never passes.
func (b *Builder) ExpectDigest(digest string) *Builder {
	b.cfg.expectedDigest, b.cfg.expectsDigest = strings.TrimSpace(digest), true
	return b
}

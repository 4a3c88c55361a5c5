package record

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// Queue gives a Node whose turn comes later a record, so that an undo has something to take away.
func (k *Keeper) Queue(ctx context.Context, user, why string) error {
	if k.HasRecord() {
		return nil
	}
	k.started = k.Clock.Now()
	return k.edit(ctx, func(_ *corev1.Node, r *Record) error {
		if !k.HasRecord() {
			r.Started, r.User, r.Reason = k.started, user, why
		}
		return nil
	})
}

// Dequeue takes back what Queue wrote, from a Node whose turn has not come.
func (k *Keeper) Dequeue(ctx context.Context) error {
	if !k.StartedIt() {
		return nil
	}
	return k.edit(ctx, func(node *corev1.Node, _ *Record) error {
		delete(node.Annotations, removalAnnotation)
		return nil
	})
}

// StartedIt is false if the Node's record is that of an earlier run.
func (k *Keeper) StartedIt() bool { return !k.started.IsZero() && k.started.Equal(k.Record().Started) }

// Begin comes just before the cordon. It keeps the record of a removal that is still under way.
// A Node that is Ready has outlived the steps for which isFatal is true, or has joined again.
func (k *Keeper) Begin(ctx context.Context, user, why string, isFatal func(step string) bool) error {
	now := k.Clock.Now()
	return k.edit(ctx, func(node *corev1.Node, r *Record) error {
		if r.IsCurrent(node) {
			r.Reason = cmp.Or(why, r.Reason)
			return nil
		}
		k.started = now
		r.Started, r.User, r.Reason, r.Cordoned = now, user, why, !node.Spec.Unschedulable
		if kube.IsReady(node) {
			r.Began = slices.DeleteFunc(r.Began, isFatal)
		}
		if r.Cordoned {
			// The Node is in service, so older marks are history. They would come back to life with the cordon.
			deleteAnnotations(node, cordonAnnotations...)
			r.Inherited, r.Marked = false, node.Annotations[rolesAnnotation] != ""
		}
		return nil
	})
}

// BeginStep comes before a step changes a host or etcd. A run that is killed in it leaves that note for the undo.
func (k *Keeper) BeginStep(ctx context.Context, step string) error {
	return k.edit(ctx, func(_ *corev1.Node, r *Record) error {
		if !r.HasBegun(step) {
			r.Began = append(r.Began, step)
		}
		return nil
	})
}

// WithdrawStep is for a step that has turned out to change nothing.
func (k *Keeper) WithdrawStep(ctx context.Context, step string) error {
	return k.edit(ctx, func(_ *corev1.Node, r *Record) error {
		r.Began = slices.DeleteFunc(r.Began, func(begun string) bool { return begun == step })
		return nil
	})
}

// AddHostPaths comes before the evictions, since a later run finds the pods gone.
func (k *Keeper) AddHostPaths(ctx context.Context, pods map[string]string) error {
	return k.edit(ctx, func(_ *corev1.Node, r *Record) error {
		all := maps.Clone(pods)
		maps.Copy(all, r.HostPaths)
		r.HostPaths = all
		return nil
	})
}

// PassDrain leaves the next run a note, before anything can silence the kubelet.
func (k *Keeper) PassDrain(ctx context.Context, roles []string, drained bool) error {
	return k.edit(ctx, func(node *corev1.Node, r *Record) error {
		r.Marked = true
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, rolesAnnotation, strings.Join(roles, ","))
		if drained {
			r.Drained = k.stamp(node, string(PastDrain))
		}
		return nil
	})
}

// Since returns how long ago the first run under this cordon set a mark. It sets the mark if none has.
func (k *Keeper) Since(ctx context.Context, mark Mark) (time.Duration, error) {
	if at, marked := mark.On(k.Node()); marked {
		return k.Clock.Since(at), nil
	}
	return 0, k.Set(ctx, mark)
}

// Set sets a mark to the present time.
func (k *Keeper) Set(ctx context.Context, mark Mark) error {
	return k.edit(ctx, func(node *corev1.Node, _ *Record) error {
		k.stamp(node, string(mark))
		return nil
	})
}

func (k *Keeper) stamp(node *corev1.Node, annotation string) string {
	now := k.Clock.Now().Format(time.RFC3339Nano)
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, annotation, now)
	return now
}

// Exclude takes the Node out of external load balancers, unless an earlier run has.
func (k *Keeper) Exclude(ctx context.Context) error {
	return k.edit(ctx, func(node *corev1.Node, r *Record) error {
		_, labelled := node.Labels[corev1.LabelNodeExcludeBalancers]
		if _, err := time.Parse(time.RFC3339, node.Annotations[excludedAnnotation]); err != nil || !labelled {
			k.stamp(node, excludedAnnotation)
		}
		if !labelled {
			r.Labelled = true
			metav1.SetMetaDataLabel(&node.ObjectMeta, corev1.LabelNodeExcludeBalancers, "")
		}
		return nil
	})
}

// ExcludedFor returns how long ago a run took the Node out of the load balancers.
func (k *Keeper) ExcludedFor() time.Duration {
	at, err := time.Parse(time.RFC3339, k.Node().Annotations[excludedAnnotation])
	if err != nil {
		return 0
	}
	return k.Clock.Since(at)
}

// Taint sets the out-of-service taint, if the Node passes isOff at that very moment.
func (k *Keeper) Taint(ctx context.Context, isOff func(*corev1.Node) error) error {
	return k.edit(ctx, func(node *corev1.Node, r *Record) error {
		if !IsOutOfService(node) {
			taint := corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute}
			r.Tainted, node.Spec.Taints = true, append(node.Spec.Taints, taint)
		}
		return isOff(node)
	})
}

// Untaint removes the taint, if a run set it.
func (k *Keeper) Untaint(ctx context.Context) error {
	return k.edit(ctx, func(node *corev1.Node, r *Record) error {
		if r.Tainted {
			r.Tainted, node.Spec.Taints = false, slices.DeleteFunc(node.Spec.Taints, isOutOfServiceTaint)
		}
		return nil
	})
}

// Workloads returns what [Keeper.SetWorkloads] has stored under this cordon.
func (k *Keeper) Workloads() (workloads []drain.Workload, err error) {
	stored := cmp.Or(k.Node().Annotations[workloadsAnnotation], "null")
	if err := json.Unmarshal([]byte(stored), &workloads); err != nil {
		err = fmt.Errorf("the Node's annotation %s cannot be read; remove it: %w", workloadsAnnotation, err)
		return nil, reason.Mark(err, reason.ErrPermanent)
	}
	return workloads, nil
}

// SetWorkloads stores the controllers whose pods the drain takes away.
func (k *Keeper) SetWorkloads(ctx context.Context, workloads []drain.Workload) error {
	return k.edit(ctx, func(node *corev1.Node, _ *Record) error {
		stored, err := json.Marshal(workloads)
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, workloadsAnnotation, string(stored))
		return err
	})
}

// ForgetWorkloads comes once their pods have been replaced.
func (k *Keeper) ForgetWorkloads(ctx context.Context) error {
	return k.edit(ctx, func(node *corev1.Node, _ *Record) error {
		delete(node.Annotations, workloadsAnnotation)
		return nil
	})
}

// Forget ends an undo. It removes the conditions, the label and the annotations, but keeps the record of
// a taint that has stayed, so that a later undo removes it.
func (k *Keeper) Forget(ctx context.Context) error {
	k.setPhase(ctx, phaseNone)
	return k.edit(ctx, func(node *corev1.Node, r *Record) error {
		if r.Cordoned {
			return fmt.Errorf("the Node %s is still cordoned", node.Name)
		}
		if r.Labelled {
			delete(node.Labels, corev1.LabelNodeExcludeBalancers)
		}
		deleteAnnotations(node, cordonAnnotations...)
		deleteAnnotations(node, rolesAnnotation, excludedAnnotation)
		*r = Record{Tainted: r.Tainted}
		if !r.Tainted {
			delete(node.Annotations, removalAnnotation)
		}
		return nil
	})
}

func deleteAnnotations(node *corev1.Node, names ...string) {
	for _, name := range names {
		delete(node.Annotations, name)
	}
}

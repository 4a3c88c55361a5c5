package drain

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

const (
	// scaleInterval is how often a long wait asks whether a workload still wants its pods.
	scaleInterval = 10 * time.Second
	// creationTime is how long a controller may take to create a pod that it wants.
	creationTime = time.Minute
	unknownScale = math.MaxInt32
)

var errUnknownKind = errors.New("the drain cannot read its kind of controller")

// recovery follows the pods of one workload on all nodes.
type recovery struct {
	Workload
	cluster *pods.Cluster
	pods    *api.Mirror[*pods.Replica] // of its namespace, by controller

	wanted   int // how many pods it was last seen to want
	askedAt  time.Time
	askErr   error
	lastBusy time.Time // when it last had enough pods, none, or one that was not ready
}

// newRecoveries keeps the highest count of a workload that is named twice.
func (c *Client) newRecoveries(ctx context.Context, v *api.View, workloads []Workload) (all []*recovery) {
	for _, w := range workloads {
		if r := recoveryOf(all, w.controller()); r != nil {
			r.Ready = max(r.Ready, w.Ready)
			continue
		}
		all = append(all, &recovery{
			Workload: w, cluster: c.cluster, pods: c.replicas.Share(ctx, v, w.Namespace),
			wanted: unknownScale, askedAt: time.Now(), lastBusy: time.Now(),
		})
	}
	return all
}

func recoveryOf(all []*recovery, owner pods.Controller) *recovery {
	for _, r := range all {
		if r.controller() == owner {
			return r
		}
	}
	return nil
}

func (r *recovery) replicas() []*pods.Replica { return r.pods.In(r.String()) }

// lacks returns how the workload falls short of its ready pods, or nothing.
func (r *recovery) lacks(ctx context.Context, counts func(*pods.Replica) bool) string {
	replicas, ready, troubles := r.replicas(), 0, []string(nil)
	for _, replica := range replicas {
		switch {
		case !counts(replica):
		case replica.Ready:
			ready++
		default:
			troubles = append(troubles, replica.Name.Name+" "+replica.Trouble)
		}
	}
	isFresh := r.pods.IsFresh()
	if ready == 0 || ready >= r.Ready || ready < len(replicas) || !isFresh {
		r.lastBusy = time.Now()
	}
	if ready < r.Ready && time.Since(r.askedAt) >= scaleInterval {
		r.askErr = r.cluster.Send(ctx, r.readScale)
		r.askedAt = time.Now()
	}
	needed := min(r.Ready, r.wanted)
	switch {
	case !isFresh:
		return "its pods could not be listed"
	case ready >= needed:
		return ""
	case len(troubles) > 0:
		return fmt.Sprintf("%d of %d pods are ready; %s", ready, needed, slices.Min(troubles))
	}
	return fmt.Sprintf("%d of %d pods are ready", ready, needed)
}

// seemsScaledDown is for a workload whose replicas cannot be read. It goes by what lacks has seen.
func (r *recovery) seemsScaledDown() bool {
	return r.wanted == unknownScale && time.Since(r.lastBusy) >= creationTime
}

func (r *recovery) notChecked(lacks string) Finding {
	return finding.New(finding.NotChecked, "%s is taken as scaled down, because %s and no other has been created for a minute; "+
		"how many it wants was not checked: %v", r, lacks, r.askErr).About(r.String()).
		WithRemedy("make sure that it has all the pods that it wants")
}

// readScale notes how many pods the workload wants. Without an answer, what was last known holds.
func (r *recovery) readScale(ctx context.Context) error {
	controller, replicas, err := r.getController(ctx)
	// Other API groups have a StatefulSet too, so without an APIVersion a missing one is not known to be deleted.
	isDeleted := kube.IsGone(err) && (r.APIVersion != "" || r.Kind == pods.Deployment) ||
		err == nil && controller.GetDeletionTimestamp() != nil
	switch {
	// A ReplicaSet can outlive its Deployment, and then still wants its pods.
	case isDeleted && !slices.ContainsFunc(r.replicas(), func(p *pods.Replica) bool { return p.Release == nil }):
		r.wanted = 0
	case err == nil:
		r.wanted = int(ptr.Deref(replicas, 1))
	}
	return err
}

func (r *recovery) getController(ctx context.Context) (_ metav1.Object, replicas *int32, _ error) {
	apps, options := r.cluster.AppsV1(), metav1.GetOptions{}
	switch {
	case r.APIVersion != "" && r.APIVersion != pods.AppsAPI:
	case r.Kind == pods.Deployment:
		found, err := apps.Deployments(r.Namespace).Get(ctx, r.Name, options)
		if err != nil {
			return nil, nil, err
		}
		return found, found.Spec.Replicas, nil
	case r.Kind == pods.StatefulSet:
		found, err := apps.StatefulSets(r.Namespace).Get(ctx, r.Name, options)
		if err != nil {
			return nil, nil, err
		}
		return found, found.Spec.Replicas, nil
	case r.Kind == pods.ReplicaSet:
		found, err := apps.ReplicaSets(r.Namespace).Get(ctx, r.Name, options)
		if err != nil {
			return nil, nil, err
		}
		return found, found.Spec.Replicas, nil
	}
	return nil, nil, errUnknownKind
}

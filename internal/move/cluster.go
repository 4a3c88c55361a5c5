package move

import (
	"context"
	"fmt"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/component-helpers/storage/volume"

	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// Rights are the permissions that planning a move and making it need, beyond those of a drain.
func Rights() (rights []kube.Right) {
	for _, verb := range []string{"get", "list", "create", "update", "delete"} {
		rights = append(rights, kube.Right{Verb: verb, Resource: "persistentvolumes"})
	}
	return append(rights,
		kube.Right{Verb: "get", Resource: "persistentvolumeclaims"}, kube.Right{Verb: "patch", Resource: "persistentvolumeclaims"})
}

// cluster has the requests of a move. Each can be repeated.
type cluster struct{ kubernetes.Interface }

// find returns nil for an object that does not exist.
func find[T any](ctx context.Context, get func(context.Context, string, metav1.GetOptions) (*T, error), name string) (*T, error) {
	found, err := kube.Get(ctx, func(ctx context.Context) (*T, error) { return get(ctx, name, metav1.GetOptions{}) })
	if kube.IsGone(err) {
		return nil, nil
	}
	return found, err
}

func (c cluster) volume(ctx context.Context, name string) (*corev1.PersistentVolume, error) {
	return find(ctx, c.CoreV1().PersistentVolumes().Get, name)
}

func (c cluster) volumes(ctx context.Context) (all []*corev1.PersistentVolume, err error) {
	err = kube.EachPage(ctx, c.CoreV1().PersistentVolumes().List, metav1.ListOptions{}, func(page *corev1.PersistentVolumeList) bool {
		for i := range page.Items {
			all = append(all, &page.Items[i])
		}
		return true
	})
	return all, err
}

// claim returns nil if the volume's claim has been deleted, or is being deleted.
func (c cluster) claim(ctx context.Context, pv *corev1.PersistentVolume) (*corev1.PersistentVolumeClaim, error) {
	ref := pv.Spec.ClaimRef
	claim, err := find(ctx, c.CoreV1().PersistentVolumeClaims(ref.Namespace).Get, ref.Name)
	if err != nil || claim == nil || claim.UID != ref.UID || claim.Spec.VolumeName != pv.Name || claim.DeletionTimestamp != nil {
		return nil, err
	}
	return claim, nil
}

// pods leaves out those that have finished.
func (c cluster) pods(ctx context.Context, namespace string, options metav1.ListOptions) (pods []*corev1.Pod, err error) {
	err = kube.EachPage(ctx, c.CoreV1().Pods(namespace).List, options, func(page *corev1.PodList) bool {
		for i := range page.Items {
			if pod := &page.Items[i]; pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
				pods = append(pods, pod)
			}
		}
		return true
	})
	return pods, err
}

func onNode(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: "spec.nodeName=" + name}
}

func nameOf(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

func claimsOf(pod *corev1.Pod) (claims []string) {
	for _, v := range pod.Spec.Volumes {
		switch {
		case v.PersistentVolumeClaim != nil:
			claims = append(claims, pod.Namespace+"/"+v.PersistentVolumeClaim.ClaimName)
		case v.Ephemeral != nil:
			claims = append(claims, pod.Namespace+"/"+ephemeral.VolumeClaimName(pod, &v))
		}
	}
	return claims
}

// uses reports whether the pod uses any of the volumes.
func uses(pod *corev1.Pod, volumes ...*corev1.PersistentVolume) bool {
	return slices.ContainsFunc(volumes, func(pv *corev1.PersistentVolume) bool { return slices.Contains(claimsOf(pod), claimOf(pv)) })
}

// bypassesClaim reports whether a pod mounts the volume's files as a hostPath, and so would not follow them.
func bypassesClaim(pod *corev1.Pod, pv *corev1.PersistentVolume) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.HostPath != nil && isWithin(path.Join("/", v.HostPath.Path), pathOf(pv))
	})
}

// users returns the pods that use any of the volumes, which are of one namespace.
func (c cluster) users(ctx context.Context, volumes []*corev1.PersistentVolume) ([]*corev1.Pod, error) {
	pods, err := c.pods(ctx, volumes[0].Spec.ClaimRef.Namespace, metav1.ListOptions{})
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !uses(pod, volumes...) }), err
}

// edit changes the volume as it is now, if it exists and change returns true.
func (c cluster) edit(ctx context.Context, name string, change func(*corev1.PersistentVolume) bool) error {
	err := kube.Retry(ctx, func(ctx context.Context) error {
		pv, err := c.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
		if err == nil && change(pv) {
			_, err = c.CoreV1().PersistentVolumes().Update(ctx, pv, metav1.UpdateOptions{FieldManager: kube.FieldManager})
		}
		return err
	})
	if kube.IsGone(err) {
		return nil
	}
	return err
}

func (c cluster) setPolicy(ctx context.Context, name string, policy corev1.PersistentVolumeReclaimPolicy) error {
	return c.edit(ctx, name, func(pv *corev1.PersistentVolume) bool {
		differs := pv.Spec.PersistentVolumeReclaimPolicy != policy
		pv.Spec.PersistentVolumeReclaimPolicy = policy
		return differs
	})
}

// delete removes the volume of this UID, and no other. Its finalizers go after the deletion, or they would come back.
func (c cluster) delete(ctx context.Context, pv *corev1.PersistentVolume) error {
	return wait.Until(ctx, wait.CallTimeout, wait.Pause/5, func(ctx context.Context) error {
		volumes := c.CoreV1().PersistentVolumes()
		now, err := volumes.Get(ctx, pv.Name, metav1.GetOptions{})
		switch {
		case kube.IsGone(err) || err == nil && now.UID != pv.UID:
			return nil
		case err != nil:
		case now.DeletionTimestamp != nil:
			now.Finalizers = nil
			_, err = volumes.Update(ctx, now, metav1.UpdateOptions{FieldManager: kube.FieldManager})
		case now.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain:
			now.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
			_, err = volumes.Update(ctx, now, metav1.UpdateOptions{FieldManager: kube.FieldManager})
		default:
			err = volumes.Delete(ctx, pv.Name, *metav1.NewRVDeletionPrecondition(now.ResourceVersion))
		}
		switch {
		case apierrors.IsForbidden(err) || apierrors.IsInvalid(err):
			return wait.Final{Err: err}
		case err != nil:
			return err
		}
		return fmt.Errorf("PersistentVolume %s still exists", pv.Name)
	})
}

// retaining is the form in which a volume is created: it retains its data until it is bound.
func retaining(saved *corev1.PersistentVolume) *corev1.PersistentVolume {
	pv := saved.DeepCopy()
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	return pv
}

// create returns the volume that has the name afterwards, which may be another.
func (c cluster) create(ctx context.Context, saved *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
	saved = retaining(saved)
	pv, err := kube.Get(ctx, func(ctx context.Context) (*corev1.PersistentVolume, error) {
		pv, err := c.CoreV1().PersistentVolumes().Create(ctx, saved, metav1.CreateOptions{FieldManager: kube.FieldManager})
		if apierrors.IsAlreadyExists(err) {
			return c.CoreV1().PersistentVolumes().Get(ctx, saved.Name, metav1.GetOptions{})
		}
		return pv, err
	})
	if err != nil {
		return nil, fmt.Errorf("creating PersistentVolume %s: %w", saved.Name, err)
	}
	return pv, nil
}

// checkCreatable is a dry run. The API server asks its admission policies before it sees that the name is taken.
func (c cluster) checkCreatable(ctx context.Context, pv *corev1.PersistentVolume) error {
	pv = retaining(pv)
	err := kube.Retry(ctx, func(ctx context.Context) error {
		options := metav1.CreateOptions{FieldManager: kube.FieldManager, DryRun: []string{metav1.DryRunAll}}
		if _, err := c.CoreV1().PersistentVolumes().Create(ctx, pv, options); !apierrors.IsAlreadyExists(err) {
			return err
		}
		return nil
	})
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		return fmt.Errorf("%w: PersistentVolume %s could not be created again: %w", reason.ErrCannotMove, pv.Name, err)
	}
	return err
}

// bind waits until the volume and its claim are bound, and then restores the reclaim policy. A volume
// whose claim has been deleted keeps Retain.
func (c cluster) bind(ctx context.Context, saved *corev1.PersistentVolume, node string) error {
	// The controller would look at a lost claim only every 15 s. Any change makes it look at once.
	const nudge = "kube-noderemove/rebind"
	return wait.Until(ctx, wait.CallTimeout, wait.Pause/2, func(ctx context.Context) error {
		pv, err := c.volume(ctx, saved.Name)
		if err != nil {
			return err
		}
		claim, err := c.claim(ctx, saved)
		if err != nil || claim == nil {
			return err
		}
		bound := pv != nil && pv.Status.Phase == corev1.VolumeBound && claim.Status.Phase == corev1.ClaimBound
		changes := map[string]*string{}
		if selected := claim.Annotations[volume.AnnSelectedNode]; selected != "" && selected != node {
			changes[volume.AnnSelectedNode] = &node
		}
		if !bound {
			changes[nudge] = new(time.Now().UTC().Format(time.RFC3339Nano))
		} else if claim.Annotations[nudge] != "" {
			changes[nudge] = nil
		}
		if len(changes) > 0 {
			_, err = c.CoreV1().PersistentVolumeClaims(claim.Namespace).Patch(ctx, claim.Name, types.MergePatchType,
				annotationPatch(claim.UID, changes), metav1.PatchOptions{FieldManager: kube.FieldManager})
		}
		switch {
		case err != nil:
			return err
		case !bound:
			return fmt.Errorf("the claim %s is %s, not Bound; check kube-controller-manager", claimOf(saved), claim.Status.Phase)
		}
		return c.setPolicy(ctx, saved.Name, saved.Spec.PersistentVolumeReclaimPolicy)
	})
}

// reserveSpare keeps claims away from the volume's path on the Node, and fails if one has it already.
func (c cluster) reserveSpare(ctx context.Context, pv *corev1.PersistentVolume, node *corev1.Node) error {
	all, err := c.volumes(ctx)
	for _, other := range all {
		if err != nil || !overlaps(other, pv, node) {
			continue
		}
		spare := true
		err = c.edit(ctx, other.Name, func(now *corev1.PersistentVolume) bool {
			spare = isSpareFor(now, pv)
			now.Spec.ClaimRef = reservationFor(pv)
			return spare
		})
		if err == nil && !spare {
			err = fmt.Errorf("%s on %s is in use by PersistentVolume %s", pathOf(pv), node.Name, other.Name)
		}
	}
	return err
}

// endReservation deletes the spare volume if pv has taken its place, and otherwise offers it again.
func (c cluster) endReservation(ctx context.Context, pv *corev1.PersistentVolume, replaced bool) error {
	all, err := c.volumes(ctx)
	i := slices.IndexFunc(all, func(other *corev1.PersistentVolume) bool { return isReservedFor(other, pv) })
	switch {
	case err != nil || i < 0:
		return err
	case replaced:
		return c.delete(ctx, all[i])
	}
	return c.edit(ctx, all[i].Name, func(spare *corev1.PersistentVolume) bool {
		reserved := isReservedFor(spare, pv)
		spare.Spec.ClaimRef = nil
		return reserved
	})
}

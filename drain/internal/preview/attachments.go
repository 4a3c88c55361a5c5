package preview

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

// usualDetachTime is how long a volume may take to detach before it looks stuck.
const usualDetachTime = time.Minute

// checkAttachments warns of VolumeAttachments that no eviction will end.
func checkAttachments(f *facts, reads *optionalReads) func(*Target) {
	var attachments []storagev1.VolumeAttachment
	reads.start("the VolumeAttachments", optionalTimeout, func(ctx context.Context) (err error) {
		keep := func(a *storagev1.VolumeAttachment) (storagev1.VolumeAttachment, bool) {
			// An attachment of a pod's inline disk names no PersistentVolume by which to find that pod.
			return *a, f.Leaving.Has(a.Spec.NodeName) && a.Spec.Source.PersistentVolumeName != nil
		}
		attachments, err = api.NewSource(f.Client, f.StorageV1().VolumeAttachments(), keep).All(ctx)
		return err
	}, "list volumeattachments.storage.k8s.io")
	return func(t *Target) {
		for _, a := range attachments {
			name := *a.Spec.Source.PersistentVolumeName
			i, exists := slices.BinarySearchFunc(f.volumes, name, func(v volume, name string) int { return cmp.Compare(v.name, name) })
			detaching := a.DeletionTimestamp != nil && a.Status.DetachError == nil &&
				t.Clock.Since(a.DeletionTimestamp.Time) < usualDetachTime
			if a.Spec.NodeName != t.Node || detaching || exists && slices.ContainsFunc(t.All, f.volumes[i].isUsedBy) {
				continue
			}
			object, why := "VolumeAttachment "+a.Name, "no pod on the node uses PersistentVolume "+name
			if !exists {
				why = "its PersistentVolume " + name + " no longer exists"
			}
			remedy := "make sure that nothing on the node uses the disk, and run: " + pods.Kubectl("delete", "volumeattachment", a.Name)
			if a.Status.DetachError != nil {
				why += ", and detaching it fails: " + a.Status.DetachError.Message
			}
			if a.DeletionTimestamp != nil {
				remedy = fmt.Sprintf("fix the driver %s, or detach the disk yourself and run: %s", a.Spec.Attacher,
					pods.Kubectl("patch", "volumeattachment", a.Name, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`))
			}
			t.add(finding.New(finding.StaleAttachment, "%s will delay the wait for volumes, because %s", object, why).
				About(object).WithRemedy("%s", remedy))
		}
	}
}

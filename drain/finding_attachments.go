package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// usualDetachTime is how long a volume may take to detach before it looks stuck.
const usualDetachTime = time.Minute

// checkAttachments warns of VolumeAttachments that no eviction will end.
func checkAttachments(c *Client, o *previewFacts, reads *optionalReads) judge {
	onTargets := map[string][]storagev1.VolumeAttachment{}
	reads.start("the VolumeAttachments", optionalTimeout, func(ctx context.Context) error {
		return readPages(ctx, c, c.kube.StorageV1().VolumeAttachments().List, metav1.ListOptions{}, func(page *storagev1.VolumeAttachmentList) bool {
			for _, a := range page.Items {
				// An attachment of a pod's inline disk names no PersistentVolume by which to find that pod.
				if o.names.Has(a.Spec.NodeName) && a.Spec.Source.PersistentVolumeName != nil {
					onTargets[a.Spec.NodeName] = append(onTargets[a.Spec.NodeName], a)
				}
			}
			return true
		})
	}, "list volumeattachments.storage.k8s.io")
	return func(found *findings, t *target) {
		users := usersOfClaims(t.pods)
		for _, a := range onTargets[t.name] {
			name := *a.Spec.Source.PersistentVolumeName
			i, exists := slices.BinarySearchFunc(o.volumes, name, func(v volume, name string) int { return cmp.Compare(v.name, name) })
			detaching := a.DeletionTimestamp != nil && a.Status.DetachError == nil && time.Since(a.DeletionTimestamp.Time) < usualDetachTime
			if detaching || exists && len(users[o.volumes[i].claim]) > 0 {
				continue
			}
			object, why := "VolumeAttachment "+a.Name, "no pod on the node uses PersistentVolume "+name
			if !exists {
				why = "its PersistentVolume " + name + " no longer exists"
			}
			remedy := "make sure that nothing on the node uses the disk, and run: " + kubectlCommand("delete", "volumeattachment", a.Name)
			if a.Status.DetachError != nil {
				why += ", and detaching it fails: " + a.Status.DetachError.Message
			}
			if a.DeletionTimestamp != nil {
				remedy = fmt.Sprintf("fix the driver %s, or detach the disk yourself and run: %s", a.Spec.Attacher,
					kubectlCommand("patch", "volumeattachment", a.Name, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`))
			}
			found.add(Finding{Code: CodeStaleAttachment, Object: object, Message: object + " will delay the wait for volumes, because " + why, Remedy: remedy})
		}
	}
}

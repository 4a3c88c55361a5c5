//go:build e2e

package csitest

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"
)

const finalizer = Name + "/attached"

// provision does the job of the external provisioner: it makes a volume for each new claim.
func (d *Driver) provision(ctx context.Context) error {
	claims, err := d.client.CoreV1().PersistentVolumeClaims(Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, claim := range claims.Items {
		if claim.Spec.VolumeName != "" || claim.Annotations[volume.AnnStorageProvisioner] != Name {
			continue
		}
		name := "pvc-" + string(claim.UID)
		made, err := d.controller.CreateVolume(ctx, &csi.CreateVolumeRequest{
			Name: name, CapacityRange: &csi.CapacityRange{RequiredBytes: claim.Spec.Resources.Requests.Storage().Value()},
		})
		if err != nil {
			return err
		}
		_, err = d.client.CoreV1().PersistentVolumes().Create(ctx, &corev1.PersistentVolume{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"driver": Name}},
			Spec: corev1.PersistentVolumeSpec{
				StorageClassName: StorageClass, AccessModes: claim.Spec.AccessModes, Capacity: claim.Spec.Resources.Requests,
				ClaimRef: &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
				PersistentVolumeSource: corev1.PersistentVolumeSource{
					CSI: &corev1.CSIPersistentVolumeSource{Driver: Name, VolumeHandle: made.Volume.VolumeId},
				},
			},
		}, metav1.CreateOptions{})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	return nil
}

func (d *Driver) attachments(ctx context.Context) ([]storagev1.VolumeAttachment, error) {
	list, err := d.client.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(a storagev1.VolumeAttachment) bool { return a.Spec.Attacher != Name }), nil
}

// attach does the job of the external attacher: it carries out what each VolumeAttachment asks for.
func (d *Driver) attach(ctx context.Context) error {
	all, err := d.attachments(ctx)
	for i := range all {
		err = errors.Join(err, d.syncAttachment(ctx, &all[i]))
	}
	return err
}

// syncAttachment relies on this driver's IDs being the names of the PersistentVolume and the Node.
func (d *Driver) syncAttachment(ctx context.Context, a *storagev1.VolumeAttachment) (err error) {
	api, id, before := d.client.StorageV1().VolumeAttachments(), *a.Spec.Source.PersistentVolumeName, a.Status.DeepCopy()
	switch {
	case a.DeletionTimestamp != nil:
		_, err = d.controller.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: id, NodeId: a.Spec.NodeName})
		if err == nil {
			a.Finalizers = nil
			_, err = api.Update(ctx, a, metav1.UpdateOptions{})
			return err
		}
		a.Status.DetachError = &storagev1.VolumeError{Message: err.Error()}
	case len(a.Finalizers) == 0:
		a.Finalizers = []string{finalizer}
		_, err = api.Update(ctx, a, metav1.UpdateOptions{})
		return err
	case !a.Status.Attached:
		published, err := d.controller.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{VolumeId: id, NodeId: a.Spec.NodeName})
		if a.Status = (storagev1.VolumeAttachmentStatus{Attached: err == nil, AttachmentMetadata: published.GetPublishContext()}); err != nil {
			a.Status.AttachError = &storagev1.VolumeError{Message: err.Error()}
		}
	}
	if reflect.DeepEqual(before, &a.Status) {
		return nil
	}
	_, err = api.UpdateStatus(ctx, a, metav1.UpdateOptions{})
	return err
}

package drain

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/internal/fit"
)

// Volumes returns the volumes that [Client.WaitForVolumes] would still wait
// for. It changes nothing.
func (c *Client) Volumes(ctx context.Context, req Request) ([]string, error) {
	left, err := c.stillAttached(ctx, req)
	var names []string
	for _, b := range left {
		names = append(names, b.Volume)
	}
	return names, err
}

func (c *Client) stillAttached(ctx context.Context, req Request) ([]Blocker, error) {
	node, err := c.getNode(ctx, req.Node)
	if err != nil {
		return nil, err
	}
	all, err := attachmentsOf(c.cluster).All(ctx)
	if err != nil {
		return nil, err
	}
	attachments := slices.DeleteFunc(all, func(a attachment) bool { return a.node != req.Node.Name })
	if len(attached(node, attachments, nil)) == 0 {
		return nil, nil
	}
	staying, err := c.stayingVolumes(ctx, req)
	if err != nil {
		return nil, err
	}
	return attached(node, attachments, staying), nil
}

// WaitForVolumes waits until neither a VolumeAttachment nor the Node's status
// shows a volume on the node, except those of pods that a drain leaves in
// place. Give ctx a deadline.
func (c *Client) WaitForVolumes(ctx context.Context, req Request) error {
	if req.Node.Name == "" {
		return errNoNode
	}
	v := api.NewView()
	defer v.Close()
	nodes := c.nodeSource(req.Node.Name).Watch(ctx, v, nil)
	// The API cannot select attachments by node, so all waits share one watch of them all.
	all := c.attachments.Share(ctx, v, "")

	var staying sets.Set[string]
	return await(ctx, req, v, func() ([]Blocker, error) {
		node := nodes.Get("", req.Node.Name)
		if err := req.Node.is(node); err != nil {
			return nil, err
		}
		attachments := all.In(req.Node.Name)
		left := attached(node, attachments, staying)
		if len(left) > 0 && staying == nil {
			var err error
			if staying, err = c.stayingVolumes(ctx, req); err != nil {
				return left, err
			}
			left = attached(node, attachments, staying)
		}
		if len(left) == 0 && (!nodes.IsCurrent() || !all.IsCurrent()) {
			// Without a watch, an empty mirror may only be an old one.
			return c.stillAttached(ctx, req)
		}
		return left, nil
	})
}

// attachment is what matters of a VolumeAttachment.
type attachment struct{ name, node, volume, detail string }

func attachmentsOf(c *pods.Cluster) api.Source[attachment] {
	return api.NewSource(c.Client, c.StorageV1().VolumeAttachments(), func(va *storagev1.VolumeAttachment) (attachment, bool) {
		detail := fmt.Sprintf("still attached by %s (VolumeAttachment %s)", va.Spec.Attacher, va.Name)
		if va.Status.DetachError != nil {
			detail += ", which fails to detach it: " + va.Status.DetachError.Message
		}
		return attachment{va.Name, va.Spec.NodeName, *cmp.Or(va.Spec.Source.PersistentVolumeName, &va.Name), detail}, true
	})
}

// attached returns the volumes on a node, which may be nil, less those that stay.
func attached(node *corev1.Node, attachments []attachment, staying sets.Set[string]) (left []Blocker) {
	names := sets.New[string]()
	for _, a := range attachments {
		names.Insert(a.name)
		if !staying.Has(a.volume) {
			left = append(left, Blocker{Volume: a.volume, Cause: CauseVolume, Detail: a.detail})
		}
	}
	if node != nil {
		for _, volume := range node.Status.VolumesAttached {
			if name := string(volume.Name); !staying.Has(name) && !names.Has(attachmentName(name, node.Name)) {
				left = append(left, Blocker{Volume: name, Cause: CauseVolume, Detail: "the Node still lists it as attached"})
			}
		}
	}
	slices.SortFunc(left, func(a, b Blocker) int {
		return cmp.Or(cmp.Compare(a.Volume, b.Volume), cmp.Compare(a.Detail, b.Detail))
	})
	return left
}

// csiPrefix starts the name of a CSI volume in a Node's status. The driver, "^" and the handle follow.
const csiPrefix = "kubernetes.io/csi/"

// attachmentName is the name that Kubernetes gives the VolumeAttachment of a volume in a Node's status.
func attachmentName(volume, node string) string {
	driver, handle, _ := strings.Cut(strings.TrimPrefix(volume, csiPrefix), "^")
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(handle+driver+node)))
}

// stayingVolumes returns the volumes of the pods that stay, by every name that they go by.
func (c *Client) stayingVolumes(ctx context.Context, req Request) (sets.Set[string], error) {
	found, err := c.survey(ctx, req)
	if err != nil {
		return nil, err
	}
	names := sets.New[string]()
	leaving := pods.Names(found.Leaving)
	for _, pod := range found.All {
		// After a drain, a live pod that tolerates the cordon is one that has returned.
		if !pods.IsLive(pod) || slices.Contains(leaving, pods.NameOf(pod)) && !fit.ToleratesCordon(pod) {
			continue
		}
		volumes, err := c.cluster.VolumesOf(ctx, pod)
		if err != nil {
			return nil, err
		}
		for _, volume := range volumes {
			names.Insert(volume.Name, statusName(volume))
		}
	}
	return names, nil
}

// statusName is what a Node's status calls a volume.
func statusName(volume *corev1.PersistentVolume) string {
	switch source := volume.Spec; {
	case source.CSI != nil:
		return csiPrefix + source.CSI.Driver + "^" + source.CSI.VolumeHandle
	case source.ISCSI != nil:
		return fmt.Sprintf("kubernetes.io/iscsi/%s:%s:%d", source.ISCSI.TargetPortal, source.ISCSI.IQN, source.ISCSI.Lun)
	case source.FC != nil && source.FC.Lun != nil && len(source.FC.TargetWWNs) > 0:
		return fmt.Sprintf("kubernetes.io/fc/%v:%d", source.FC.TargetWWNs, *source.FC.Lun)
	case source.FC != nil:
		return fmt.Sprintf("kubernetes.io/fc/%v", source.FC.WWIDs)
	}
	return volume.Name
}

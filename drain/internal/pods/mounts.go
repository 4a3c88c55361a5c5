package pods

import (
	"context"
	"net"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
)

// VolumesOf returns the PersistentVolumes that the pod's claims are bound to.
func (c *Cluster) VolumesOf(ctx context.Context, pod *corev1.Pod) (volumes []*corev1.PersistentVolume, _ error) {
	for _, name := range ClaimsOf(pod) {
		claim, err := api.Find(ctx, c.Client, c.CoreV1().PersistentVolumeClaims(pod.Namespace).Get, name)
		if err != nil {
			return nil, err
		}
		if claim == nil || claim.Spec.VolumeName == "" {
			continue
		}
		volume, err := api.Find(ctx, c.Client, c.CoreV1().PersistentVolumes().Get, claim.Spec.VolumeName)
		if err != nil {
			return nil, err
		}
		if volume != nil {
			volumes = append(volumes, volume)
		}
	}
	return volumes, nil
}

// longhornShare labels the NFS server of a Longhorn volume with that volume's name.
const longhornShare = "longhorn.io/share-manager"

// Mounts are the pods that serve a volume to other pods of their node, and those others.
type Mounts struct{ Servers, Clients sets.Set[Name] }

// Mounts finds the servers and the clients among the pods.
func (r *Reader) Mounts(ctx context.Context, leaving []Pod) (Mounts, error) {
	leaving = Where(leaving, func(p Pod) bool { return !IsFinished(p.Pod) })
	mounted := make([][]string, len(leaving))
	group, reading := errgroup.WithContext(ctx)
	for i, p := range leaving {
		group.Go(func() (err error) {
			mounted[i], err = r.serversOf(reading, p.Pod)
			return err
		})
	}
	if err := group.Wait(); err != nil || len(slices.Concat(mounted...)) == 0 {
		return Mounts{}, err
	}
	mounts := Mounts{sets.New[Name](), sets.New[Name]()}
	for _, server := range leaving {
		services, err := r.ServicesOf(ctx, server.Pod)
		if err != nil {
			return Mounts{}, err
		}
		addresses := []string{server.Status.PodIP, longhornShare + "=" + server.Labels[longhornShare]}
		for _, service := range services {
			addresses = append(addresses, service.addresses...)
		}
		isServer := func(address string) bool { return slices.Contains(addresses, address) }
		for i, client := range leaving {
			if client.Pod != server.Pod && slices.ContainsFunc(mounted[i], isServer) {
				mounts.Servers.Insert(server.ID())
				mounts.Clients.Insert(client.ID())
			}
		}
	}
	return mounts, nil
}

// serversOf returns the addresses from which a pod mounts volumes. A Service's DNS name is cut to NAME.NAMESPACE.
func (c *Cluster) serversOf(ctx context.Context, pod *corev1.Pod) (addresses []string, _ error) {
	add := func(address string) {
		if host, _, err := net.SplitHostPort(address); err == nil {
			address = host
		}
		if address, _, _ = strings.Cut(strings.Trim(address, "[]"), ".svc"); address != "" {
			addresses = append(addresses, address)
		}
	}
	for _, v := range pod.Spec.Volumes {
		add(ptr.Deref(v.NFS, corev1.NFSVolumeSource{}).Server)
		add(ptr.Deref(v.ISCSI, corev1.ISCSIVolumeSource{}).TargetPortal)
		add(ptr.Deref(v.CSI, corev1.CSIVolumeSource{}).VolumeAttributes["server"])
	}
	volumes, err := c.VolumesOf(ctx, pod)
	for _, v := range volumes {
		csi := ptr.Deref(v.Spec.CSI, corev1.CSIPersistentVolumeSource{})
		add(ptr.Deref(v.Spec.NFS, corev1.NFSVolumeSource{}).Server)
		add(ptr.Deref(v.Spec.ISCSI, corev1.ISCSIPersistentVolumeSource{}).TargetPortal)
		add(csi.VolumeAttributes["server"])
		if csi.Driver == LonghornDriver && slices.Contains(v.Spec.AccessModes, corev1.ReadWriteMany) {
			add(longhornShare + "=" + csi.VolumeHandle)
		}
	}
	return addresses, err
}

// LonghornDriver is the name of Longhorn's CSI driver.
const LonghornDriver = "driver.longhorn.io"

package simapi

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/volume"
)

const (
	// localClass marks the volumes for which the server plays the volume controller and the scheduler.
	localClass = "simulated-local"
	// volumeResync is how long the controller takes to notice a volume, unless its claim changes.
	volumeResync = 15 * time.Second
)

var (
	volumeKind = corev1.SchemeGroupVersion.WithKind("PersistentVolume")
	claimKind  = corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim")
)

// LocalVolume returns a bound claim in the namespace "default", and its hostPath volume of the same
// name, with the reclaim policy Delete. The claim is Lost while the volume is missing, and its pods
// are scheduled only where the volume's node affinity allows.
func LocalVolume(name, node, path string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name, UID: types.UID("uid-of-claim-" + name)},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: name, StorageClassName: new(localClass)},
		Status:     corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound},
	}
	return claim, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Finalizers: []string{"kubernetes.io/pv-protection"}},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName: localClass, PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			ClaimRef:               &corev1.ObjectReference{Namespace: claim.Namespace, Name: name, UID: claim.UID},
			PersistentVolumeSource: corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{
					{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}},
				},
			}}}},
		},
		Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound},
	}
}

// PodWithClaims returns the ready pod NAME-0 of a StatefulSet.
func PodWithClaims(name, node string, claims ...string) *corev1.Pod {
	pod := Pod(name+"-0", node, name)
	pod.OwnerReferences[0].Kind = "StatefulSet"
	for _, claim := range claims {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
		}})
	}
	return pod
}

func (s *Server) localClaim(namespace, name string) *corev1.PersistentVolumeClaim {
	claim, ok := s.get(claimKind, namespace, name).(*corev1.PersistentVolumeClaim)
	if !ok || claim.Spec.StorageClassName == nil || *claim.Spec.StorageClassName != localClass {
		return nil
	}
	return claim
}

func (s *Server) localClaimsOf(pod *corev1.Pod) (claims []*corev1.PersistentVolumeClaim) {
	for _, v := range pod.Spec.Volumes {
		if v.PersistentVolumeClaim != nil {
			claims = append(claims, s.localClaim(pod.Namespace, v.PersistentVolumeClaim.ClaimName))
		}
	}
	return slices.DeleteFunc(claims, func(claim *corev1.PersistentVolumeClaim) bool { return claim == nil })
}

func (s *Server) canMount(node *corev1.Node, pod *corev1.Pod) bool {
	return !slices.ContainsFunc(s.localClaimsOf(pod), func(claim *corev1.PersistentVolumeClaim) bool {
		pv, exists := s.get(volumeKind, "", claim.Spec.VolumeName).(*corev1.PersistentVolume)
		return !exists || claim.Status.Phase != corev1.ClaimBound || volume.CheckNodeAffinity(pv, node.Labels) != nil
	})
}

func (s *Server) noteVolumeChange(c change) {
	switch obj := c.after.(type) {
	case *corev1.PersistentVolume:
		if ref := obj.Spec.ClaimRef; ref != nil && obj.Spec.StorageClassName == localClass {
			delay := volumeResync
			if c.deleted {
				delay = 0
			}
			s.after(delay, func() { s.bindClaim(ref.Namespace, ref.Name) })
		}
	case *corev1.PersistentVolumeClaim:
		s.bindClaim(obj.Namespace, obj.Name)
		s.scheduleUsersOfClaims()
	case *corev1.Node:
		s.scheduleUsersOfClaims()
	}
}

func (s *Server) bindClaim(namespace, name string) {
	claim := s.localClaim(namespace, name)
	if claim == nil {
		return
	}
	phase := corev1.ClaimLost
	pv, exists := s.get(volumeKind, "", claim.Spec.VolumeName).(*corev1.PersistentVolume)
	if exists && (pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID == claim.UID) {
		phase = corev1.ClaimBound
		if pv.Status.Phase != corev1.VolumeBound {
			pv = clone(pv)
			pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: namespace, Name: name, UID: claim.UID}
			pv.Status.Phase = corev1.VolumeBound
			s.save(volumeKind, pv)
		}
	}
	if claim.Status.Phase != phase {
		claim = clone(claim)
		claim.Status.Phase = phase
		s.save(claimKind, claim)
	}
}

func (s *Server) scheduleUsersOfClaims() {
	if len(s.shelves[shelf{kind: claimKind}]) == 0 {
		return
	}
	for _, obj := range s.shelves[shelf{kind: podKind}] {
		pod := obj.(*corev1.Pod)
		if pod.Spec.NodeName != "" || len(s.localClaimsOf(pod)) == 0 {
			continue
		}
		for _, name := range s.nodes {
			if node, ok := s.get(nodeKind, "", name).(*corev1.Node); ok && accepts(node, pod) && s.canMount(node, pod) {
				pod = clone(pod)
				pod.Spec.NodeName = name
				s.admit(pod)
				break
			}
		}
	}
}

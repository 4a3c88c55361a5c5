package preview

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/component-helpers/storage/ephemeral"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

// volume is what matters of a PersistentVolume.
type volume struct {
	name           string
	claim          types.NamespacedName // zero unless it is bound
	path           string               // on the host, if it is a local or hostPath volume
	driver, handle string
	owner          string // the Node whose deletion deletes it
	nodes          *nodeaffinity.LazyErrorNodeSelector
}

func newVolume(pv *corev1.PersistentVolume) volume {
	v := volume{name: pv.Name}
	// A released volume still names its claim, but a claim of that name is by now another one.
	unbound := []corev1.PersistentVolumePhase{corev1.VolumeAvailable, corev1.VolumeReleased, corev1.VolumeFailed}
	if ref := pv.Spec.ClaimRef; ref != nil && !slices.Contains(unbound, pv.Status.Phase) {
		v.claim = types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}
	}
	switch {
	case pv.Spec.Local != nil:
		v.path = pv.Spec.Local.Path
	case pv.Spec.HostPath != nil:
		v.path = pv.Spec.HostPath.Path
	case pv.Spec.CSI != nil:
		v.driver, v.handle = pv.Spec.CSI.Driver, pv.Spec.CSI.VolumeHandle
	}
	for _, owner := range pv.OwnerReferences {
		if owner.Kind == "Node" && owner.APIVersion == "v1" {
			v.owner = owner.Name
		}
	}
	if affinity := pv.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		v.nodes = nodeaffinity.NewLazyErrorNodeSelector(affinity.Required)
	}
	return v
}

func (v volume) isUsableOn(node *corev1.Node) bool {
	if v.nodes == nil {
		return true
	}
	usable, _ := v.nodes.Match(node) // An invalid term matches nothing, as in the scheduler.
	return usable
}

func (v volume) isClaimed() bool { return v.claim.Name != "" }

// object names the claim, which is what people know the data by.
func (v volume) object() string {
	if v.isClaimed() {
		return "PersistentVolumeClaim " + v.claim.String()
	}
	return v.String()
}

func (v volume) String() string {
	if v.isClaimed() {
		return fmt.Sprintf("PersistentVolume %s (claim %s)", v.name, v.claim)
	}
	return "PersistentVolume " + v.name
}

func (v volume) isUsedBy(pod *corev1.Pod) bool {
	return pod.Namespace == v.claim.Namespace && slices.Contains(pods.ClaimsOf(pod), v.claim.Name)
}

// isEphemeralFor reports whether the volume is an ephemeral one, whose data is meant to end with this pod.
func (v volume) isEphemeralFor(pod *corev1.Pod) bool {
	return pod.Namespace == v.claim.Namespace && slices.ContainsFunc(pod.Spec.Volumes, func(mounted corev1.Volume) bool {
		return mounted.Ephemeral != nil && ephemeral.VolumeClaimName(pod, &mounted) == v.claim.Name
	})
}

// isPinned reports whether the target can use the volume and no remaining node can.
func (f *facts) isPinned(v volume, t *Target) bool {
	return v.nodes != nil && t.Object != nil && v.isUsableOn(t.Object) && !slices.ContainsFunc(f.remaining, v.isUsableOn) &&
		!slices.ContainsFunc(t.All, v.isEphemeralFor)
}

// strandUsers covers the pods that use a volume by the finding about it, and returns those that are replaced.
func (t *Target) strandUsers(v volume) []pods.Pod {
	users := pods.Where(t.Evicted, func(p pods.Pod) bool { return v.isUsedBy(p.Pod) })
	for _, p := range users {
		t.mentioned.Insert(p.ID())
		t.strand(p)
	}
	return pods.Where(users, pods.Pod.HasController)
}

// checkVolumes reports the PersistentVolumes whose data is only on the targets.
func checkVolumes(f *facts, _ *optionalReads) func(*Target) {
	return func(t *Target) {
		if t.Object == nil {
			t.add(finding.New(finding.NotChecked,
				"there is no Node named %s, so the PersistentVolumes that depend on it are unknown", t.Node).
				About("Node " + t.Node).WithRemedy("check the name"))
			return
		}
		for _, v := range f.volumes {
			// A pod that the drain skips loses its node too. A DaemonSet's pod is not replaced elsewhere.
			moves := func(pod *corev1.Pod) bool {
				return v.isUsedBy(pod) && !v.isEphemeralFor(pod) && pods.ControllerOf(pod).Kind != pods.DaemonSet
			}
			switch obstacle, planned := t.Moves[v.name]; {
			case planned && obstacle == nil:
			case v.owner == t.Node && v.isClaimed() && !t.Temporary && !slices.ContainsFunc(t.All, v.isEphemeralFor):
				t.strandUsers(v)
				t.add(finding.New(finding.DeletedWithNode,
					"Node %s owns %s%s, so Kubernetes deletes it with the Node", t.Node, v, v.where(t)).
					About(v.object()).WithRemedy("%scopy its data elsewhere first; to keep the volume, run: %s", t.adviseMove(v),
					pods.Kubectl("patch", "pv", v.name, "--type=merge", "-p", `{"metadata":{"ownerReferences":null}}`)))
			case f.isPinned(v, t):
				t.addPinned(v, t.strandUsers(v))
			case v.path != "" && slices.ContainsFunc(t.All, moves):
				t.strandUsers(v)
				t.addLeftBehind(v)
			}
		}
	}
}

// adviseMove returns the first words of a remedy.
func (t *Target) adviseMove(v volume) string {
	switch obstacle := t.Moves[v.name]; {
	case obstacle != nil:
		return fmt.Sprintf("it cannot move (%v), so ", obstacle)
	case v.path != "" && v.isClaimed() && !t.NoWait:
		return "add --move-volumes to move it with its pods, or "
	}
	return ""
}

func (v volume) where(t *Target) string {
	if v.path == "" {
		return ""
	}
	return fmt.Sprintf(", whose data is in %s on %s", v.path, t.Node)
}

func (t *Target) addPinned(v volume, users []pods.Pod) {
	lost := finding.New(finding.LastCopy, "no remaining node can use %s%s", v, v.where(t)).About(v.object()).
		WithRemedy("%scopy its data elsewhere first if you need it", t.adviseMove(v))
	deleteVolume := pods.Kubectl("delete", "pv", v.name, "--ignore-not-found", "--wait=false")
	if !v.isClaimed() {
		if !t.Temporary {
			t.add(lost.AsNotice())
		}
		t.leave("No node can use %s%s. If you do not need its data, run: %s", v, v.where(t), deleteVolume)
		return
	}
	stuck, then := "a pod that uses it", " (you must create the claim again, unless a StatefulSet does)"
	inNamespace := func(args ...string) string {
		return pods.Kubectl(append([]string{"-n", v.claim.Namespace}, args...)...)
	}
	// Pasted a second time, or into a shell for another cluster, the commands would delete a claim in good use.
	stillBound := inNamespace("get", "pvc", v.claim.Name, "-o", "jsonpath={.spec.volumeName}") + " | grep -xF " + shellescape.Quote(v.name)
	commands := []string{stillBound, inNamespace("delete", "pvc", v.claim.Name), deleteVolume}
	if len(users) > 0 {
		stuck = "the replacement of " + users[0].ID().String()
		lost.Message += ", so " + stuck + " will stay Pending"
		if users[0].Owner.Kind == pods.StatefulSet {
			stuck, then = "the pod "+users[0].ID().String(), ""
			commands = append(commands, inNamespace("delete", "pod", users[0].Name))
		}
	}
	keep := ""
	if v.path == "" {
		keep = " If it is network storage, such as a disk in one zone, add a node that matches its node affinity to keep the data."
	}
	t.addUnlessTemporary(lost, fmt.Sprintf("no other node can use %s, so %s waits until this one is back", v, stuck))
	t.leave("No node can use %s%s, so %s stays Pending.%s To discard the data and start again with a new volume%s, run: %s",
		v, v.where(t), stuck, keep, then, strings.Join(commands, " && "))
}

// addLeftBehind is for a directory that other nodes may be asked for, although only this one has its data.
func (t *Target) addLeftBehind(v volume) {
	t.add(finding.New(finding.LastCopy, "%s is the directory %s on this node, so a pod that starts on another node will not find its data",
		v, v.path).About(v.object()).
		WithRemedy("%sunless that directory is shared storage, stop the pod and copy the directory to the node that will run it",
			t.adviseMove(v)))
	tar := func(action string) string {
		return shellescape.Quote(shellescape.QuoteCommand([]string{"sudo", "tar", "-C", v.path, action, "-", "."}))
	}
	t.leave("The data of %s is still in %s on %s. Unless that directory is shared storage, stop the pod, move aside what it has "+
		"written on its new node, and run: ssh %s %s | ssh NEW_NODE %s",
		v, v.path, t.Node, shellescape.Quote(t.Node), tar("-cf"), tar("-xkf")) // -k overwrites no file
}

// otherStorage are the systems that keep data on nodes, and that only their own tools can ask where.
var otherStorage = []struct{ name, driver, nodeLabel, command string }{
	{"LINSTOR", "linstor.csi.linbit.com", "linbit.com/hostname", "linstor node evacuate"},
	{"Mayastor", "io.openebs.csi-mayastor", "openebs.io/engine", "kubectl mayastor get volume-replica-topologies"},
	{"Portworx", "pxd.portworx.com", "", "pxctl volume list --node"},
}

// checkOtherStorage reports each of those systems that has claims and runs on a target.
func checkOtherStorage(f *facts, _ *optionalReads) func(*Target) {
	return func(t *Target) {
		if t.Object == nil || t.Temporary {
			return
		}
		for _, system := range otherStorage {
			// The kubelet lists its CSI drivers in this annotation.
			runsHere := strings.Contains(t.Object.Annotations["csi.volume.kubernetes.io/nodeid"], strconv.Quote(system.driver)) ||
				t.Object.Labels[system.nodeLabel] != ""
			for _, v := range f.volumes {
				if v.driver != system.driver || !v.isClaimed() || !v.isUsableOn(t.Object) || f.isPinned(v, t) {
					continue
				}
				if runsHere || slices.ContainsFunc(t.All, v.isUsedBy) {
					// Its pods can start elsewhere for as long as the node runs, so they are waited for.
					t.mentioned.Insert(pods.Names(pods.Where(t.Evicted, func(p pods.Pod) bool { return v.isUsedBy(p.Pod) }))...)
					t.add(finding.New(finding.LastCopy,
						"%s keeps its volumes on nodes, and cannot be asked whether this one has a last copy", system.name).
						About("CSIDriver "+system.driver).
						WithRemedy("make sure that no replica is left on the node (see `%s`), and then accept this", system.command))
				}
			}
		}
	}
}

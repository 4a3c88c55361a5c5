package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/component-helpers/storage/ephemeral"
)

// volume is what matters of a PersistentVolume.
type volume struct {
	name  string
	claim types.NamespacedName // zero unless it is bound
	path  string               // on the host, if it is a local or hostPath volume
	nodes *nodeaffinity.LazyErrorNodeSelector
}

func (c *Client) readVolumes(ctx context.Context) (volumes []volume, err error) {
	err = readPages(ctx, c, c.kube.CoreV1().PersistentVolumes().List, metav1.ListOptions{}, func(page *corev1.PersistentVolumeList) bool {
		for i := range page.Items {
			volumes = append(volumes, newVolume(&page.Items[i]))
		}
		return true
	})
	slices.SortFunc(volumes, func(a, b volume) int { return cmp.Compare(a.name, b.name) })
	return volumes, err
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
	}
	if affinity := pv.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		v.nodes = nodeaffinity.NewLazyErrorNodeSelector(affinity.Required)
	}
	return v
}

func (v volume) usableOn(node *corev1.Node) bool {
	if v.nodes == nil {
		return true
	}
	usable, _ := v.nodes.Match(node) // An invalid term matches nothing, as in the scheduler.
	return usable
}

func (v volume) object() string { return "PersistentVolume " + v.name }

func (v volume) String() string {
	if v.claim.Name == "" {
		return v.object()
	}
	return fmt.Sprintf("%s (claim %s)", v.object(), v.claim)
}

func usersOfClaims(pods []*corev1.Pod) map[types.NamespacedName][]*corev1.Pod {
	users := map[types.NamespacedName][]*corev1.Pod{}
	for _, pod := range pods {
		for _, name := range claimsOf(pod) {
			claim := types.NamespacedName{Namespace: pod.Namespace, Name: name}
			users[claim] = append(users[claim], pod)
		}
	}
	return users
}

// checkVolumes warns of PersistentVolumes whose data is only on the targets.
func checkVolumes(_ *Client, o *previewFacts, _ *optionalReads) judge {
	return func(found *findings, t *target) {
		if t.node == nil {
			found.add(Finding{
				Code: CodeNotChecked, Object: "Node " + t.name,
				Message: "there is no Node named " + t.name + ", so the PersistentVolumes that depend on it are unknown", Remedy: "check the name",
			})
			return
		}
		// A pod that the drain skips loses its node too. A DaemonSet's pod is not replaced elsewhere.
		users := usersOfClaims(t.pods)
		for _, v := range o.volumes {
			switch {
			case slices.ContainsFunc(users[v.claim], v.isEphemeralFor):
			case v.nodes != nil && v.usableOn(t.node) && !slices.ContainsFunc(o.remaining, v.usableOn):
				v.warnPinned(found, users[v.claim])
			case v.path != "" && slices.ContainsFunc(users[v.claim], func(pod *corev1.Pod) bool { return controllerOf(pod).kind != "DaemonSet" }):
				v.warnLeftBehind(found, t.name)
			}
		}
	}
}

// isEphemeralFor reports whether the volume is an ephemeral one, whose data is meant to end with this pod.
func (v volume) isEphemeralFor(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(mounted corev1.Volume) bool {
		return mounted.Ephemeral != nil && ephemeral.VolumeClaimName(pod, &mounted) == v.claim.Name
	})
}

func (v volume) warnPinned(found *findings, users []*corev1.Pod) {
	f := Finding{Code: CodeLastCopy, Object: v.object(), Message: "no remaining node can use " + v.String(), Remedy: "copy its data elsewhere first if you need it"}
	deleteVolume := kubectlCommand("delete", "pv", v.name, "--ignore-not-found", "--wait=false")
	if v.claim.Name == "" {
		found.add(f)
		found.leave("No node can use %s. If you do not need its data, run: %s", v, deleteVolume)
		return
	}
	users = slices.DeleteFunc(slices.Clone(users), func(pod *corev1.Pod) bool {
		return unmanaged(pod) || finished(pod) || controllerOf(pod).kind == "DaemonSet"
	})
	stuck, then := "a pod that uses it", " (you must create the claim again, unless a StatefulSet does)"
	// Pasted a second time, or into a shell for another cluster, the commands would delete a claim in good use.
	stillBound := kubectlCommand("-n", v.claim.Namespace, "get", "pvc", v.claim.Name, "-o", "jsonpath={.spec.volumeName}") + " | grep -xF " + shellescape.Quote(v.name)
	commands := []string{stillBound, kubectlCommand("-n", v.claim.Namespace, "delete", "pvc", v.claim.Name), deleteVolume}
	if len(users) > 0 {
		stuck = "the replacement of " + nameOf(users[0]).String()
		f.Message += ", so " + stuck + " will stay Pending"
		if controllerOf(users[0]).kind == "StatefulSet" {
			stuck, then = "the pod "+nameOf(users[0]).String(), ""
			commands = append(commands, kubectlCommand("-n", v.claim.Namespace, "delete", "pod", users[0].Name))
		}
	}
	keep := ""
	if v.path == "" {
		keep = " If it is network storage, such as a disk in one zone, add a node that matches its node affinity to keep the data."
	}
	found.add(f)
	found.leave("No node can use %s, so %s stays Pending.%s To discard the data and start again with a new volume%s, run: %s",
		v, stuck, keep, then, strings.Join(commands, " && "))
}

// warnLeftBehind is for a directory that other nodes may be asked for, although only this one has its data.
func (v volume) warnLeftBehind(found *findings, node string) {
	found.add(Finding{
		Code: CodeLastCopy, Object: v.object(),
		Message: fmt.Sprintf("%s is the directory %s on this node, so a pod that starts on another node will not find its data", v, v.path),
		Remedy:  "unless that directory is shared storage, stop the pod and copy the directory to the node that will run it",
	})
	tar := func(action string) string {
		return shellescape.Quote(shellescape.QuoteCommand([]string{"sudo", "tar", "-C", v.path, action, "-", "."}))
	}
	found.leave("The data of %s is still in %s on %s. Unless that directory is shared storage, stop the pod, move aside what it has written on its new node, "+
		"and run: ssh %s %s | ssh NEW_NODE %s",
		v, v.path, node, shellescape.Quote(node), tar("-cf"), tar("-xkf")) // -k overwrites no file
}

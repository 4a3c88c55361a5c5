package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// Planner decides where the volumes of a run's targets go. It changes nothing. Use one for all the
// targets, so that it does not promise the same room twice. It is not safe for concurrent use.
type Planner struct {
	Client kubernetes.Interface
	Login  Login
	Nodes  map[string]*corev1.Node
	// Leaving names the Nodes that no volume may go to.
	Leaving sets.Set[string]
	// To selects the Nodes that a volume may go to, and Skip the pods that are not evicted.
	To, Skip labels.Selector

	// turn lets the plans run one at a time, so that only one application is down at a time.
	turn    chan struct{}
	volumes []*corev1.PersistentVolume
	// placed are the groups so far, and reserved is what they take of each file system.
	placed   []*group
	reserved map[[2]string]usage
	podLists map[[3]string][]*corev1.Pod
}

// NewPlanner lets volumes go to the Node of any machine that is not a target.
func NewPlanner(client kubernetes.Interface, login Login, machines topology.Machines) *Planner {
	p := &Planner{Client: client, Login: login, Nodes: map[string]*corev1.Node{}, Leaving: sets.New[string](), turn: make(chan struct{}, 1)}
	for _, m := range machines.Where(func(m *topology.Machine) bool { return m.Node != nil }) {
		p.Nodes[m.Node.Name] = m.Node
		if m.IsTarget {
			p.Leaving.Insert(m.Node.Name)
		}
	}
	return p
}

// group is volumes that must be on one Node.
type group struct {
	from, to *corev1.Node
	volumes  []*corev1.PersistentVolume
	users    []*corev1.Pod
	// originals describes the directories, by the volume's name.
	originals map[string]inspection
	// begun means that an earlier run has chosen the new Node.
	begun bool
}

func (g *group) String() string {
	var claims []string
	for _, pv := range g.volumes {
		claims = append(claims, claimOf(pv))
	}
	return strings.Join(claims, " and ")
}

// stays is why a volume cannot move, whatever the user corrects.
type stays struct{ error }

func staysBecause(format string, args ...any) error { return stays{fmt.Errorf(format, args...)} }

// Plan fails if a volume could move but for something that the user can correct.
func (p *Planner) Plan(ctx context.Context, from *corev1.Node) (Plan, error) {
	plan := Plan{Outcomes: map[string]error{}, planner: p}
	groups, err := p.findGroups(ctx, from, &plan)
	if err != nil {
		return plan, err
	}
	var refusals []error
	note := func(g *group, err error) bool {
		var outcome error // A refusal is not reported as a loss too.
		if errors.As(err, new(stays)) && !g.begun {
			outcome = err
		} else if err != nil {
			refusals = append(refusals, fmt.Errorf("cannot move %s: %w", g, err))
		}
		for _, pv := range g.volumes {
			plan.Outcomes[pv.Name] = outcome
		}
		return err != nil
	}
	groups = slices.DeleteFunc(groups, func(g *group) bool { return note(g, p.examine(ctx, g)) })
	// The largest are the hardest to place. Small changes in size must not change an approved plan.
	slices.SortStableFunc(groups, func(a, b *group) int { return cmp.Compare(b.magnitude(), a.magnitude()) })
	for _, g := range groups {
		if note(g, p.place(ctx, g)) {
			continue
		}
		var volumes []Volume
		for _, pv := range g.volumes {
			v := describe(pv, from.Name, g.to.Name)
			v.Bytes, v.Files = g.originals[pv.Name].used.bytes, g.originals[pv.Name].used.inodes
			volumes = append(volumes, v)
		}
		plan.Groups = append(plan.Groups, volumes)
	}
	return plan, errors.Join(refusals...)
}

// magnitude is the size in whole GiB. A move that has begun has its place already, and so comes first.
func (g *group) magnitude() (size int64) {
	if g.begun {
		return 1 << 62
	}
	for _, original := range g.originals {
		size += original.used.bytes
	}
	return size >> 30
}

// pods reads each list once.
func (p *Planner) pods(ctx context.Context, namespace string, options metav1.ListOptions) ([]*corev1.Pod, error) {
	key := [3]string{namespace, options.FieldSelector, options.LabelSelector}
	if pods, known := p.podLists[key]; known {
		return pods, nil
	}
	pods, err := cluster{p.Client}.pods(ctx, namespace, options)
	if err == nil {
		p.podLists[key] = pods
	}
	return pods, err
}

func (p *Planner) findGroups(ctx context.Context, from *corev1.Node, plan *Plan) (groups []*group, err error) {
	if p.podLists == nil {
		if p.volumes, err = (cluster{p.Client}).volumes(ctx); err != nil {
			return nil, fmt.Errorf("reading the PersistentVolumes: %w", err)
		}
		p.podLists, p.reserved = map[[3]string][]*corev1.Pod{}, map[[2]string]usage{}
	}
	records, err := recordsOn(from)
	if err != nil {
		return nil, err
	}
	recorded := sets.New[string]()
	for _, r := range records {
		g := &group{from: from, to: p.Nodes[r.To], volumes: r.Volumes, begun: true}
		if g.to == nil {
			return nil, fmt.Errorf("an earlier run began to move %s to %s, which is no longer a Node; run --undo first", g, r.To)
		}
		if g.users, err = (cluster{p.Client}).users(ctx, g.volumes); err != nil {
			return nil, err
		}
		for _, pv := range r.Volumes {
			recorded.Insert(pv.Name)
		}
		plan.Unfinished = append(plan.Unfinished, claimOf(r.Volumes[0]))
		groups = append(groups, g)
	}
	residents, err := p.pods(ctx, metav1.NamespaceAll, onNode(from.Name))
	if err != nil {
		return nil, err
	}
	for _, pv := range p.volumes {
		usedHere := slices.ContainsFunc(residents, func(pod *corev1.Pod) bool { return uses(pod, pv) })
		switch {
		case recorded.Has(pv.Name) || pv.Spec.ClaimRef == nil || pv.Status.Phase != corev1.VolumeBound:
		case hasLeft(pv, from):
			plan.Moved = append(plan.Moved, describe(pv, from.Name, cmp.Or(p.admitted(pv)...)))
		case !hasAffinity(pv) && !usedHere || !admits(pv, from):
		case pathOf(pv) == "":
			plan.Outcomes[pv.Name] = errors.New("only a local or hostPath volume can move")
		default:
			if groups, err = p.join(ctx, groups, from, pv); err != nil {
				return nil, err
			}
		}
	}
	return groups, nil
}

func (p *Planner) admitted(pv *corev1.PersistentVolume) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(p.Nodes)), func(name string) bool { return !admits(pv, p.Nodes[name]) })
}

// join adds a volume to the groups, and merges those that have a pod in common with it.
func (p *Planner) join(ctx context.Context, groups []*group, from *corev1.Node, pv *corev1.PersistentVolume) ([]*group, error) {
	pods, err := p.pods(ctx, pv.Spec.ClaimRef.Namespace, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	joined := &group{from: from, volumes: []*corev1.PersistentVolume{pv}}
	var others []*group
	for _, g := range groups {
		sharesPod := slices.ContainsFunc(g.users, func(pod *corev1.Pod) bool { return uses(pod, pv) })
		if !g.begun && (sharesPod || len(g.users) == 0 && mayShareStatefulPod(g.volumes[0], pv)) {
			joined.volumes = append(joined.volumes, g.volumes...)
		} else {
			others = append(others, g)
		}
	}
	slices.SortFunc(joined.volumes, func(a, b *corev1.PersistentVolume) int { return cmp.Compare(a.Name, b.Name) })
	for _, pod := range pods {
		if !uses(pod, joined.volumes...) {
			continue
		}
		if isEphemeral(pod, pv) { // Its data is meant to end with the pod.
			return groups, nil
		}
		joined.users = append(joined.users, pod)
	}
	return append(others, joined), nil
}

// statefulPod matches the end of a claim's name, which a StatefulSet makes from its pod's name.
var statefulPod = regexp.MustCompile(`-[^-]+-\d+$`)

// mayShareStatefulPod keeps the claims of a StatefulSet's pod together while it is scaled down.
func mayShareStatefulPod(a, b *corev1.PersistentVolume) bool {
	pod := statefulPod.FindString(a.Spec.ClaimRef.Name)
	return pod != "" && a.Spec.ClaimRef.Namespace == b.Spec.ClaimRef.Namespace && strings.HasSuffix(b.Spec.ClaimRef.Name, pod)
}

func isEphemeral(pod *corev1.Pod, pv *corev1.PersistentVolume) bool {
	return uses(pod, pv) && !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == pv.Spec.ClaimRef.Name
	})
}

// hasMoved reports whether an earlier run has pointed a recorded volume at the new Node.
func (p *Planner) hasMoved(g *group, saved *corev1.PersistentVolume) bool {
	return hasLeft(saved, g.from) ||
		slices.ContainsFunc(p.volumes, func(pv *corev1.PersistentVolume) bool { return pv.Name == saved.Name && hasLeft(pv, g.from) })
}

// sharedFileSystems are named as by stat -f, to which all that use FUSE look alike. On one of these,
// the path on the new host may be the original itself.
var sharedFileSystems = strings.Fields(`nfs cifs smb smb2 ceph lustre gpfs fuse fuseblk gfs/gfs2 ocfs2 fhgfs panfs afs k-afs v9fs vboxsf`)

// examine looks at all that does not depend on the new Node.
func (p *Planner) examine(ctx context.Context, g *group) error {
	g.originals = map[string]inspection{}
	for _, pv := range g.volumes {
		if p.hasMoved(g, pv) {
			continue
		}
		if !g.begun {
			if err := p.checkVolume(ctx, g, pv); err != nil {
				return err
			}
		}
		original, err := p.inspect(ctx, g, g.from, pv)
		switch {
		case err != nil:
			return err
		case !original.isDirectory:
			return staysBecause("%s is not a directory on %s", pathOf(pv), g.from.Name)
		case slices.Contains(sharedFileSystems, original.fileSystem):
			return staysBecause("%s is on a file system that other hosts may share (%s)", pathOf(pv), original.fileSystem)
		case original.nestedMount != "":
			return fmt.Errorf("%s on %s has a mount inside it, at %s; unmount that first", pathOf(pv), g.from.Name, original.nestedMount)
		case original.used.inodes > mostFiles:
			return staysBecause("%s has %d files, and a move takes at most %d", pathOf(pv), original.used.inodes, mostFiles)
		}
		g.originals[pv.Name] = original
	}
	return nil
}

func (p *Planner) inspect(ctx context.Context, g *group, node *corev1.Node, pv *corev1.PersistentVolume) (inspection, error) {
	dir, err := logInTo(ctx, p.Login, node.Name, pv, g.from)
	if err != nil {
		return inspection{}, fmt.Errorf("on %s: %w", node.Name, err)
	}
	return dir.inspect(ctx, node == g.from)
}

func (p *Planner) checkVolume(ctx context.Context, g *group, pv *corev1.PersistentVolume) error {
	claim, err := cluster{p.Client}.claim(ctx, pv)
	if err != nil {
		return err
	}
	residents, err := p.pods(ctx, metav1.NamespaceAll, onNode(g.from.Name))
	if err != nil {
		return err
	}
	bypassing := slices.IndexFunc(residents, func(pod *corev1.Pod) bool { return bypassesClaim(pod, pv) })
	sharing := slices.IndexFunc(p.volumes, func(other *corev1.PersistentVolume) bool {
		return overlaps(other, pv, g.from) && other.Status.Phase == corev1.VolumeBound
	})
	switch {
	case pv.Spec.VolumeMode != nil && *pv.Spec.VolumeMode == corev1.PersistentVolumeBlock:
		return staysBecause("%s is a block volume", pv.Name)
	case claim == nil || pv.DeletionTimestamp != nil:
		return staysBecause("%s or its claim is being deleted", pv.Name)
	case strings.ContainsFunc(pathOf(pv), unicode.IsControl):
		return staysBecause("the path of %s has a control character", pv.Name)
	case !slices.Equal(p.admitted(savedFrom(pv, g.from)), []string{g.from.Name}):
		return staysBecause("the node affinity of %s allows other nodes, so its pod could start there too early", pv.Name)
	case !kube.IsReady(g.from):
		return staysBecause("%s is not Ready, so nothing shows that its pods have stopped", g.from.Name)
	case bypassing >= 0:
		return staysBecause("the pod %s mounts %s as a hostPath, and would not follow it", nameOf(residents[bypassing]), pathOf(pv))
	case sharing >= 0:
		return staysBecause("PersistentVolume %s has the same files as %s", p.volumes[sharing].Name, pv.Name)
	}
	for _, pod := range g.users {
		if why := p.whyItCannotFollow(pod, g.from); why != "" {
			return staysBecause("the pod %s %s", nameOf(pod), why)
		}
	}
	return nil
}

func (p *Planner) whyItCannotFollow(pod *corev1.Pod, from *corev1.Node) string {
	owner := metav1.GetControllerOf(pod)
	cordon := &corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	toleratesCordon := func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Logger{}, cordon, false) }
	switch {
	case pod.Spec.NodeName != "" && pod.Spec.NodeName != from.Name:
		return "uses the same claim on " + pod.Spec.NodeName
	case owner != nil && owner.Kind == "DaemonSet":
		return "belongs to a DaemonSet"
	case p.Skip != nil && p.Skip.Matches(labels.Set(pod.Labels)):
		return "is not to be evicted"
	case owner != nil && slices.ContainsFunc(pod.Spec.Tolerations, toleratesCordon):
		return "tolerates the cordon, so it would come back during the copy; scale its workload to 0 first"
	}
	return ""
}

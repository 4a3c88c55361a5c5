package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/fit"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// mostLogins bounds the hosts that are asked for room for one group.
const mostLogins = 20

// place chooses the group's new Node: the first that its pods and its files fit on.
func (p *Planner) place(ctx context.Context, g *group) error {
	candidates, err := p.candidates(ctx, g)
	if err != nil {
		return err
	}
	var podCauses, hostCauses []error
	for _, g.to = range candidates {
		if len(hostCauses) == mostLogins {
			hostCauses = append(hostCauses, fmt.Errorf("only %d hosts were asked; choose others with move_volumes_to", mostLogins))
			break
		}
		// The pods of a move that has begun may be on the new Node already.
		if !g.begun {
			why, err := p.whyPodsDoNotFit(ctx, g)
			if err != nil {
				return err
			}
			if why != "" {
				podCauses = append(podCauses, fmt.Errorf("on %s: %s", g.to.Name, why))
				continue
			}
		}
		err := p.reserveRoom(ctx, g)
		if err == nil {
			p.placed = append(p.placed, g)
			return nil
		}
		hostCauses = append(hostCauses, err)
	}
	causes := slices.Concat(hostCauses, podCauses)
	summary := strings.Join(text.Strings(causes[:min(len(causes), 5)]), "; ")
	correctable := func(err error) bool { return !errors.As(err, new(stays)) }
	switch {
	case g.begun:
		return fmt.Errorf("%w; correct that, or run --undo to choose another node", causes[0])
	case len(hostCauses) > 0 && !slices.ContainsFunc(hostCauses, correctable):
		return staysBecause("%s", summary)
	}
	return fmt.Errorf("no remaining node can take it (%s tried): %s", text.Count(len(causes), "node"), summary)
}

// candidates are in an order that does not change from run to run. Nodes without other pods of the
// same workloads come first, and then workers.
func (p *Planner) candidates(ctx context.Context, g *group) ([]*corev1.Node, error) {
	if g.begun {
		if p.Leaving.Has(g.to.Name) && len(g.originals) > 0 {
			return nil, fmt.Errorf("an earlier run began to move it to %s, which is being removed too; run --undo first", g.to.Name)
		}
		return []*corev1.Node{g.to}, nil
	}
	nodes := slices.DeleteFunc(slices.Collect(maps.Values(p.Nodes)), func(node *corev1.Node) bool {
		// Without a pod, only the user can say that a taint is tolerated.
		repels := len(g.users) == 0 && p.To == nil &&
			slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule })
		isInService := kube.IsReady(node) && !node.Spec.Unschedulable && !p.Leaving.Has(node.Name)
		return repels || !isInService || node.Labels[corev1.LabelHostname] == ""
	})
	open := len(nodes)
	nodes = slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return p.To != nil && !p.To.Matches(labels.Set(node.Labels)) })
	switch {
	case open == 0:
		return nil, errors.New("no remaining node is Ready and schedulable; to allow one with a taint, select it with move_volumes_to")
	case len(nodes) == 0:
		return nil, fmt.Errorf("move_volumes_to (%s) selects none of the %s that remain", p.To, text.Count(open, "schedulable node"))
	}
	for _, other := range p.otherVolumes(g) {
		nodes = slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return !admits(other, node) })
		if len(nodes) == 0 {
			return nil, staysBecause("its pods also use %s, which no other node can mount", claimOf(other))
		}
	}
	neighbors, err := p.pods(ctx, g.volumes[0].Spec.ClaimRef.Namespace, metav1.ListOptions{})
	rank := map[string]int{}
	for _, pod := range slices.Concat(neighbors, p.arrivals(p.placed)) {
		if slices.ContainsFunc(g.users, func(user *corev1.Pod) bool { return haveOneController(user, pod) }) {
			rank[nodeOf(pod)]++
		}
	}
	for _, node := range nodes {
		if _, controls := node.Labels["node-role.kubernetes.io/control-plane"]; controls || len(node.Spec.Taints) > 0 {
			rank[node.Name] += len(neighbors) + 1
		}
	}
	slices.SortFunc(nodes, func(a, b *corev1.Node) int { return cmp.Or(rank[a.Name]-rank[b.Name], cmp.Compare(a.Name, b.Name)) })
	return nodes, err
}

func haveOneController(a, b *corev1.Pod) bool {
	owner := metav1.GetControllerOf(a)
	return owner != nil && slices.ContainsFunc(b.OwnerReferences, func(other metav1.OwnerReference) bool { return other.UID == owner.UID })
}

// otherVolumes are those that the group's pods need and that do not move.
func (p *Planner) otherVolumes(g *group) []*corev1.PersistentVolume {
	return slices.DeleteFunc(slices.Clone(p.volumes), func(pv *corev1.PersistentVolume) bool {
		needs := func(pod *corev1.Pod) bool { return uses(pod, pv) && !isEphemeral(pod, pv) }
		return slices.Contains(g.volumes, pv) || pv.Status.Phase != corev1.VolumeBound || !slices.ContainsFunc(g.users, needs)
	})
}

// arrivals are the pods that will be created for these groups, each tied to its group's new Node.
func (p *Planner) arrivals(groups []*group) (pods []*corev1.Pod) {
	for _, g := range groups {
		for _, pod := range g.users {
			if pod.Spec.NodeName == g.to.Name || pod.Spec.NodeName != "" && metav1.GetControllerOf(pod) == nil {
				continue
			}
			pod = pod.DeepCopy()
			pod.Spec.NodeName, pod.Status.NominatedNodeName = "", g.to.Name
			pod.Spec.NodeSelector = labels.Merge(labels.Set{corev1.LabelHostname: g.to.Labels[corev1.LabelHostname]}, pod.Spec.NodeSelector)
			pods = append(pods, pod)
		}
	}
	return pods
}

func (p *Planner) whyPodsDoNotFit(ctx context.Context, g *group) (string, error) {
	groups := slices.DeleteFunc(append(slices.Clone(p.placed), g), func(other *group) bool { return other.begun })
	cluster, err := fit.New(ctx, p.Nodes, p.Leaving, p.arrivals(groups))
	if err != nil {
		return "", err
	}
	if refused := cluster.Refused(); len(refused) > 0 {
		return "the node selector, affinity or tolerations of " + nameOf(refused[0].Pod) + " rule it out", nil
	}
	add := func(namespace string, options metav1.ListOptions) {
		pods, listErr := p.pods(ctx, namespace, options)
		err = cmp.Or(err, listErr)
		for _, pod := range pods {
			cluster.Add(pod)
		}
	}
	for _, placed := range groups {
		add(metav1.NamespaceAll, onNode(placed.to.Name))
		cluster.MarkRead(placed.to.Name)
	}
	for _, query := range cluster.Avoided() {
		add(query.Namespace, metav1.ListOptions{LabelSelector: query.Selector})
	}
	if err != nil {
		return "", err
	}
	misfits, err := cluster.Misfits(ctx)
	switch {
	case len(misfits) > 0:
		return fmt.Sprintf("there is no room for the pod %s (%s)", nameOf(misfits[0].Pod), strings.Join(misfits[0].Causes, ", ")), nil
	case err != nil:
		return "", err
	}
	if why, err := p.whyAffinityFails(ctx, g); why != "" || err != nil {
		return why, err
	}
	return p.whySpreadFails(ctx, g)
}

// whySpreadFails checks required topology spread constraints, as if no other node took pods.
func (p *Planner) whySpreadFails(ctx context.Context, g *group) (string, error) {
	i := slices.IndexFunc(g.users, fit.MustSpread)
	if i < 0 {
		return "", nil
	}
	neighbors, err := p.pods(ctx, g.users[i].Namespace, metav1.ListOptions{})
	var peers []fit.Peer
	for _, pod := range slices.Concat(neighbors, p.arrivals(p.placed)) {
		if node := nodeOf(pod); node != g.from.Name || slices.Contains(g.users, pod) {
			peers = append(peers, fit.Peer{Node: node, Labels: pod.Labels})
		}
	}
	nodes := map[string]*corev1.Node{}
	for name, node := range p.Nodes {
		nodes[name] = &corev1.Node{ObjectMeta: node.ObjectMeta}
	}
	nodes[g.to.Name] = g.to
	if key, _ := fit.Skewed(g.users[i], nodes, sets.New(g.from.Name), peers); key != "" {
		return fmt.Sprintf("the pod %s would break its topology spread constraint on %s", nameOf(g.users[i]), key), err
	}
	return "", err
}

// nodeOf also knows where an arrival will be.
func nodeOf(pod *corev1.Pod) string { return cmp.Or(pod.Spec.NodeName, pod.Status.NominatedNodeName) }

// whyAffinityFails checks required pod affinity, which package fit leaves to the scheduler. Here the
// scheduler has no other node to choose.
func (p *Planner) whyAffinityFails(ctx context.Context, g *group) (string, error) {
	for _, user := range p.arrivals([]*group{g}) {
		if user.Spec.Affinity == nil || user.Spec.Affinity.PodAffinity == nil {
			continue
		}
		for _, term := range user.Spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
			if err != nil {
				return "", err
			}
			pods, err := p.pods(ctx, metav1.NamespaceAll, metav1.ListOptions{LabelSelector: selector.String()})
			if err != nil {
				return "", err
			}
			isNear := func(pod *corev1.Pod) bool {
				node, domain := p.Nodes[pod.Spec.NodeName], g.to.Labels[term.TopologyKey]
				follows := slices.ContainsFunc(g.users, func(other *corev1.Pod) bool { return other.UID == pod.UID })
				counts := term.NamespaceSelector != nil || slices.Contains(term.Namespaces, pod.Namespace) ||
					len(term.Namespaces) == 0 && pod.Namespace == user.Namespace
				return counts && domain != "" && (follows || node != nil && node.Labels[term.TopologyKey] == domain)
			}
			if !slices.ContainsFunc(pods, isNear) {
				return fmt.Sprintf("the pod %s must run near a pod with %s", nameOf(user), selector), nil
			}
		}
	}
	return "", nil
}

// reserveRoom checks the group's paths and their file systems on its new Node.
func (p *Planner) reserveRoom(ctx context.Context, g *group) error {
	if len(p.admitted(relocated(g.volumes[0], g.from, g.to))) > 1 {
		return fmt.Errorf("on %s: another Node has the same label %s", g.to.Name, corev1.LabelHostname)
	}
	reserved := maps.Clone(p.reserved)
	for _, pv := range g.volumes {
		original, unmoved := g.originals[pv.Name]
		if !unmoved {
			continue
		}
		found, err := p.inspect(ctx, g, g.to, pv)
		if err != nil {
			return err
		}
		disk := [2]string{g.to.Name, found.device}
		// A partial copy of ours is removed first.
		reserved[disk] = reserved[disk].plus(original.used).plus(usage{-found.used.bytes, -found.used.inodes})
		err = cmp.Or(checkDirectory(pathOf(pv), original, found), p.checkOtherVolumes(g, pv), checkRoom(found, reserved[disk]))
		if err != nil {
			return fmt.Errorf("on %s: %w", g.to.Name, err)
		}
	}
	p.reserved = reserved
	return nil
}

func checkDirectory(path string, original, found inspection) error {
	switch {
	case original.isMount && !found.isMount:
		return staysBecause("%s is a disk of its own, and no disk is mounted at that path here", path)
	case found.state == "link" || found.state == "file":
		return fmt.Errorf("the path %s is in use: it is a %s", path, found.state)
	case found.nestedMount != "":
		return fmt.Errorf("the path %s has a mount inside it, at %s", path, found.nestedMount)
	case !slices.Contains([]string{"absent", "empty", "ours"}, found.state):
		return fmt.Errorf("the path %s is in use: it is not empty", path)
	case found.fileSystem == "tmpfs" && original.fileSystem != "tmpfs":
		return fmt.Errorf("the path %s is on a tmpfs, which a reboot erases", path)
	}
	return nil
}

func (p *Planner) checkOtherVolumes(g *group, pv *corev1.PersistentVolume) error {
	others := slices.Clone(p.volumes)
	for _, placed := range p.placed {
		for _, moving := range placed.volumes {
			others = append(others, relocated(moving, placed.from, placed.to))
		}
	}
	for _, other := range others {
		if overlaps(other, pv, g.to) && !isSpareFor(other, pv) {
			return fmt.Errorf("the path %s is in use by PersistentVolume %s", pathOf(pv), other.Name)
		}
	}
	return nil
}

func checkRoom(found inspection, needed usage) error {
	free, note := found.free, ""
	if found.sharedWithKubelet { // By default the kubelet evicts pods below 10% of the bytes or 5% of the inodes.
		free = free.plus(usage{-found.total.bytes / 10, -found.total.inodes / 20})
		note = " before the kubelet would evict pods"
	}
	switch {
	case needed.bytes > free.bytes:
		const message = "too little room: %s is needed, and %s is free%s"
		return fmt.Errorf(message, formatSize(needed.bytes), formatSize(max(free.bytes, 0)), note)
	case needed.inodes > free.inodes && found.total.inodes > 0: // some file systems have no limit
		return fmt.Errorf("too little room: %d inodes are needed, and %d are free%s", needed.inodes, max(free.inodes, 0), note)
	}
	return nil
}

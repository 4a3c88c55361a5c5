package drain

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/kubenoderemove/kube-noderemove/internal/text"
)

// Preview tells what draining these nodes together would do, with one answer for each request.
// None of them counts as a place for another's pods to go. It only reads.
func (c *Client) Preview(ctx context.Context, reqs ...Request) ([]Preview, error) {
	if len(reqs) == 0 {
		return nil, nil
	}
	if slices.ContainsFunc(reqs, func(req Request) bool { return req.Node.Name == "" }) {
		return nil, errNoNode
	}
	cluster, err := c.readOutlook(ctx, reqs)
	if err != nil {
		return nil, err
	}
	previews := make([]Preview, len(reqs))
	for i, req := range reqs {
		if err := req.Node.is(cluster.nodes[req.Node.Name]); err != nil {
			return nil, err
		}
		leaving, err := choose(cluster.pods[i], cluster.daemonSets, req.Skip)
		if err != nil {
			return nil, err
		}
		previews[i] = cluster.preview(req, leaving)
	}
	return previews, nil
}

// outlook is what previews are made from.
type outlook struct {
	pods       [][]*corev1.Pod // of each request
	nodes      map[string]*corev1.Node
	remaining  []*corev1.Node
	daemonSets map[string]map[string]bool
	budgets    map[string]map[string]*budget
	volumes    []localVolume
}

// localVolume is a PersistentVolume that only some nodes can use.
type localVolume struct {
	name  string
	nodes *nodeaffinity.LazyErrorNodeSelector
}

func (v localVolume) usableOn(node *corev1.Node) bool {
	usable, _ := v.nodes.Match(node) // An invalid term matches nothing, as in the scheduler.
	return usable
}

func newLocalVolume(pv *corev1.PersistentVolume) (localVolume, bool) {
	if pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil {
		return localVolume{}, false
	}
	name := pv.Name
	if claim := pv.Spec.ClaimRef; claim != nil {
		name += fmt.Sprintf(" (claim %s/%s)", claim.Namespace, claim.Name)
	}
	return localVolume{name, nodeaffinity.NewLazyErrorNodeSelector(pv.Spec.NodeAffinity.Required)}, true
}

func (c *Client) readOutlook(ctx context.Context, reqs []Request) (*outlook, error) {
	o := &outlook{pods: make([][]*corev1.Pod, len(reqs))}
	group, reading := errgroup.WithContext(ctx)
	for i, req := range reqs {
		group.Go(func() error {
			pods, err := c.podSource(req.Node.Name).read(reading)
			o.pods[i] = pods.all()
			return err
		})
	}
	group.Go(func() error {
		nodes, err := c.nodeSource("").read(reading)
		o.nodes = nodes.items[""]
		return err
	})
	group.Go(func() error {
		volumes, err := newSource(c, c.kube.CoreV1().PersistentVolumes(), "", newLocalVolume).read(reading)
		o.volumes = volumes.all()
		return err
	})
	err := group.Wait()
	if err != nil {
		return nil, err
	}

	remaining := maps.Clone(o.nodes)
	for _, req := range reqs {
		delete(remaining, req.Node.Name)
	}
	o.remaining = slices.Collect(maps.Values(remaining))
	pods := slices.Concat(o.pods...)
	if o.daemonSets, err = c.daemonSetsOf(ctx, pods); err != nil {
		return nil, err
	}
	o.budgets, err = readIn(ctx, namespacesOf(pods), c.budgetSource)
	return o, err
}

// namesShown is how many pods a warning names before it counts the rest.
const namesShown = 3

func (o *outlook) preview(req Request, leaving []*corev1.Pod) Preview {
	var p Preview
	var warnings groups
	for _, pod := range leaving {
		name := nameOf(pod)
		p.Pods = append(p.Pods, name)
		if finished(pod) {
			continue
		}
		managed := metav1.GetControllerOfNoCopy(pod) != nil
		if !managed {
			p.Unmanaged = append(p.Unmanaged, name)
		}
		if slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil }) {
			p.EmptyDir = append(p.EmptyDir, name)
		}
		if governing := o.budgetsOf(pod); governing.hold(pod) {
			_, why := governing.why(pod)
			warnings.add("held back, as "+why, name.String())
		}
		if managed && !slices.ContainsFunc(o.remaining, acceptorOf(pod)) {
			warnings.add("no remaining node would accept a replacement", name.String())
		}
		if ours, own := req.graceSeconds(), pod.Spec.TerminationGracePeriodSeconds; ours != nil && own != nil && *own > *ours {
			warnings.add(fmt.Sprintf("a longer grace period is cut to %ds", *ours), fmt.Sprintf("%s (%ds)", name, *own))
		}
	}
	for _, warning := range warnings.keys {
		p.Warnings = append(p.Warnings, text.Line(text.Some(warnings.members[warning], namesShown)+": "+warning))
	}
	if pinned := o.pinnedTo(o.nodes[req.Node.Name]); len(pinned) > 0 {
		// Each is named, since its data is at stake.
		p.Warnings = append(p.Warnings, text.Line(fmt.Sprintf("no remaining node can use %s pinned to this one: %s",
			text.Count(len(pinned), "PersistentVolume"), text.Some(pinned, len(pinned)))))
	}
	return p
}

func (o *outlook) budgetsOf(pod *corev1.Pod) (governing budgets) {
	for _, b := range o.budgets[pod.Namespace] {
		if b.governs(pod) {
			governing = append(governing, b)
		}
	}
	return governing.sorted()
}

func (o *outlook) pinnedTo(node *corev1.Node) (names []string) {
	for _, volume := range o.volumes {
		if node != nil && volume.usableOn(node) && !slices.ContainsFunc(o.remaining, volume.usableOn) {
			names = append(names, volume.name)
		}
	}
	return names
}

// acceptorOf judges nodes by selector, affinity, taints and readiness. It does not weigh free resources.
func acceptorOf(pod *corev1.Pod) func(*corev1.Node) bool {
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	repels := func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }
	return func(node *corev1.Node) bool {
		if !nodeReady(node) || node.Spec.Unschedulable && !toleratesCordon(pod) {
			return false
		}
		wanted, _ := affinity.Match(node) // An invalid term matches nothing, as in the scheduler.
		_, repelled := schedulinghelpers.FindMatchingUntoleratedTaint(klog.Logger{}, node.Spec.Taints, pod.Spec.Tolerations, repels, true)
		return wanted && !repelled
	}
}

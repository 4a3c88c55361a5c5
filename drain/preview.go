package drain

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	"k8s.io/kubectl/pkg/util/podutils"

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
	leaving, targets := make([][]*corev1.Pod, len(reqs)), sets.New[string]()
	for i, req := range reqs {
		if err := req.Node.is(cluster.nodes[req.Node.Name]); err != nil {
			return nil, err
		}
		if leaving[i], err = choose(cluster.pods[i], cluster.daemonSets, req.Skip); err != nil {
			return nil, err
		}
		targets.Insert(req.Node.Name)
	}
	hooks, hooksErr := c.webhooksFor(ctx, slices.Concat(leaving...))
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	planner := c.newSurgePlanner(targets)
	previews := make([]Preview, len(reqs))
	for i, req := range reqs {
		plan, err := planner.plan(ctx, req, leaving[i])
		if err != nil {
			return nil, err
		}
		previews[i] = cluster.preview(req, leaving[i], plan, hooks, targets)
	}
	if hooksErr != nil {
		// This is about the cluster, so it is said once.
		previews[0].add(Finding{
			Code: CodeNotChecked, Message: text.Line("the admission webhooks were not checked: " + hooksErr.Error()),
			Remedy: "allow list on validatingwebhookconfigurations, mutatingwebhookconfigurations and endpointslices, or try again",
		})
	}
	return previews, nil
}

func (p *Preview) add(findings ...Finding) {
	for _, f := range findings {
		p.Findings, p.Warnings = append(p.Findings, f), append(p.Warnings, f.String())
	}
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
	claim string // as a message shows it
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
	var claim string
	if ref := pv.Spec.ClaimRef; ref != nil {
		claim = fmt.Sprintf(" (claim %s/%s)", ref.Namespace, ref.Name)
	}
	return localVolume{pv.Name, claim, nodeaffinity.NewLazyErrorNodeSelector(pv.Spec.NodeAffinity.Required)}, true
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

func (o *outlook) preview(req Request, leaving []*corev1.Pod, plan surgePlan, hooks []webhook, targets sets.Set[string]) Preview {
	p := Preview{Pods: namesOf(leaving)}
	var found findings
	var abrupt []*corev1.Pod // evicted with no replacement running
	for _, pod := range leaving {
		name := nameOf(pod)
		if finished(pod) {
			continue
		}
		if req.awaits(pod) != "" {
			p.Awaited = append(p.Awaited, name)
			continue
		}
		if unmanaged(pod) {
			p.Unmanaged = append(p.Unmanaged, name)
		}
		if hasEmptyDir(pod) {
			p.EmptyDir = append(p.EmptyDir, name)
		}
		// A pod that is not ready has no service to lose.
		serving := podutils.IsPodReady(pod) || stillReleased(pod)
		_, planned := plan.pods[name]
		surges := planned && serving
		if surges {
			p.Surge = append(p.Surge, name)
		} else {
			abrupt = append(abrupt, pod)
		}
		if reason := plan.refused[name]; reason != "" && serving {
			found.add(Finding{
				Code: CodeCannotSurge, Object: ownerOf(pod), Message: "the replacement cannot be started first, because " + reason,
				Remedy: "run another replica on a node that stays, or expect a gap in its service",
			}, name.String())
		}
		o.checkBudgets(&found, pod, surges)
		o.checkRoom(&found, pod)
		checkGracePeriod(&found, req, pod)
	}
	for _, hook := range hooks {
		hook.check(&found, leaving, abrupt, targets)
	}
	o.checkVolumes(&found, req.Node.Name)
	p.add(found.about(req.Node.Name)...)
	return p
}

func (o *outlook) checkBudgets(found *findings, pod *corev1.Pod, surges bool) {
	bs := governing(slices.Collect(maps.Values(o.budgets[pod.Namespace])), pod)
	// One more healthy pod is all that a budget lacks if it is just met.
	if !bs.hold(pod) || surges && len(bs) == 1 && bs[0].status.CurrentHealthy >= bs[0].status.DesiredHealthy {
		return
	}
	cause, why := bs.why(pod)
	f := Finding{
		Code: CodeBudget, Object: "PodDisruptionBudget " + bs[0].name, Message: "the eviction will wait, because " + why,
		Remedy: "add a healthy replica or relax the PodDisruptionBudget",
	}
	if cause == CauseSeveralBudgets {
		f.Code, f.Remedy = CodeSeveralBudgets, "change their selectors so that only one matches"
	}
	found.add(f, nameOf(pod).String())
}

func (o *outlook) checkRoom(found *findings, pod *corev1.Pod) {
	if !unmanaged(pod) && !slices.ContainsFunc(o.remaining, acceptorOf(pod)) {
		found.add(Finding{
			Code: CodeNoRoom, Object: ownerOf(pod), Message: "no remaining node would accept a replacement",
			Remedy: "add a node that matches the pod's node selector, affinity and tolerations",
		}, nameOf(pod).String())
	}
}

func checkGracePeriod(found *findings, req Request, pod *corev1.Pod) {
	if ours, own := req.graceSeconds(), pod.Spec.TerminationGracePeriodSeconds; ours != nil && own != nil && *own > *ours {
		found.add(Finding{
			Code: CodeGracePeriodCut, Object: ownerOf(pod), Message: fmt.Sprintf("the grace period of %ds is cut to %ds", *own, *ours),
			Remedy: "give the drain a longer grace period, or -1 to keep each pod's own",
		}, nameOf(pod).String())
	}
}

func (o *outlook) checkVolumes(found *findings, name string) {
	node := o.nodes[name]
	if node == nil {
		found.add(Finding{
			Code: CodeNotChecked, Object: "Node " + name,
			Message: "there is no Node named " + name + ", so the PersistentVolumes that depend on it are unknown", Remedy: "check the name",
		})
		return
	}
	for _, volume := range o.volumes {
		if volume.usableOn(node) && !slices.ContainsFunc(o.remaining, volume.usableOn) {
			object := "PersistentVolume " + volume.name
			found.add(Finding{
				Code: CodeLastCopy, Object: object, Message: "no remaining node can use " + object + volume.claim,
				Remedy: "copy its data elsewhere first if you need it",
			})
		}
	}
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

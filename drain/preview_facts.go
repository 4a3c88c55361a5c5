package drain

import (
	"context"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kubectl/pkg/util/podutils"
)

// previewFacts is what every preview must know. The checks read the rest themselves.
type previewFacts struct {
	targets   []*target        // in the order of the requests
	names     sets.Set[string] // of the targets
	nodes     map[string]*corev1.Node
	remaining []*corev1.Node
	budgets   map[string]map[string]*budget
	volumes   []volume
}

// target is a node of a preview, with its pods.
type target struct {
	name  string
	req   Request
	node  *corev1.Node // nil if it has gone
	surge surgePlan

	// Leaving are the pods that do not stay. Each of them is finished, awaited or evicted. Each evicted one
	// is surging, or abrupt because no replacement runs when it stops.
	pods, leaving, awaited, evicted, surging, abrupt []*corev1.Pod
}

// pods joins one list of each target.
func (o *previewFacts) pods(of func(*target) []*corev1.Pod) (all []*corev1.Pod) {
	for _, t := range o.targets {
		all = append(all, of(t)...)
	}
	return all
}

func (c *Client) readPreviewFacts(ctx context.Context, reqs []Request) (*previewFacts, error) {
	o := &previewFacts{names: sets.New[string]()}
	group, reading := errgroup.WithContext(ctx)
	for _, req := range reqs {
		t := &target{name: req.Node.Name, req: req}
		o.targets = append(o.targets, t)
		o.names.Insert(t.name)
		group.Go(func() (err error) {
			t.pods, err = c.podSource(t.name).all(reading)
			return err
		})
	}
	group.Go(func() (err error) {
		o.nodes, err = c.readNodes(reading)
		return err
	})
	group.Go(func() (err error) {
		o.volumes, err = c.readVolumes(reading)
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for name, node := range o.nodes {
		if !o.names.Has(name) {
			o.remaining = append(o.remaining, node)
		}
	}

	pods := o.pods(func(t *target) []*corev1.Pod { return t.pods })
	var daemonSets map[string]map[string]bool
	group, reading = errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		daemonSets, err = c.daemonSetsOf(reading, pods)
		return err
	})
	group.Go(func() (err error) {
		o.budgets, err = readIn(reading, namespacesOf(pods), c.budgetSource)
		return err
	})
	err := group.Wait()
	if err != nil {
		return nil, err
	}
	planner := c.newSurgePlanner(o.names)
	for _, t := range o.targets {
		t.node = o.nodes[t.name]
		if err := t.req.Node.is(t.node); err != nil {
			return nil, err
		}
		if t.leaving, err = choose(t.pods, daemonSets, t.req.Skip); err != nil {
			return nil, err
		}
		if t.surge, err = planner.plan(ctx, t.req, t.leaving); err != nil {
			return nil, err
		}
		t.sortPods()
	}
	return o, nil
}

func (t *target) sortPods() {
	for _, pod := range t.leaving {
		switch _, planned := t.surge.pods[nameOf(pod)]; {
		case finished(pod):
		case t.req.awaits(pod) != "":
			t.awaited = append(t.awaited, pod)
		case planned && hasServiceToLose(pod):
			t.evicted, t.surging = append(t.evicted, pod), append(t.surging, pod)
		default:
			t.evicted, t.abrupt = append(t.evicted, pod), append(t.abrupt, pod)
		}
	}
}

func hasServiceToLose(pod *corev1.Pod) bool { return podutils.IsPodReady(pod) || stillReleased(pod) }

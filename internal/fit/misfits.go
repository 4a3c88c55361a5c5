package fit

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// ErrUndecided means that the search found neither a placement nor a proof that there is none.
var ErrUndecided = errors.New("the pods fit very tightly or not at all, and there are too many ways to place them to tell which")

// Misfit is an evicted pod for which there is no room.
type Misfit struct {
	Pod *corev1.Pod
	// Causes say what stops it on the nodes that accept it, such as "too little cpu". There are none if no node does.
	Causes []string
	// Competes is set if there is room for it, but not for all the pods. The scheduler may leave others Pending in its place.
	Competes bool
}

// Misfits returns nothing if there is a way to place every evicted pod. Call it when every node has been
// read, or when [Cluster.Wanted] wants no more. With an error, it returns what it has proved so far.
func (c *Cluster) Misfits(ctx context.Context) ([]Misfit, error) {
	groups := c.acceptedGroups()
	misfits, err := c.pack(ctx, groups, lowestPriority)
	if len(misfits) > 0 && slices.ContainsFunc(groups, c.canPreempt) && !c.overfull(groups) {
		misfits, err = c.packWithPreemption(ctx, groups)
	}
	return append(c.Refused(), misfits...), err
}

// Refused returns the pods that no node accepts, however empty it is. It needs no node to be read.
func (c *Cluster) Refused() (refused []Misfit) {
	for _, g := range c.groups {
		if !slices.Contains(g.accepted, true) {
			for _, pod := range g.pods {
				refused = append(refused, Misfit{Pod: pod})
			}
		}
	}
	return refused
}

func (c *Cluster) canPreempt(g *group) bool {
	return slices.ContainsFunc(c.nodes, func(n *node) bool {
		for priority := range n.used {
			if priority < g.preempts && g.accepted[n.index] {
				return true
			}
		}
		return false
	})
}

// overfull reports whether the pods need more than is free in total. Preemption then only changes which stay Pending.
func (c *Cluster) overfull(groups []*group) bool {
	lacking, open := make(amounts, len(c.resources)), c.accepting(&corev1.Pod{})
	for _, g := range groups {
		lacking.add(g.need, int64(len(g.pods)))
	}
	for _, n := range c.nodes {
		if open[n.index] || slices.ContainsFunc(groups, func(g *group) bool { return g.accepted[n.index] }) {
			for r, free := range c.free(n, lowestPriority) {
				lacking[r] -= min(max(free, 0), lacking[r])
			}
		}
	}
	return slices.Max(lacking) > 0
}

// packWithPreemption assumes that preempted pods find room elsewhere, and judges each priority by itself.
func (c *Cluster) packWithPreemption(ctx context.Context, groups []*group) (all []Misfit, err error) {
	levels := map[int32][]*group{}
	for _, g := range groups {
		level := int32(lowestPriority)
		if c.canPreempt(g) {
			level = g.preempts
		}
		levels[level] = append(levels[level], g)
	}
	for _, level := range slices.Sorted(maps.Keys(levels)) {
		misfits, packErr := c.pack(ctx, levels[level], level)
		all, err = append(all, misfits...), cmp.Or(err, packErr)
	}
	return all, err
}

// pack places the groups as if the pods below a priority were not there.
func (c *Cluster) pack(ctx context.Context, groups []*group, preempted int32) ([]Misfit, error) {
	p := c.newPacking(ctx, groups, preempted)
	var misfits []Misfit
	p.items = slices.DeleteFunc(p.items, func(it *item) bool {
		stuck := p.slots(it) == 0
		if stuck {
			misfits = append(misfits, c.unplaced(p, it, false)...)
		}
		return stuck
	})
	undo := p.fill()
	var leftOver []Misfit
	for _, it := range p.items {
		leftOver = append(leftOver, c.unplaced(p, it, true)...)
	}
	if len(leftOver) == 0 {
		return misfits, nil
	}
	undo()
	if exists, err := p.placementExists(); exists || err != nil {
		return misfits, err
	}
	return append(misfits, leftOver...), nil
}

// unplaced returns the item's pods that are left, with what stops them now.
func (c *Cluster) unplaced(p *packing, it *item, competes bool) (misfits []Misfit) {
	if it.left == 0 {
		return nil
	}
	causes := map[string]bool{}
	for i, n := range p.nodes {
		switch bar := it.bars[i]; {
		case !it.accepted[n.index]:
		case bar.antiAffinity > 0:
			causes["pod anti-affinity"] = true
		case bar.port > 0:
			causes["a host port in use"] = true
		case p.free[i][0] < 1:
			causes["too many pods"] = true
		default:
			for r, need := range it.need {
				if need > max(p.free[i][r], 0) {
					causes["too little "+string(c.resources[r])] = true
				}
			}
		}
	}
	for _, pod := range it.pods[len(it.pods)-it.left:] {
		misfits = append(misfits, Misfit{pod, slices.Sorted(maps.Keys(causes)), competes})
	}
	return misfits
}

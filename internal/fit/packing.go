package fit

import (
	"cmp"
	"context"
	"slices"
)

// packing is a placement in the making, on the nodes that have been read.
type packing struct {
	stopped func() error
	items   []*item
	nodes   []*node
	free    []amounts
	domains map[string]map[domain][]int // the nodes, by topology key
	// work counts how often a pod has been tried on a node. The search gives up at limit.
	work, limit int
}

// item is a group in a packing.
type item struct {
	*group
	left      int    // pods not placed yet
	bars      []bars // by node
	conflicts map[*item][]string
	spread    []string // the topology keys by which its own pods avoid each other
	// weight is its size at first, and grows whenever it makes the search turn back.
	weight, size float64
}

// bars counts the reasons, other than resources, for which an item cannot go to a node.
type bars struct{ refused, port, antiAffinity int16 }

func (c *Cluster) newPacking(ctx context.Context, groups []*group, preempted int32) *packing {
	p := &packing{stopped: ctx.Err, domains: map[string]map[domain][]int{}}
	largest := slices.Repeat(amounts{1}, len(c.resources))
	for _, n := range c.nodes {
		if n.read {
			free := c.free(n, preempted)
			p.nodes, p.free = append(p.nodes, n), append(p.free, free)
			for r := range free {
				largest[r] = max(largest[r], free[r])
			}
		}
	}
	for _, g := range groups {
		it := &item{group: g, left: len(g.pods), bars: make([]bars, len(p.nodes)), conflicts: map[*item][]string{}}
		for r, need := range g.need {
			it.size += float64(need) / float64(largest[r])
		}
		it.weight = it.size
		for i, n := range p.nodes {
			if !g.accepted[n.index] {
				it.bars[i].refused++
			}
		}
		for d, priority := range g.blocked {
			if priority >= preempted {
				p.bar(it, d, 1)
			}
		}
		p.items = append(p.items, it)
	}
	for _, it := range p.items {
		if len(it.ports)+len(it.avoids) == 0 {
			continue
		}
		for _, other := range p.items {
			if keys := it.rules.conflicts(other.rules); len(keys) > 0 {
				it.conflicts[other], other.conflicts[it] = keys, keys
			}
		}
		it.spread = it.conflicts[it]
	}
	return p
}

func (p *packing) bar(it *item, d domain, times int16) {
	if p.domains[d.key] == nil {
		p.domains[d.key] = map[domain][]int{}
		for i, n := range p.nodes {
			if own, ok := n.domain(d.key); ok {
				p.domains[d.key][own] = append(p.domains[d.key][own], i)
			}
		}
	}
	for _, i := range p.domains[d.key][d] {
		if d.key == sameNode {
			it.bars[i].port += times
		} else {
			it.bars[i].antiAffinity += times
		}
	}
}

// place puts one pod on a node, or takes it off again with -1.
func (p *packing) place(it *item, n int, times int16) {
	it.left -= int(times)
	p.free[n].add(it.need, -int64(times))
	for other, keys := range it.conflicts {
		for _, key := range keys {
			if d, ok := p.nodes[n].domain(key); ok {
				p.bar(other, d, times)
			}
		}
	}
}

// capacity is how many of the item's remaining pods a node could take.
func (p *packing) capacity(it *item, n int) int64 {
	p.work++
	if it.bars[n] != (bars{}) {
		return 0
	}
	count := int64(it.left)
	for r, need := range it.need {
		switch free := p.free[n][r]; {
		case need == 0 || free >= need*count:
		case free < need:
			return 0
		default:
			count = free / need
		}
	}
	for _, key := range it.spread {
		if count <= 1 {
			break
		}
		if _, ok := p.nodes[n].domain(key); ok {
			count = 1
		}
	}
	return count
}

func (p *packing) slots(it *item) (total int64) {
	for n := range p.nodes {
		total += p.capacity(it, n)
	}
	return total
}

// fill puts each pod on the first node that takes it, beginning with those that are hardest to place.
// That is quick, and enough for most clusters.
func (p *packing) fill() (undo func()) {
	ease := map[*item]float64{}
	for _, it := range p.items {
		ease[it] = it.ease(p.slots(it))
	}
	placed := map[*item][]int{}
	for _, it := range slices.SortedStableFunc(slices.Values(p.items), func(a, b *item) int { return cmp.Compare(ease[a], ease[b]) }) {
		for n := 0; n < len(p.nodes) && it.left > 0; n++ {
			for p.capacity(it, n) > 0 {
				p.place(it, n, 1)
				placed[it] = append(placed[it], n)
			}
		}
	}
	return func() {
		for it, nodes := range placed {
			for _, n := range nodes {
				p.place(it, n, -1)
			}
		}
	}
}

// ease is lowest for the item that should be placed first.
func (it *item) ease(slots int64) float64 { return float64(slots-int64(it.left)) / it.weight }

package fit

import (
	"cmp"
	"math/big"
	"slices"
)

// The search is bounded by work and not by time, so that a cluster always gets the same answer.
const (
	firstWork = 10_000
	mostWork  = 50_000_000 // about a second
)

// placementExists tries counting arguments, and then every placement that they do not rule out.
func (p *packing) placementExists() (bool, error) {
	p.work, p.limit = 0, mostWork
	if _, possible := p.survey(p.items); !possible || p.tooFewDomains() || p.tooFewGaps() || p.tooFewNodesForSome() {
		return false, nil
	}
	// Each new start begins with the items that were in the way, and tries the nodes in the opposite order.
	for allowed, tightest := firstWork, true; p.work < mostWork && p.stopped() == nil; allowed, tightest = allowed*2, !tightest {
		p.limit = min(p.work+allowed, mostWork)
		if found := p.search(tightest); found || !p.exhausted() {
			return found, nil
		}
	}
	return false, cmp.Or(p.stopped(), ErrUndecided)
}

func (p *packing) exhausted() bool { return p.work >= p.limit || p.stopped() != nil }

// search reports whether it found a placement. It leaves the packing as it was.
func (p *packing) search(tightest bool) bool {
	it, possible := p.survey(p.items)
	if !possible || it == nil {
		return possible
	}
	for _, n := range p.choices(it, tightest) {
		p.place(it, n, 1)
		found := p.search(tightest)
		p.place(it, n, -1)
		if found || p.exhausted() {
			return found
		}
		// The item's pods are alike, so what failed for this one fails for the others.
		it.bars[n].refused++
		defer func() { it.bars[n].refused-- }() // The bar holds for the rest of the loop.
	}
	return false
}

func (p *packing) choices(it *item, tightest bool) (nodes []int) {
	share := make([]float64, len(p.nodes))
	for n := range p.nodes {
		if p.capacity(it, n) > 0 {
			nodes = append(nodes, n)
			for r, need := range it.need {
				share[n] += float64(need) / float64(max(p.free[n][r], 1))
			}
		}
	}
	slices.SortStableFunc(nodes, func(a, b int) int { return cmp.Compare(share[a], share[b]) })
	if tightest {
		slices.Reverse(nodes)
	}
	return nodes
}

// survey checks that each item has enough slots, and that the resources which the items can reach are
// enough for them all. It returns the item to place next, or nil if none is left.
func (p *packing) survey(items []*item) (next *item, possible bool) {
	if len(items) == 0 {
		return nil, true
	}
	resources := len(items[0].need)
	lacking, reachable := make(amounts, resources), make(amounts, resources*len(p.nodes))
	var least float64
	for _, it := range items {
		if it.left == 0 {
			continue
		}
		var slots int64
		for n := range p.nodes {
			if count := p.capacity(it, n); count > 0 {
				slots += count
				reachable[n*resources:(n+1)*resources].add(it.need, count)
			}
		}
		if slots < int64(it.left) {
			it.weight += it.size / 8
			return nil, false
		}
		if ease := it.ease(slots); next == nil || ease < least {
			next, least = it, ease
		}
		lacking.add(it.need, int64(it.left))
	}
	for n, free := range p.free {
		for r := range free {
			lacking[r] -= min(max(free[r], 0), reachable[n*resources+r])
		}
	}
	return next, slices.Max(lacking) <= 0
}

// tooFewDomains looks for pods that all avoid each other, and outnumber the domains open to them.
func (p *packing) tooFewDomains() bool {
	tried := map[*item][]string{}
	for _, first := range p.items {
		for _, key := range first.spread {
			if slices.Contains(tried[first], key) || p.exhausted() {
				continue
			}
			var rivals []*item
			open, pods := map[domain]bool{}, 0
			for _, it := range append([]*item{first}, p.items...) {
				compatible := func(other *item) bool { return other == it || !slices.Contains(it.conflicts[other], key) }
				if !slices.Contains(it.spread, key) || slices.ContainsFunc(rivals, compatible) || !p.addDomains(open, it, key) {
					continue
				}
				rivals, tried[it] = append(rivals, it), append(tried[it], key)
				if pods += it.left; pods > len(open) {
					return true
				}
			}
		}
	}
	return false
}

// addDomains adds the domains that could take the item. It reports false if a node outside all domains could.
func (p *packing) addDomains(open map[domain]bool, it *item, key string) bool {
	for i, n := range p.nodes {
		if p.capacity(it, i) > 0 {
			d, ok := n.domain(key)
			if !ok {
				return false
			}
			open[d] = true
		}
	}
	return true
}

// tooFewGaps looks for a size that more pods have, at least, than there are gaps of that size.
func (p *packing) tooFewGaps() bool {
	for r := range p.items[0].need {
		var pods int64
		for _, it := range slices.SortedFunc(slices.Values(p.items), func(a, b *item) int { return cmp.Compare(b.need[r], a.need[r]) }) {
			if it.need[r] == 0 {
				break
			}
			pods += int64(it.left)
			lacking := pods
			for n := 0; n < len(p.nodes) && lacking > 0; n++ {
				lacking -= max(p.free[n][r], 0) / it.need[r]
			}
			if lacking > 0 {
				return true
			}
		}
	}
	return false
}

// tooFewNodesForSome surveys, for the nodes open to each item, the items that can go nowhere else.
func (p *packing) tooFewNodesForSome() bool {
	open := make([]big.Int, len(p.items))
	for i, it := range p.items {
		for n := range slices.Backward(p.nodes) {
			if p.capacity(it, n) > 0 {
				open[i].SetBit(&open[i], n, 1)
			}
		}
	}
	tried := map[string]bool{}
	var outside big.Int
	for i := range open {
		key := string(open[i].Bytes())
		if tried[key] || p.exhausted() {
			continue
		}
		tried[key] = true
		var confined []*item
		for j, it := range p.items {
			if outside.AndNot(&open[j], &open[i]).Sign() == 0 {
				confined = append(confined, it)
			}
		}
		if _, possible := p.survey(confined); !possible {
			return true
		}
	}
	return false
}

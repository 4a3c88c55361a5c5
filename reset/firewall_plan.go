package reset

import (
	"cmp"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

func (p *plan) flushes() bool { return p.Options.kubespray() && p.Options.FlushFirewall }

func (p *plan) changesAnyFirewall() bool {
	return p.Options.chosen(tagIPTables) || p.Options.chosen(tagIP6Tables)
}

func (p *plan) firewallAction() string {
	if p.flushes() {
		return "flush the firewall"
	}
	return "remove the cluster's firewall rules"
}

// firewallCalls works from the rules as they were when the pods had stopped.
func (p *plan) firewallCalls() []call {
	var calls []call
	if p.Options.chosen(tagIPTables) && p.facts.firewall.guardsLoopback() {
		calls = append(calls, call{"close_loopback"})
	}
	changes, _ := p.firewallChanges(p.flushes())
	return append(append(calls, changes...), call{"delete_ipsets"})
}

// firewallChanges returns the calls that have something to remove, and names what that is.
func (p *plan) firewallChanges(flush bool) (calls []call, removed []string) {
	add := func(tag, what string, c call) {
		if p.Options.chosen(tag) && !slices.Contains(c, "") {
			calls, removed = append(calls, c), append(removed, what)
		}
	}
	fw := p.facts.firewall
	for _, set := range fw.rulesets {
		restore := call{"restore_rules", set.tool, set.withoutCluster(), "--noflush"}
		if flush {
			restore = call{"restore_rules", set.tool, set.flushed()}
		}
		add(set.tag(), "the cluster's rules in "+set.tool, restore)
	}
	for _, t := range fw.nftOnly {
		add(t.tag(), "the cluster's rules in "+t.String(), call{"apply_nft", t.withoutCluster()})
	}
	for _, t := range fw.nftables {
		add(t.tag(), t.String(), call{"delete_nftable", t.family, t.name})
	}
	return calls, removed
}

func (p *plan) noteFirewall() {
	fw := p.facts.firewall
	for _, t := range fw.tables() {
		switch name := cmp.Or(t.tool, t.String()); {
		case !p.Options.chosen(t.tag()) || p.flushes() && t.tool != "":
			continue
		case t.guardsLogin():
			p.note("rules-stay", name, "give the host a firewall of its own that allows SSH, then reboot it",
				"Calico's rules are kept in %s, because they protect the host itself, and SSH access may depend on them", name)
		case p.flushes():
			p.note("rules-stay", name, "flush it with nft if you do not need its other rules",
				"%s is not flushed, because the host's iptables cannot read it; only the cluster's rules are removed from it", name)
		}
		_, _, lookalikes := t.ofCluster()
		for _, chain := range lookalikes {
			p.note("rules-stay", chain, "delete it yourself if it is not the host's own",
				"the firewall chain %s is kept, because no component of the cluster is known to create it", chain)
		}
	}
	if len(fw.unread) > 0 && p.changesAnyFirewall() {
		p.note("not-checked", "firewall", "install nftables before the reset, or reboot the host after it",
			"the cluster's firewall rules may remain, because the host cannot list all rules with %s", text.Some(fw.unread, 3))
	}
}

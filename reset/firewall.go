package reset

import (
	"regexp"
	"slices"
	"strings"
)

var (
	// Chains that start with CNI- are not here: other container tools use the same plugins.
	clusterChain   = regexp.MustCompile(`^(KUBE-|cali-|(OLD_)?CILIUM_|FLANNEL-)`)
	clusterComment = regexp.MustCompile(`^"?(cali:|cilium:|flanneld |NodeLocal DNS Cache)`)
	clusterNFTable = regexp.MustCompile(`(?m)^table (\w+) (kube-proxy|calico|calico-arp|flannel-ipv4|flannel-ipv6|kube_vip_\w+)$`)
	ruleWord       = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\S+`)

	flushedTables = []string{"filter", "nat", "mangle", "raw"}
)

type firewall struct {
	rulesets []ruleset
	// nftables are the cluster's own tables. The host's are never touched.
	nftables []nftable
	// nftOnly are tables of iptables that no iptables on the host can read.
	nftOnly []nftOnlyTable
	// unread are the tools whose rules could not be read at all.
	unread []string
}

// guardsLoopback reports whether the host has the chain that keeps the network away from 127.0.0.1.
func (fw *firewall) guardsLoopback() bool {
	var chains []string
	for _, set := range fw.rulesets {
		for _, t := range set.tables {
			chains = append(chains, t.chains...)
		}
	}
	for _, t := range fw.nftOnly {
		chains = append(chains, t.chains...)
	}
	return slices.Contains(chains, "KUBE-FIREWALL")
}

type nftable struct{ family, name string }

func parseNFTables(listing string) []nftable {
	var tables []nftable
	for _, m := range clusterNFTable.FindAllStringSubmatch(listing, -1) {
		tables = append(tables, nftable{m[1], m[2]})
	}
	return tables
}

func (t nftable) tag() string {
	if t.family == "ip6" {
		return tagIP6Tables
	}
	return tagIPTables
}

// ruleset is what one tool, such as ip6tables-nft, saved.
type ruleset struct {
	tool   string
	tables []*ruleTable
}

type ruleTable struct {
	name    string
	builtIn []string
	chains  []string
	rules   []string
}

func parseRuleset(tool, saved string) ruleset {
	set := ruleset{tool: tool}
	table := &ruleTable{}
	for line := range strings.SplitSeq(saved, "\n") {
		switch fields := strings.Fields(line); {
		case strings.HasPrefix(line, "*"):
			table = &ruleTable{name: line[1:]}
			set.tables = append(set.tables, table)
		case len(fields) < 2:
		case fields[0] == "-A":
			table.rules = append(table.rules, strings.TrimPrefix(line, "-A "))
		case line[0] == ':' && fields[1] == "-":
			table.chains = append(table.chains, fields[0][1:])
		case line[0] == ':':
			table.builtIn = append(table.builtIn, fields[0][1:])
		}
	}
	return set
}

func (s ruleset) tag() string {
	tag, _, _ := strings.Cut(s.tool, "-")
	return tag
}

// guardsLogin reports whether Calico has rules for the host itself. They may be its only firewall, or
// all that lets SSH past its own.
func (t *ruleTable) guardsLogin() bool {
	return slices.ContainsFunc(t.rules, func(rule string) bool { return strings.HasSuffix(rule, "-j cali-failsafe-in") })
}

// clusterChains are the chains that a reset without a flush takes away.
func (t *ruleTable) clusterChains() []string {
	if t.guardsLogin() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(t.chains), func(chain string) bool { return !clusterChain.MatchString(chain) })
}

// clusterRules are the cluster's rules in the host's chains.
func (t *ruleTable) clusterRules() []string {
	if t.guardsLogin() {
		return nil
	}
	var rules []string
	for _, rule := range t.rules {
		if clusterChain.MatchString(rule) {
			continue
		}
		words := ruleWord.FindAllString(rule, -1)
		for i := 1; i < len(words); i++ {
			flag, value := words[i-1], words[i]
			if (flag == "-j" || flag == "-g") && clusterChain.MatchString(value) ||
				flag == "--comment" && clusterComment.MatchString(value) {
				rules = append(rules, rule)
				break
			}
		}
	}
	return rules
}

// withoutCluster is input for iptables-restore --noflush that deletes only what is the cluster's.
func (s ruleset) withoutCluster() string {
	var b strings.Builder
	for _, t := range s.tables {
		chains, rules := t.clusterChains(), t.clusterRules()
		if len(chains)+len(rules) > 0 {
			// Declaring a chain empties it.
			b.WriteString("*" + t.name + "\n" + each(":", chains, " - [0:0]") + each("-D ",
				rules, "") + each("-X ", chains, "") + "COMMIT\n")
		}
	}
	return b.String()
}

// flushed is input for iptables-restore that opens the policies in the same step as the rules go,
// so that there is no moment with a policy of DROP and no rule for SSH.
func (s ruleset) flushed() string {
	var b strings.Builder
	for _, t := range s.tables {
		if slices.Contains(flushedTables, t.name) {
			b.WriteString("*" + t.name + "\n" + each(":", t.builtIn, " ACCEPT [0:0]") + "COMMIT\n")
		}
	}
	return b.String()
}

func each(before string, items []string, after string) string {
	var b strings.Builder
	for _, item := range items {
		b.WriteString(before + item + after + "\n")
	}
	return b.String()
}

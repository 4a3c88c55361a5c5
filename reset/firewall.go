package reset

import (
	"regexp"
	"slices"
	"strings"
)

var (
	// clusterChain matches whole names, since the host may have a chain KUBE-ADMINS of its own.
	// Chains that start with CNI- are not here: other container tools use the same plugins.
	clusterChain = regexp.MustCompile(`^(` + strings.Join([]string{
		`KUBE-(FIREWALL|IPTABLES-HINT|KUBELET-CANARY|MARK-DROP|MARK-MASQ|POSTROUTING)`,       // the kubelet
		`KUBE-(SERVICES|EXTERNAL-SERVICES|NODEPORTS|FORWARD|PROXY-CANARY|PROXY-FIREWALL)`,    // kube-proxy
		`KUBE-(NODE-PORT|LOAD-BALANCER|SOURCE-RANGES-FIREWALL|IPVS-FILTER|IPVS-OUT-FILTER)`,  // its IPVS mode
		`KUBE-(ROUTER-(INPUT|FORWARD|OUTPUT|HAIRPIN|SERVICES)|NWPLCY-(DEFAULT|COMMON|TAIL))`, // kube-router
		`KUBE-(SVC|SVL|SEP|EXT|XLB|FW|HP|POD-FW|NWPLCY)-[A-Z2-7]{16}`,                        // one Service, pod or policy
		`KUBE-HOSTPORTS|KUBE-VIP-EGRESS|FLANNEL-(FWD|POSTRTG)`,
		`(OLD_)?CILIUM_(INPUT|OUTPUT|FORWARD|TRANSIENT_FORWARD|PRE|POST)(_raw|_mangle|_nat)?`,
	}, "|") + `)$`)
	calicoHook     = regexp.MustCompile(`^cali-(INPUT|OUTPUT|FORWARD|PREROUTING|POSTROUTING)$`)
	clusterPrefix  = regexp.MustCompile(`^(KUBE-|cali-|(OLD_)?CILIUM_|FLANNEL-)`)
	clusterComment = regexp.MustCompile(`^(cali:|cilium:|flanneld |NodeLocal DNS Cache)`)
	clusterNFTable = regexp.MustCompile(`(?m)^table (\w+) (kube-proxy|calico|calico-arp|flannel-ipv4|flannel-ipv6|kube_vip_\w+)$`)
	ruleWord       = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\S+`)

	flushedTables = []string{"filter", "nat", "mangle", "raw"}
)

type firewall struct {
	rulesets []ruleset
	// nftables are the cluster's own tables. The host's are never touched.
	nftables []nftable
	// nftOnly are tables of iptables that no iptables on the host can read. A pod with a newer iptables
	// than the host's can write rules that the host's calls incompatible.
	nftOnly []*ruleTable
	// unread are the tools whose rules could not be read at all.
	unread []string
}

// tables are all of iptables' tables, whichever tool has shown them.
func (fw *firewall) tables() (all []*ruleTable) {
	for _, set := range fw.rulesets {
		all = append(all, set.tables...)
	}
	return append(all, fw.nftOnly...)
}

// guardsLoopback reports whether the host has the chain that keeps the network away from 127.0.0.1.
func (fw *firewall) guardsLoopback() bool {
	return slices.ContainsFunc(fw.tables(), func(t *ruleTable) bool { return slices.Contains(t.chains, "KUBE-FIREWALL") })
}

type nftable struct{ family, name string }

func parseNFTables(listing string) []nftable {
	var tables []nftable
	for _, m := range clusterNFTable.FindAllStringSubmatch(listing, -1) {
		tables = append(tables, nftable{m[1], m[2]})
	}
	return tables
}

func (t nftable) String() string { return "nftables table " + t.family + " " + t.name }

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
	nftable
	// tool has saved the table. It is empty if only nft can list it.
	tool    string
	builtIn []string
	chains  []string
	rules   []rule
}

type rule struct {
	chain, jump string
	// mark is the start of a comment by which a network plugin knows its rules.
	mark string
	// id names the rule to the tool that deletes it.
	id string
}

func parseRule(saved string) rule {
	words := ruleWord.FindAllString(saved, -1)
	r := rule{chain: words[0], id: saved}
	for i := 1; i < len(words); i++ {
		switch words[i-1] {
		case "-j", "-g":
			r.jump = words[i]
		case "--comment":
			r.mark += clusterComment.FindString(strings.TrimPrefix(words[i], `"`))
		}
	}
	return r
}

func parseRuleset(tool, saved string) ruleset {
	set := ruleset{tool: tool}
	table, family := &ruleTable{}, "ip"
	if set.tag() == tagIP6Tables {
		family = "ip6"
	}
	for line := range strings.SplitSeq(saved, "\n") {
		switch fields := strings.Fields(line); {
		case strings.HasPrefix(line, "*"):
			table = &ruleTable{nftable: nftable{family, line[1:]}, tool: tool}
			set.tables = append(set.tables, table)
		case len(fields) < 2:
		case strings.HasPrefix(line, "-A "):
			table.rules = append(table.rules, parseRule(line[len("-A "):]))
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
	return slices.ContainsFunc(t.rules, func(r rule) bool { return r.jump == "cali-failsafe-in" })
}

// ofCluster returns what a reset without a flush takes away: the cluster's chains, and its rules in the
// host's chains. lookalikes are the chains that stay although their names begin like the cluster's.
func (t *ruleTable) ofCluster() (chains, rules, lookalikes []string) {
	if t.guardsLogin() {
		return nil, nil, nil
	}
	// In a table that it manages, Calico itself deletes every chain with its prefix that it has not made.
	hasCalico := slices.ContainsFunc(t.chains, calicoHook.MatchString) ||
		slices.ContainsFunc(t.rules, func(r rule) bool { return r.mark == "cali:" })
	owns := func(chain string) bool {
		return clusterChain.MatchString(chain) || hasCalico && strings.HasPrefix(chain, "cali-")
	}
	for _, chain := range t.chains {
		if owns(chain) {
			chains = append(chains, chain)
		} else if clusterPrefix.MatchString(chain) {
			lookalikes = append(lookalikes, chain)
		}
	}
	for _, r := range t.rules {
		if !owns(r.chain) && (owns(r.jump) || r.mark != "") {
			rules = append(rules, r.id)
		}
	}
	return chains, rules, lookalikes
}

// withoutCluster is input for iptables-restore --noflush that deletes only what is the cluster's.
func (s ruleset) withoutCluster() string {
	var b strings.Builder
	for _, t := range s.tables {
		if chains, rules, _ := t.ofCluster(); len(chains)+len(rules) > 0 {
			emptied := each(":", chains, " - [0:0]") // declaring a chain empties it
			b.WriteString("*" + t.name + "\n" + emptied + each("-D ", rules, "") + each("-X ", chains, "") + "COMMIT\n")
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

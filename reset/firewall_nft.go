package reset

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	nftJump    = regexp.MustCompile(`(?:^| )(?:jump|goto) ([^\s"]+)`)
	nftComment = regexp.MustCompile(`comment ("[^"]*")`)
	nftQuoted  = regexp.MustCompile(`"[^"]*"`)
	nftHandle  = regexp.MustCompile(` # handle (\d+)$`)
)

// nftOnlyTable is one of iptables' tables as nft lists it. A pod with a newer iptables than the
// host's can write rules that the host's calls incompatible.
type nftOnlyTable struct {
	nftable
	chains []string
	// rules are the cluster's rules in the host's chains, each as "CHAIN handle N".
	rules []string
	// guardsLogin is as for a ruleTable.
	guardsLogin bool
}

// addNFTRules reads nft -a list ruleset, and keeps the tables that iptables has not shown.
func (fw *firewall) addNFTRules(family, listing string) {
	var tables []nftOnlyTable
	chain := ""
	for line := range strings.Lines(listing) {
		line = strings.TrimSpace(line)
		words := strings.Fields(line)
		if len(words) > 3 && words[0] == "table" {
			tables = append(tables, nftOnlyTable{nftable: nftable{family, words[2]}})
			continue
		}
		if len(tables) == 0 || len(words) < 2 {
			continue
		}
		t := &tables[len(tables)-1]
		jump, comment := nftJump.FindStringSubmatch(nftQuoted.ReplaceAllString(line, "")), nftComment.FindStringSubmatch(line)
		t.guardsLogin = t.guardsLogin || jump != nil && jump[1] == "cali-failsafe-in"
		switch handle := nftHandle.FindStringSubmatch(line); {
		case words[0] == "chain":
			if chain = words[1]; clusterChain.MatchString(chain) {
				t.chains = append(t.chains, chain)
			}
		case handle == nil || clusterChain.MatchString(chain):
		case jump != nil && clusterChain.MatchString(jump[1]), comment != nil && clusterComment.MatchString(comment[1]):
			t.rules = append(t.rules, chain+" handle "+handle[1])
		}
	}
	for _, t := range tables {
		if slices.Contains(flushedTables, t.name) && !fw.shows(t.nftable) {
			fw.nftOnly = append(fw.nftOnly, t)
		}
	}
}

func (fw *firewall) shows(t nftable) bool {
	return slices.ContainsFunc(fw.rulesets, func(set ruleset) bool {
		return set.tag() == t.tag() && !strings.HasSuffix(set.tool, "-legacy") &&
			slices.ContainsFunc(set.tables, func(shown *ruleTable) bool { return shown.name == t.name })
	})
}

// withoutCluster is input for nft that deletes only what is the cluster's.
func (t nftOnlyTable) withoutCluster() string {
	if t.guardsLogin {
		return ""
	}
	table := fmt.Sprintf(" %s %s ", t.family, t.name)
	return each("delete rule"+table, t.rules, "") + each("flush chain"+table, t.chains, "") + each("delete chain"+table, t.chains, "")
}

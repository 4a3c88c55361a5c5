package reset

import (
	"regexp"
	"slices"
	"strings"
)

var (
	nftJump    = regexp.MustCompile(`(?:^| )(?:jump|goto) ([^\s"]+)`)
	nftComment = regexp.MustCompile(`comment "([^"]*)"`)
	nftQuoted  = regexp.MustCompile(`"[^"]*"`)
	nftHandle  = regexp.MustCompile(` # handle (\d+)$`)
)

// nftOnlyTable is one of iptables' tables as nft lists it. A pod with a newer iptables than the
// host's can write rules that the host's calls incompatible.
type nftOnlyTable struct {
	nftable
	content ruleTable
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
		t := &tables[len(tables)-1].content
		if words[0] == "chain" {
			chain, t.chains = words[1], append(t.chains, words[1])
		} else if handle := firstGroup(nftHandle, line); handle != "" {
			t.rules = append(t.rules, rule{
				chain: chain, id: chain + " handle " + handle,
				jump: firstGroup(nftJump, nftQuoted.ReplaceAllString(line, "")),
				mark: clusterComment.FindString(firstGroup(nftComment, line)),
			})
		}
	}
	for _, t := range tables {
		if slices.Contains(flushedTables, t.name) && !fw.shows(t.nftable) {
			fw.nftOnly = append(fw.nftOnly, t)
		}
	}
}

func firstGroup(pattern *regexp.Regexp, text string) string {
	if m := pattern.FindStringSubmatch(text); m != nil {
		return m[1]
	}
	return ""
}

func (fw *firewall) shows(t nftable) bool {
	return slices.ContainsFunc(fw.rulesets, func(set ruleset) bool {
		return set.tag() == t.tag() && !strings.HasSuffix(set.tool, "-legacy") &&
			slices.ContainsFunc(set.tables, func(shown *ruleTable) bool { return shown.name == t.name })
	})
}

// withoutCluster is input for nft that deletes only what is the cluster's.
func (t nftOnlyTable) withoutCluster() string {
	chains, rules, _ := t.content.ofCluster()
	table := " " + t.family + " " + t.name + " "
	return each("delete rule"+table, rules, "") + each("flush chain"+table, chains, "") + each("delete chain"+table, chains, "")
}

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

// addNFTRules reads nft -a list ruleset, and keeps the tables that iptables has not shown.
func (fw *firewall) addNFTRules(family, listing string) {
	var tables []*ruleTable
	chain := ""
	for line := range strings.Lines(listing) {
		line = strings.TrimSpace(line)
		words := strings.Fields(line)
		if len(words) > 3 && words[0] == "table" {
			tables = append(tables, &ruleTable{nftable: nftable{family, words[2]}})
			continue
		}
		if len(tables) == 0 || len(words) < 2 {
			continue
		}
		t := tables[len(tables)-1]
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
		isSame := func(shown *ruleTable) bool {
			return shown.nftable == t.nftable && !strings.HasSuffix(shown.tool, "-legacy")
		}
		if slices.Contains(flushedTables, t.name) && !slices.ContainsFunc(fw.tables(), isSame) {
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

// withoutCluster is input for nft that deletes only what is the cluster's.
func (t *ruleTable) withoutCluster() string {
	chains, rules, _ := t.ofCluster()
	table := " " + t.family + " " + t.name + " "
	return each("delete rule"+table, rules, "") + each("flush chain"+table, chains, "") + each("delete chain"+table, chains, "")
}

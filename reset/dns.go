package reset

import (
	"regexp"
	"slices"
	"strings"
)

const (
	resolvConf = "/etc/resolv.conf"
	dnsMarker  = "# Ansible entries"
	hostMarker = "# Ansible inventory hosts"
	// apiName is Kubespray's default name for a load balancer in front of the API servers.
	apiName = "lb-apiserver.kubernetes.local"
)

var (
	// usualClusterDNS are Kubespray's defaults, for a host whose kubelet has lost its settings.
	usualClusterDNS = []string{"10.233.0.3", "10.233.0.4", "169.254.25.10"}

	clusterSearch = regexp.MustCompile(`\bdefault\.svc\.([\w.-]+)`)
	nameServer    = regexp.MustCompile(`(?m)^\s*nameserver\s`)
)

// sharedFiles belong to the host, and Kubespray adds lines to them. They are edited, never deleted.
var sharedFiles = []struct {
	path string
	// pattern matches a line of Kubespray's. The survey sends only a file that has one.
	pattern string
	edit    func(text string, clusterDNS []string) string
}{
	{resolvConf, "^" + dnsMarker, editResolvConf},
	{"/etc/hosts", "^" + hostMarker + "|" + apiName, editHosts},
	{"/etc/dhclient.conf", "^" + dnsMarker, editDHClient},
	{"/etc/dhcp/dhclient.conf", "^" + dnsMarker, editDHClient},
	{"/etc/NetworkManager/conf.d/dns.conf", "ndots:", editNetworkManager},
}

// edit changes the text of the file at path, which has no link in it.
type edit struct{ path, before, after string }

func (p *plan) findEdits() []edit {
	if !p.removes[partDNS] {
		return nil
	}
	var edits []edit
	servers := append(p.facts.clusterDNS(), usualClusterDNS...)
	for _, file := range sharedFiles {
		e := edit{path: p.look(file.path).real(), before: p.facts.texts[file.path]}
		e.after = file.edit(e.before, servers)
		switch holder := p.facts.mounts.holder(e.path); {
		case e.after == e.before || isInsideAny(file.path, p.kept) || isInsideAny(e.path, p.kept):
		case slices.Contains(edits, e): // one of the files is a link to another
		case holder.readOnly:
			p.note("read-only", e.path, "remove them from the source of the file",
				"the cluster's lines are left in %s, because %s is mounted read-only", e.path, holder.point)
		default:
			edits = append(edits, e)
			if file.path == resolvConf && !nameServer.MatchString(e.after) {
				p.note("no-name-server", resolvConf, "add one after the reset, unless DHCP does",
					"%s lists only the cluster's DNS servers, so the host will have no name server", resolvConf)
			}
		}
	}
	return edits
}

// cutBlock splits a text around one of Ansible's blocks. Without its last line, there is no telling
// where a block ends.
func cutBlock(text, marker string) (before, block, after string, found bool) {
	before, rest, begins := strings.Cut("\n"+text, "\n"+marker+" BEGIN\n")
	block, after, ends := strings.Cut("\n"+rest, "\n"+marker+" END")
	if !begins || !ends {
		return text, "", "", false
	}
	return (before + "\n")[1:], (block + "\n")[1:], strings.TrimPrefix(after, "\n"), true
}

func editDHClient(text string, _ []string) string {
	before, _, after, _ := cutBlock(text, dnsMarker)
	return before + after
}

func editHosts(text string, _ []string) string {
	before, _, after, _ := cutBlock(text, hostMarker)
	var b strings.Builder
	for line := range strings.Lines(before + after) {
		if fields := strings.Fields(line); len(fields) != 2 || fields[1] != apiName || strings.HasPrefix(line, "#") {
			b.WriteString(line)
		}
	}
	return b.String()
}

// editResolvConf keeps the host's own name servers and search domains, which Kubespray moves into its block.
func editResolvConf(text string, clusterDNS []string) string {
	before, block, after, found := cutBlock(text, dnsMarker)
	if !found || !isKubespraysDNS(block, clusterDNS) {
		return text
	}
	var b strings.Builder
	for line := range strings.Lines(block) {
		fields := strings.Fields(line)
		switch {
		case len(fields) < 2 || !slices.Contains([]string{"domain", "options", "search", "nameserver"}, fields[0]):
			b.WriteString(line)
		case fields[0] == "search" || fields[0] == "nameserver":
			if own := withoutClusterDNS(fields[1:], block, clusterDNS); len(own) > 0 {
				b.WriteString(fields[0] + " " + strings.Join(own, " ") + "\n")
			}
		}
	}
	return before + b.String() + after
}

// editNetworkManager takes the cluster's values out of the three keys that Kubespray sets.
func editNetworkManager(text string, clusterDNS []string) string {
	if !isKubespraysDNS(text, clusterDNS) {
		return text
	}
	var lines []string
	dropEmptySection := func() {
		// An empty section of global DNS settings would still override those of every connection.
		end := len(lines)
		for end > 0 && strings.TrimSpace(lines[end-1]) == "" {
			end--
		}
		if end > 0 && strings.HasPrefix(lines[end-1], "[global-dns") {
			lines = lines[:end-1]
		}
	}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(line, "=")
		switch key = strings.TrimSpace(key); {
		case key == "options" && strings.Contains(value, "ndots:"):
		case key == "servers" || key == "searches":
			if own := withoutClusterDNS(listed(value), text, clusterDNS); len(own) > 0 {
				lines = append(lines, key+" = "+strings.Join(own, ",")+"\n")
			}
		default:
			if strings.HasPrefix(line, "[") {
				dropEmptySection()
			}
			lines = append(lines, line)
		}
	}
	dropEmptySection()
	return strings.Join(lines, "")
}

func listed(text string) []string {
	return strings.Fields(strings.NewReplacer(",", " ", "=", " ").Replace(text))
}

// isKubespraysDNS is needed because any playbook can write a block with the same marker.
func isKubespraysDNS(text string, clusterDNS []string) bool {
	return clusterSearch.MatchString(text) ||
		slices.ContainsFunc(listed(text), func(word string) bool { return slices.Contains(clusterDNS, word) })
}

// withoutClusterDNS drops the cluster's name servers and search domains from a list that is part of text.
func withoutClusterDNS(values []string, text string, clusterDNS []string) []string {
	if domain := clusterSearch.FindStringSubmatch(text); domain != nil {
		clusterDNS = append([]string{domain[0], "svc." + domain[1]}, clusterDNS...)
	}
	return slices.DeleteFunc(values, func(value string) bool { return slices.Contains(clusterDNS, value) })
}

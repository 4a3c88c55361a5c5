package remaining

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
)

// change is a file without its references.
type change struct {
	result string
	// steps say what was changed, in words for someone who does it by hand.
	steps []string
	// byHand means that the file is left as it is: its format is not known, or a list has only hosts that are being removed.
	byHand bool
	// kept has, for each list that loses an item, the items that remain.
	kept [][]string
	// dropped are the items that the lists lose, or would lose if other items remained.
	dropped []string
}

// rewrite deletes the removed hosts from a file. If one of them is the only API server address, it is
// replaced by successor, a host:port. It reports false if the file refers to none of them.
func rewrite(file kubeadm.File, gone address.Set, successor string) (change, bool) {
	r := rewriter{change: change{result: file.Content}, gone: gone, successor: successor}
	switch file.Kind {
	case kubeadm.APIServerManifest, kubeadm.EtcdManifest, kubeadm.EtcdEnv, kubeadm.Addresses:
		r.replace(lists[file.Kind], r.list)
	case kubeadm.Nginx, kubeadm.HAProxy:
		r.upstreams(file)
	case kubeadm.Config:
		r.kubeadmConfig()
	case kubeadm.Kubeconfig, kubeadm.ComponentKubeconfig, kubeadm.KubeletConfig:
		r.replace(kubeadm.ServerField, r.endpoint)
	case kubeadm.NodeText, kubeadm.OtherText:
		r.anyText()
	}
	return r.change, len(r.steps) > 0
}

func mentions(file kubeadm.File, gone address.Set) bool {
	_, named := rewrite(file, gone, "")
	return named
}

// redirect is rewrite for a setting in which nothing usable would remain: successor replaces each removed host.
func redirect(file kubeadm.File, gone address.Set, successor string) change {
	if upstreams[file.Kind] == nil {
		correction, _ := rewrite(file, gone, successor)
		return correction
	}
	r := rewriter{change: change{result: file.Content}, gone: gone, successor: successor}
	eachUpstream(file, func(server string, start, end int) {
		if gone.Has(server) {
			at := start + strings.LastIndex(r.result[start:end], server)
			r.result = r.result[:at] + r.endpoint("the upstream server", server) + r.result[at+len(server):]
		}
	})
	return r.change
}

// serversIn returns the servers through which a running component may reach the API or etcd.
func serversIn(file kubeadm.File) (servers []string) {
	switch file.Kind {
	case kubeadm.Nginx, kubeadm.HAProxy:
		eachUpstream(file, func(server string, _, _ int) { servers = append(servers, addressesIn(server)...) })
	case kubeadm.APIServerManifest:
		for _, m := range lists[file.Kind].FindAllStringSubmatch(file.Content, -1) {
			servers = append(servers, etcdURL.FindAllString(m[2], -1)...)
		}
	case kubeadm.ComponentKubeconfig, kubeadm.KubeletConfig:
		servers = []string{kubeadm.ServerURL(file.Content)}
	case kubeadm.NodeText:
		servers = addressesIn(file.Content)
	case kubeadm.Addresses:
		if !strings.Contains(file.Content, "$(") { // the kubelet would expand it
			servers = strings.Split(file.Content, ",")
		}
	}
	return servers
}

// addressesIn finds the other hosts that any text names. A name without a dot counts only with a port.
func addressesIn(text string) (found []string) {
	for line := range strings.Lines(text) {
		if !strings.ContainsAny(line, ".:") || namesNoServer.MatchString(line) {
			continue
		}
		for _, m := range anyAddress.FindAllStringSubmatch(line, -1) {
			found = append(found, cmp.Or(m[1], m[0]))
		}
	}
	slices.Sort(found)
	return slices.DeleteFunc(slices.Compact(found), address.IsLocal)
}

// mayName spares most text the parsing. It compares only the end of an IPv6 address, which has many spellings.
func mayName(text string, hosts address.Set) bool {
	text = strings.ToLower(text)
	return slices.ContainsFunc(hosts, func(host string) bool { return strings.Contains(text, host[strings.LastIndex(host, ":")+1:]) })
}

// Each pattern of a list has the groups name and value.
var lists = map[kubeadm.Kind]*regexp.Regexp{
	kubeadm.APIServerManifest: regexp.MustCompile(`(?P<name>--etcd-servers(?:-overrides)?)=(?P<value>[^\s"']+)`),
	kubeadm.EtcdManifest:      regexp.MustCompile(`(?P<name>--initial-cluster)=(?P<value>[^\s"']+)`),
	kubeadm.EtcdEnv:           regexp.MustCompile(`(?m)^\s*(?P<name>ETCD_INITIAL_CLUSTER)\s*=\s*["']?(?P<value>[^\s"']+)`),
	kubeadm.Addresses:         regexp.MustCompile(`(?P<name>)(?P<value>\S+)`),
}

var upstreams = map[kubeadm.Kind]*regexp.Regexp{
	kubeadm.Nginx: regexp.MustCompile(
		`(?m)(?:^[ \t]*server\s+(?P<value>[^\s;{]+)[^;{}\n]*;[ \t]*\r?\n|\bserver\s+(?P<inline>[^\s;{]+)[^;{}\n]*; ?)`),
	kubeadm.HAProxy: regexp.MustCompile(`(?m)^[ \t]*server[ \t]+\S+[ \t]+(?P<value>[^\s;]+)[^;\n]*$\n?`),
}

var (
	etcdURL = regexp.MustCompile(`https?://[^,;]+`)
	// namesNoServer matches a comment, and the address at which a proxy listens.
	namesNoServer = regexp.MustCompile(`^\s*(#|bind\s|listen\s)`)
	anyAddress    = regexp.MustCompile(strings.Join([]string{
		`\[[[:xdigit:]]*:[[:xdigit:]:]+\](?::\d+)?`,  // [2001:db8::2]:6443
		`(?:[[:xdigit:]]*:){2,}[[:xdigit:]]+\b`,      // 2001:db8::2
		`(?:[\w-]+:)?([\w-]+(?:\.[\w-]+)+(?::\d+)?)`, // 192.0.2.2, cp2.example:6443, TCP:192.0.2.2:6443
		`[\w-]+:\d+\b`, // cp2:6443
	}, "|"))
)

type rewriter struct {
	change
	gone      address.Set
	successor string
}

func (r *rewriter) replace(pattern *regexp.Regexp, with func(name, value string) string) {
	matches := pattern.FindAllStringSubmatchIndex(r.result, -1)
	for _, m := range slices.Backward(matches) {
		if !inComment(r.result, m[2]) {
			r.result = r.result[:m[4]] + with(r.result[m[2]:m[3]], r.result[m[4]:m[5]]) + r.result[m[5]:]
		}
	}
}

func (r *rewriter) anyText() {
	if mayName(r.result, r.gone) {
		r.without("", addressesIn(r.result))
	}
	if len(r.dropped) > 0 {
		r.byHand, r.steps = true, []string{"remove or replace " + strings.Join(r.dropped, ", ")}
	}
}

func inComment(text string, at int) bool {
	line := text[strings.LastIndexByte(text[:at], '\n')+1 : at]
	return strings.HasPrefix(strings.TrimSpace(line), "#")
}

// list knows url,url and name=url,name=url and resource#url;url,resource#url.
func (r *rewriter) list(name, value string) string {
	if !strings.Contains(value, "#") {
		return strings.Join(r.without(name, strings.Split(value, ",")), ",")
	}
	overrides := strings.Split(value, ",")
	for i, override := range overrides {
		if resource, urls, found := strings.Cut(override, "#"); found {
			overrides[i] = resource + "#" + strings.Join(r.without(name, strings.Split(urls, ";")), ";")
		}
	}
	return strings.Join(overrides, ",")
}

func (r *rewriter) without(name string, items []string) []string {
	var kept, dropped []string
	for _, item := range items {
		if r.gone.Has(item[strings.IndexByte(item, '=')+1:]) {
			dropped = append(dropped, item)
		} else {
			kept = append(kept, item)
		}
	}
	if len(dropped) > 0 {
		r.kept, r.dropped = append(r.kept, kept), append(r.dropped, dropped...)
	}
	switch {
	case len(dropped) == 0:
	case len(kept) == 0:
		r.byHand = true
		r.steps = append(r.steps, "replace "+strings.Join(dropped, ", ")+suffix(" in ", name)+" with a remaining host")
		return items
	default:
		r.steps = append(r.steps, "remove "+strings.Join(dropped, ", ")+suffix(" from ", name))
	}
	return kept
}

func suffix(word, name string) string {
	if name == "" {
		return ""
	}
	return word + name
}

func (r *rewriter) endpoint(name, old string) string {
	if !r.gone.Has(old) {
		return old
	}
	if r.successor == "" {
		return r.without(name, []string{old})[0]
	}
	successor := r.successor
	if scheme, _, found := strings.Cut(old, "://"); found {
		successor = scheme + "://" + successor
	}
	r.steps = append(r.steps, "change "+name+" from "+old+" to "+successor)
	return successor
}

// eachUpstream goes backwards, so that visit may edit the text from the server that it is given onwards.
func eachUpstream(file kubeadm.File, visit func(server string, start, end int)) {
	pattern, text := upstreams[file.Kind], file.Content
	for _, m := range slices.Backward(pattern.FindAllStringSubmatchIndex(text, -1)) {
		if !inComment(text, m[0]) {
			visit(string(pattern.ExpandString(nil, "${value}${inline}", text, m)), m[0], m[1])
		}
	}
}

// upstreams judges the servers of each port apart: a proxy may have other pools than the API's.
func (r *rewriter) upstreams(file kubeadm.File) {
	byPort := map[string][]string{}
	eachUpstream(file, func(server string, start, end int) {
		_, port := address.Split(server)
		byPort[port] = append(byPort[port], server)
		if r.gone.Has(server) {
			r.result = r.result[:start] + r.result[end:]
		}
	})
	for _, port := range slices.Sorted(maps.Keys(byPort)) {
		r.without("the upstream servers", byPort[port])
	}
	if r.byHand {
		r.result = file.Content
	}
}

// Package references finds the address of a removed host in settings, and
// deletes it. It only rewrites text.
package references

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
)

// Kind is a file format, together with what is needed for a change to take
// effect.
type Kind int

// The kinds.
const (
	APIServerManifest   Kind = iota // the kubelet restarts the API server
	EtcdManifest                    // the kubelet restarts etcd
	EtcdEnv                         // the list is read only by a member without data
	Nginx                           // needs a reload
	HAProxy                         // needs a reload
	ForeignProxy                    // not the cluster's to edit
	KubeadmConfig                   // read at the next join or upgrade
	Kubeconfig                      // read at the next use
	ComponentKubeconfig             // a running component depends on it
	KubeletConfig                   // the kubelet depends on it, and needs a restart
	Addresses                       // only comma-separated addresses; a running component depends on them
)

// File is a file, or a key of a ConfigMap.
type File struct {
	Kind    Kind
	Path    string
	Content string
}

// Change is a file without its references.
type Change struct {
	File
	New string
	// Edits say what was changed, in words for someone who does it by hand.
	Edits []string
	// Sole means that a setting lists only hosts that are being removed. That
	// setting is not changed.
	Sole bool
	// Kept has, for each list that loses an item, the items that remain.
	Kept [][]string
	// Dropped are the items that the lists lose, or would lose if other items
	// remained.
	Dropped []string
}

// Rewrite deletes the removed hosts from a file. If one of them is the only API
// server address, it is replaced by successor, a host:port. Rewrite reports
// false if the file refers to none of them.
func Rewrite(file File, gone address.Set, successor string) (Change, bool) {
	r := rewriter{Change: Change{File: file, New: file.Content}, gone: gone, successor: successor}
	switch file.Kind {
	case APIServerManifest:
		r.lists(etcdServersFlags)
	case EtcdManifest:
		r.lists(initialClusterFlag)
	case EtcdEnv:
		r.lists(initialClusterEnv)
	case Addresses:
		r.lists(wholeValue)
	case Nginx:
		r.upstreams(nginxServer)
	case HAProxy:
		r.upstreams(haproxyServer)
	case ForeignProxy:
		r.upstreams(nginxServer)
		r.upstreams(haproxyServer)
	case KubeadmConfig:
		r.kubeadm()
	case Kubeconfig, ComponentKubeconfig, KubeletConfig:
		r.replace(kubeconfigServer, func(_, url string) string { return r.endpoint("server", url) })
	}
	return r.Change, len(r.Edits) > 0
}

// Redirect is Rewrite for a setting in which nothing usable would remain:
// successor, a host:port, replaces each removed host.
func Redirect(file File, gone address.Set, successor string) Change {
	r := rewriter{Change: Change{File: file, New: file.Content}, gone: gone, successor: successor}
	switch file.Kind {
	case Nginx:
		r.redirectUpstreams(nginxServer)
	case HAProxy:
		r.redirectUpstreams(haproxyServer)
	default:
		r.Change, _ = Rewrite(file, gone, successor)
	}
	return r.Change
}

// Endpoints returns the servers, as they are written, through which a running component reaches the API or etcd.
func Endpoints(file File) (endpoints []string) {
	r := rewriter{Change: Change{New: file.Content}}
	switch file.Kind {
	case Nginx, HAProxy, ForeignProxy:
		for _, pattern := range []*regexp.Regexp{nginxServer, haproxyServer} {
			r.eachUpstream(pattern, func(server string, _, _ int) {
				if _, port := address.Split(server); port != "" && !strings.HasPrefix(server, "unix:") {
					endpoints = append(endpoints, server)
				}
			})
		}
	case APIServerManifest:
		for _, m := range etcdServersFlags.FindAllStringSubmatch(file.Content, -1) {
			endpoints = append(endpoints, etcdURL.FindAllString(m[2], -1)...)
		}
	case ComponentKubeconfig, KubeletConfig:
		endpoints = []string{ServerURL(file.Content)}
	case Addresses:
		if !strings.Contains(file.Content, "$(") { // the kubelet would expand it
			endpoints = strings.Split(file.Content, ",")
		}
	}
	return endpoints
}

// Server returns the host that a kubeconfig names.
func Server(kubeconfig string) string { return address.Host(ServerURL(kubeconfig)) }

// ServerURL returns the server that a kubeconfig names, as it is written there.
func ServerURL(kubeconfig string) string {
	if m := kubeconfigServer.FindStringSubmatch(kubeconfig); m != nil {
		return m[2]
	}
	return ""
}

// Each pattern has the groups name and value.
var (
	etcdServersFlags   = regexp.MustCompile(`(?P<name>--etcd-servers(?:-overrides)?)=(?P<value>[^\s"']+)`)
	initialClusterFlag = regexp.MustCompile(`(?P<name>--initial-cluster)=(?P<value>[^\s"']+)`)
	initialClusterEnv  = regexp.MustCompile(`(?m)^\s*(?P<name>ETCD_INITIAL_CLUSTER)\s*=\s*["']?(?P<value>[^\s"']+)`)
	etcdURL            = regexp.MustCompile(`https?://[^,;]+`)
	wholeValue         = regexp.MustCompile(`(?P<name>)(?P<value>\S+)`)
	kubeconfigServer   = regexp.MustCompile(`(?P<name>\bserver)"?:\s*["']?(?P<value>[^\s"',}]+)`)

	nginxServer   = regexp.MustCompile(`(?m)(?:^[ \t]*server\s+(?P<value>[^\s;{]+)[^;{}\n]*;[ \t]*\r?\n|\bserver\s+(?P<inline>[^\s;{]+)[^;{}\n]*; ?)`)
	haproxyServer = regexp.MustCompile(`(?m)^[ \t]*server[ \t]+\S+[ \t]+(?P<value>[^\s;]+)[^;\n]*$\n?`)
)

type rewriter struct {
	Change
	gone      address.Set
	successor string
}

func (r *rewriter) replace(pattern *regexp.Regexp, with func(name, value string) string) {
	matches := pattern.FindAllStringSubmatchIndex(r.New, -1)
	for _, m := range slices.Backward(matches) {
		if !inComment(r.New, m[2]) {
			r.New = r.New[:m[4]] + with(r.New[m[2]:m[3]], r.New[m[4]:m[5]]) + r.New[m[5]:]
		}
	}
}

func inComment(text string, at int) bool {
	line := text[strings.LastIndexByte(text[:at], '\n')+1 : at]
	return strings.HasPrefix(strings.TrimSpace(line), "#")
}

func (r *rewriter) lists(pattern *regexp.Regexp) { r.replace(pattern, r.list) }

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
		r.Kept, r.Dropped = append(r.Kept, kept), append(r.Dropped, dropped...)
	}
	switch {
	case len(dropped) == 0:
	case len(kept) == 0:
		r.Sole = true
		r.Edits = append(r.Edits, "replace "+strings.Join(dropped, ", ")+suffix(" in ", name)+" with a remaining host")
		return items
	default:
		r.Edits = append(r.Edits, "remove "+strings.Join(dropped, ", ")+suffix(" from ", name))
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
	r.Edits = append(r.Edits, "change "+name+" from "+old+" to "+successor)
	return successor
}

// eachUpstream goes backwards, so that visit may edit r.New from the server that it is given onwards.
func (r *rewriter) eachUpstream(pattern *regexp.Regexp, visit func(server string, start, end int)) {
	text := r.New
	for _, m := range slices.Backward(pattern.FindAllStringSubmatchIndex(text, -1)) {
		if !inComment(text, m[0]) {
			visit(string(pattern.ExpandString(nil, "${value}${inline}", text, m)), m[0], m[1])
		}
	}
}

// upstreams judges the servers of each port apart: a proxy may have other pools than the API's.
func (r *rewriter) upstreams(pattern *regexp.Regexp) {
	before, byPort := r.New, map[string][]string{}
	r.eachUpstream(pattern, func(server string, start, end int) {
		_, port := address.Split(server)
		if byPort[port] = append(byPort[port], server); r.gone.Has(server) {
			r.New = r.New[:start] + r.New[end:]
		}
	})
	for _, port := range slices.Sorted(maps.Keys(byPort)) {
		r.without("the upstream servers", byPort[port])
	}
	if r.Sole {
		r.New = before
	}
}

func (r *rewriter) redirectUpstreams(pattern *regexp.Regexp) {
	r.eachUpstream(pattern, func(server string, start, end int) {
		if r.gone.Has(server) {
			at := start + strings.LastIndex(r.New[start:end], server)
			r.New = r.New[:at] + r.endpoint("the upstream server", server) + r.New[at+len(server):]
		}
	})
}

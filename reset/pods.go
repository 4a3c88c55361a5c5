package reset

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	// addressGrace is the least that the holder of a virtual address gets to hand it over.
	addressGrace = 10 * time.Second
	// apiServerGrace is enough for an API server to leave the Service kubernetes. After that it only
	// waits for open watches, and would use up any grace period.
	apiServerGrace = time.Second
)

var (
	podInCgroup       = regexp.MustCompile(`pod([0-9a-f]{8}[0-9a-f_-]*)`)
	containerInCgroup = regexp.MustCompile(`[0-9a-f]{64}`)
	procLine          = regexp.MustCompile(`(?m)^/proc/(\d+)/\w+:?(.*)$`)
	kubeVIPVariable   = regexp.MustCompile(`address=(.+)`)
	keepalivedBlock   = regexp.MustCompile(`virtual_ipaddress(?:_excluded)?\s*\{([^}]*)\}`)
	addressLine       = regexp.MustCompile(`(?m)^\d+: (\S+)\s+inet6? (\S+/\d+) (.*)$`)
)

// container is the processes of one container of a pod.
type container struct {
	// id is empty if the cgroup does not show it.
	id, podUID string
	// leaders are the IDs of the processes that were started from outside: the main one, and any
	// that an exec has left. They get the stop signal.
	leaders []string
	names   []string
	// agent means that it has mounted a path that only network and storage agents need.
	agent bool
}

// static pods have a hash for a UID, with none of the separators of other pods' UIDs.
func (c container) static() bool { return !strings.ContainsAny(c.podUID, "-_") }

func (c container) runs(patterns string) bool {
	return slices.ContainsFunc(c.names, func(name string) bool { return matchesAny(name, patterns) })
}

// parseContainers reads what show_pods found in the cgroup, status and mountinfo files of /proc.
func parseContainers(cgroups, statuses, agents string) []container {
	names, parents, agent := map[string]string{}, map[string]string{}, map[string]bool{}
	for _, m := range procLine.FindAllStringSubmatch(statuses, -1) {
		if key, value, _ := strings.Cut(m[2], ":"); key == "Name" {
			names[m[1]] = strings.TrimSpace(value)
		} else {
			parents[m[1]] = strings.TrimSpace(value)
		}
	}
	for _, m := range procLine.FindAllStringSubmatch(agents, -1) {
		agent[m[1]] = true
	}
	var containers []container
	index, containerOf := map[string]int{}, map[string]string{}
	processes := procLine.FindAllStringSubmatch(cgroups, -1)
	for _, m := range processes {
		containerOf[m[1]] = m[2]
		if id := containerInCgroup.FindStringIndex(m[2]); id != nil {
			containerOf[m[1]] = m[2][:id[1]] // a container may have cgroups of its own
		}
	}
	for _, m := range processes {
		pid, key := m[1], containerOf[m[1]]
		uid := podInCgroup.FindStringSubmatch(key)
		if uid == nil || names[pid] == "" {
			continue
		}
		if _, seen := index[key]; !seen {
			index[key] = len(containers)
			containers = append(containers, container{id: containerInCgroup.FindString(key), podUID: uid[1]})
		}
		c := &containers[index[key]]
		c.names, c.agent = append(c.names, names[pid]), c.agent || agent[pid]
		if containerOf[parents[pid]] != key {
			c.leaders = append(c.leaders, pid)
		}
	}
	return containers
}

// wave says when a pod stops. Those that others need in order to finish come last.
type wave int

const (
	waveAddress wave = iota
	waveOrdinary
	waveAPIServer
	waveAgents
)

func podWave(pod []container) wave {
	has := func(test func(container) bool) bool { return slices.ContainsFunc(pod, test) }
	switch {
	case has(func(c container) bool { return c.runs("kube-vip keepalived") }):
		return waveAddress
	case has(func(c container) bool { return c.static() && c.runs("kube-apiserver") }):
		return waveAPIServer
	case has(func(c container) bool {
		return c.agent || c.static() && c.runs("nginx haproxy etcd") || c.runs("kube-proxy longhorn* ceph-* io-engine")
	}):
		return waveAgents
	}
	return waveOrdinary
}

// sparedPod is the UID of a stacked etcd's pod, if that must stay.
func (p *plan) sparedPod() string {
	for _, c := range p.facts.containers {
		if p.etcd.podStays && c.static() && c.runs("etcd") {
			return c.podUID
		}
	}
	return ""
}

// stopPodsCalls signals the containers of each wave together, and returns the longest that this takes.
func (p *plan) stopPodsCalls() (calls []call, longest time.Duration) {
	if crictl := p.facts.tools["crictl"]; crictl != "" {
		calls = append(calls, call{"ask_runtime", crictl, p.endpoint})
	}
	spared, pods := p.sparedPod(), map[string][]container{}
	for _, c := range p.facts.containers {
		pods[c.podUID] = append(pods[c.podUID], c)
	}
	early := call{"remove_sandboxes"}
	for _, c := range p.facts.containers {
		if c.id != "" && c.podUID != spared && podWave(pods[c.podUID]) == waveOrdinary {
			early = append(early, c.id)
		}
	}
	grace := p.Options.gracePeriod()
	for w, grace := range []time.Duration{
		waveAddress: max(grace, addressGrace), waveOrdinary: grace, waveAPIServer: min(grace, apiServerGrace), waveAgents: grace,
	} {
		if wave(w) == waveAPIServer {
			// A CNI plugin may need its agent and the API server to undo a pod's network.
			calls = append(calls, early)
		}
		signalled := len(calls)
		for _, c := range p.facts.containers {
			helper := len(c.names) == 1 && c.runs("pause conmon*")
			if grace > 0 && !helper && c.podUID != spared && podWave(pods[c.podUID]) == wave(w) {
				calls = append(calls, append(call{"signal_container", seconds(grace), c.id}, c.leaders...))
			}
		}
		if len(calls) > signalled {
			calls, longest = append(calls, call{"await_containers", seconds(grace)}), longest+grace
		}
	}
	remote := slices.DeleteFunc(p.facts.mounts.under(p.volumeDirs()), func(m *mount) bool { return !m.isShared() })
	return append(calls, call{"remove_pods", spared}, append(call{"kill_pods", spared}, points(remote)...)), longest
}

// virtualAddresses are those that kube-vip or a keepalived in a pod is set up to hold.
func (f *facts) virtualAddresses() []netip.Addr {
	words := f.values(topicKubeVIPEnv, kubeVIPVariable)
	for _, file := range f.settings[topicKubeVIPPod] {
		pod, _ := parsePod(file.text) // the kubelet cannot have run a broken manifest either
		for _, c := range pod.Containers {
			for _, variable := range c.Env {
				if variable.Name == "address" || variable.Name == "vip_address" {
					words = append(words, listed(variable.Value)...)
				}
			}
		}
	}
	for _, file := range f.settings[topicKeepalived] {
		for _, block := range keepalivedBlock.FindAllStringSubmatch(file.text, -1) {
			for line := range strings.Lines(block[1]) {
				first, _, _ := strings.Cut(strings.TrimSpace(line), " ")
				words = append(words, first)
			}
		}
	}
	var addresses []netip.Addr
	for _, word := range listed(strings.Join(words, " ")) {
		word, _, _ = strings.Cut(word, "/")
		if address, err := netip.ParseAddr(word); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

type hostAddress struct {
	device string
	prefix netip.Prefix
}

// heldAddresses are the virtual addresses that the host has. Those that may be the host's own way
// onto its network must stay.
func (f *facts) heldAddresses() (removable, needed []hostAddress) {
	virtual := f.virtualAddresses()
	var held, own []hostAddress
	for _, m := range addressLine.FindAllStringSubmatch(f.addresses, -1) {
		prefix, err := netip.ParsePrefix(m[2])
		if err != nil || !prefix.Addr().IsGlobalUnicast() {
			continue
		}
		address, added := hostAddress{m[1], prefix}, prefix.IsSingleIP() || strings.Contains(m[3], "secondary")
		switch {
		case !slices.Contains(virtual, prefix.Addr()):
			own = append(own, address)
		case added:
			held = append(held, address)
		default:
			own, needed = append(own, address), append(needed, address)
		}
	}
	for _, a := range held {
		if slices.ContainsFunc(own, func(o hostAddress) bool {
			return (o.device == a.device || a.device == "lo") && o.prefix.Addr().Is4() == a.prefix.Addr().Is4()
		}) {
			removable = append(removable, a)
		} else {
			needed = append(needed, a)
		}
	}
	return removable, needed
}

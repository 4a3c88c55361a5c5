// Package remaining keeps the rest of the cluster working without a control-plane or etcd host. It
// finds the settings that name the host, tells which of them the cluster depends on, and corrects them.
package remaining

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
)

// rereadTimeout is how long a host that has answered before may hold up a guard.
const rereadTimeout = 4 * time.Second

// Cluster has the settings of what remains, as they were last read or written. The facts that it starts
// from do not change. Its methods that take a context must not run beside any other.
type Cluster struct {
	session *gather.Session
	facts   *gather.Facts
	// editHosts permits changes to the remaining hosts.
	editHosts bool

	// leaving are the control-plane and etcd targets, and hosts the machines that may name them.
	leaving, hosts topology.Machines
	objects        []*setting
	// skipped are the kinds of objects that could not be searched.
	skipped []finding.Skipped
	// successor is the host:port of an API server that remains, if a control plane leaves.
	successor string
	// dns has the names under which components know the API or etcd, with what DNS says of them.
	dns        map[string][]string
	dependents []dependent
}

// setting is a file on a host, or else a part of an object of the cluster.
type setting struct {
	kubeadm.File
	host *topology.Machine
	// object is set for the objects that may be corrected.
	object       clusterfacts.Setting
	isDeployment bool
}

// New makes no request.
func New(session *gather.Session, facts *gather.Facts, editHosts bool) *Cluster {
	c := &Cluster{
		session: session, facts: facts, editHosts: editHosts, successor: facts.Successor, dns: map[string][]string{},
		leaving: facts.Targets.Where((*topology.Machine).IsControlPlaneOrEtcd), hosts: facts.MayName(facts.Targets),
	}
	for _, s := range clusterfacts.ConfigMaps {
		file := kubeadm.File{Kind: s.Kind, Path: s.String(), Content: facts.Cluster.Values[s]}
		c.objects = append(c.objects, &setting{File: file, object: s})
	}
	return c
}

// Search looks through the cluster for the targets, and finds out what depends on them.
func (c *Cluster) Search(ctx context.Context) error {
	if len(c.leaving) == 0 || c.facts.APIErr != nil {
		return nil //nolint:nilerr // A check reports it, together with every other refusal.
	}
	if err := c.searchObjects(ctx); err != nil {
		return err
	}
	c.resolveNames(ctx)
	c.FindDependents(ctx)
	return nil
}

// Keep counts a worker among the hosts that remain, because its removal has failed.
func (c *Cluster) Keep(worker *topology.Machine) {
	if !c.hosts.Any(worker.Is) {
		c.hosts = append(c.hosts, worker)
	}
}

// Refresh reads the hosts that were read before. One that does not answer soon keeps its old settings.
func (c *Cluster) Refresh(ctx context.Context) {
	c.readAgain(ctx, c.hosts.Where(wasRead), rereadTimeout)
	c.resolveNames(ctx)
}

func wasRead(m *topology.Machine) bool { return m.Host != nil }

// readAgain returns the hosts that could not be read.
func (c *Cluster) readAgain(ctx context.Context, hosts topology.Machines, timeout time.Duration) (failed topology.Machines) {
	var mu sync.Mutex
	wait.ForEach(gather.MaxLogins+len(c.facts.Machines.RemainingControlHosts()), hosts, func(m *topology.Machine) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		now, err := c.session.ReadAgain(ctx, c.facts, m)
		c.session.DoneWith(c.facts, m)
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			c.remember(now)
		} else {
			failed = append(failed, m)
		}
	})
	return failed
}

func (c *Cluster) remember(m *topology.Machine) { c.hosts[slices.IndexFunc(c.hosts, m.Is)] = m }

// AwaitSuccessor allows for another control plane's short restart, or an election in its etcd.
func (c *Cluster) AwaitSuccessor(ctx context.Context) error {
	return wait.Until(ctx, gather.ElectionTimeout, wait.Pause, func(ctx context.Context) error {
		m, err := c.session.AnyServing(ctx, c.facts, c.facts.Machines.RemainingControlPlanes())
		if err == nil {
			c.successor = m.APIEndpoint
		}
		return err
	})
}

// isOnAPIPort is false for every server unless a control plane leaves.
func (c *Cluster) isOnAPIPort(server string) bool {
	_, port := address.Split(server)
	return port != "" && port == c.apiPort()
}

func (c *Cluster) apiPort() string {
	_, port := address.Split(c.successor)
	return port
}

// settings falls back on the mirror pods of a host that has not been read.
func (c *Cluster) settings() []*setting {
	all := slices.Clone(c.objects)
	for _, m := range c.hosts {
		var files []kubeadm.File
		switch {
		case m.Host != nil:
			files = m.Host.Settings()
			if listener := c.listenerOf(m); listener.Content != "" && !slices.ContainsFunc(files, c.isSameRelayAs(listener)) {
				files = append(files, listener)
			}
		case m.IsControlPlaneOrEtcd():
			files = []kubeadm.File{
				{Kind: kubeadm.APIServerManifest, Path: "the manifest of kube-apiserver", Content: m.APIServerPod.String()},
				{Kind: kubeadm.EtcdManifest, Path: "the manifest of etcd", Content: m.EtcdPod.String()},
			}
		}
		for _, file := range files {
			all = append(all, &setting{File: file, host: m})
		}
	}
	return all
}

// listenerOf has the API servers to which a program on the host relays the kubelet's requests.
func (c *Cluster) listenerOf(m *topology.Machine) kubeadm.File {
	listener := cmp.Or(m.Host.Listener, &kubeadm.Listener{})
	servers := c.apiServersIn(listener.Settings)
	if len(servers) == 0 && c.successor != "" { // the port may be in a field of its own
		for _, a := range slices.DeleteFunc(addressesIn(listener.Settings), func(a string) bool { return !c.isControlPlane(a) }) {
			servers = append(servers, net.JoinHostPort(address.Host(a), c.apiPort()))
		}
	}
	path := fmt.Sprintf("the settings of %s (port %s)", listener.Program, listener.Port)
	return kubeadm.File{Kind: kubeadm.NodeText, Path: path, Content: strings.Join(servers, "\n")}
}

// isSameRelayAs keeps a proxy whose file has been read from being reported twice.
func (c *Cluster) isSameRelayAs(listener kubeadm.File) func(kubeadm.File) bool {
	return func(file kubeadm.File) bool {
		return file.Kind == kubeadm.NodeText && strings.Join(c.apiServersIn(file.Content), "\n") == listener.Content
	}
}

func (c *Cluster) apiServersIn(text string) []string {
	return slices.DeleteFunc(addressesIn(text), func(a string) bool { return !c.isOnAPIPort(a) })
}

func (c *Cluster) isControlPlane(server string) bool {
	return c.facts.Machines.Any(func(m *topology.Machine) bool { return m.IsControlPlane() && m.Own.Has(server) })
}

// Skipped are the searches that lacked a permission or an answer.
func (c *Cluster) Skipped() []finding.Skipped { return c.skipped }

// Unknowns say what else is not known. They refuse nothing: a host that is down must not keep another from being removed.
func (c *Cluster) Unknowns() (findings []finding.Finding) {
	unread := map[string][]string{}
	for _, m := range c.hosts {
		why, name := c.session.WhyUnread(m), m.Name
		switch {
		case m.Host == nil && m.Problem != nil && len(unread[why]) == 0:
			name = fmt.Sprintf("%s (%v)", m, m.Problem)
		case m.Host == nil:
		case m.Host.Listener != nil && c.successor != "" && c.listenerOf(m).Content == "":
			why = "their kubelets connect to a local program, and nothing shows where it leads"
		default:
			continue
		}
		unread[why] = append(unread[why], name)
	}
	for _, why := range slices.Sorted(maps.Keys(unread)) {
		f := finding.New(finding.NotChecked, "the settings of %s were not checked, because %s", text.Some(unread[why], 5), why)
		findings = append(findings, f.WithRemedy("make sure that those hosts can reach the cluster without the targets"))
	}
	for _, name := range slices.Sorted(maps.Keys(c.dns)) {
		if len(c.resolutions(name, nil)) == 0 {
			f := finding.New(finding.NotChecked, "nodes reach the cluster by the name %s, which cannot be resolved from here", name)
			findings = append(findings, f.About(name).WithRemedy("make sure that it resolves to a remaining host"))
		}
	}
	return findings
}

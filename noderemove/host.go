package noderemove

import (
	"context"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// Role is a function that a host has in the cluster.
type Role string

// The roles. A host may have several.
const (
	RoleControlPlane Role = "control-plane"
	RoleEtcd         Role = "etcd"
	RoleWorker       Role = "worker"
)

// Host describes a machine, as an inventory does. Only Name is required.
type Host struct {
	// Name is what the host is called in [NewPlan].
	Name string
	// NodeName is the name of its Node. Empty means Name in lower case.
	NodeName string
	// Roles are added to those that are detected from the cluster and the host.
	Roles []Role
	// Address is where to log in. Empty means the Node's internal address, or else Name.
	Address string
	// ClusterAddresses are its own addresses as other hosts know them: Kubespray's ip and access_ip.
	ClusterAddresses []string
	// EtcdPeerURLs identify its etcd members if no address matches them.
	EtcdPeerURLs []string
	// Layout says where Kubernetes and etcd are installed.
	Layout reset.Layout
}

func (h Host) machine() *topology.Machine {
	return &topology.Machine{
		Name: h.Name, NodeName: h.NodeName, Roles: text.Strings(h.Roles), Address: h.Address,
		ClusterAddresses: h.ClusterAddresses, EtcdPeerURLs: h.EtcdPeerURLs, Layout: h.Layout,
	}
}

func hostOf(m *topology.Machine) Host {
	h := Host{
		Name: m.Name, NodeName: m.NodeName, Roles: []Role{}, Address: m.Address,
		ClusterAddresses: m.ClusterAddresses, EtcdPeerURLs: m.EtcdPeerURLs, Layout: m.Layout,
	}
	for _, role := range m.Roles {
		h.Roles = append(h.Roles, Role(role))
	}
	return h
}

// Connector is a way to reach hosts. It is safe for concurrent use.
type Connector interface {
	// Connect returns an executor that runs commands on host as root. It has two minutes, and may
	// connect lazily. host.Address is always set. Build and Run each connect once
	// to a host, and close the executor if it is an [io.Closer]. Only with
	// UpdateSurvivors, in a cluster of more than 64 hosts, do they close a worker's
	// executor after each use and connect again. If it is an [executor.Dialer], it
	// is also used as a tunnel.
	Connect(ctx context.Context, host Host) (executor.Executor, error)
}

// ConnectorFunc adapts a function to a [Connector].
type ConnectorFunc func(ctx context.Context, host Host) (executor.Executor, error)

// Connect calls f.
func (f ConnectorFunc) Connect(ctx context.Context, host Host) (executor.Executor, error) {
	return f(ctx, host)
}

// WithSSH connects to every host at its own address with these settings, and becomes root with sudo.
func (b *Builder) WithSSH(ssh executor.SSHConfig, sudo executor.SudoConfig) *Builder {
	var jumps []string
	for _, jump := range ssh.Jump {
		jumps = append(jumps, jump.Host)
	}
	b.WithJumpHosts(func(Host) []string { return jumps })
	return b.WithConnector(ConnectorFunc(func(_ context.Context, host Host) (executor.Executor, error) {
		cfg := ssh
		cfg.Host = host.Address
		login, err := executor.NewSSH(cfg)
		if err != nil {
			return nil, err
		}
		return executor.Sudo(login, sudo), nil
	}))
}

// WithJumpHosts names the machines through which the connector reaches a host, so that a plan refuses
// to remove them. [Builder.WithSSH] and package kubespray set it, and a later connector keeps it.
func (b *Builder) WithJumpHosts(jumpHosts func(Host) []string) *Builder {
	b.cfg.jumpHosts = jumpHosts
	return b
}

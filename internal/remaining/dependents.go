package remaining

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
)

// dependent is a setting that would have no working address without the targets.
type dependent struct {
	edit
	// alive are the targets that may still answer it.
	alive topology.Machines
}

func (e edit) leadsToEtcd() bool {
	return e.Kind == kubeadm.APIServerManifest || e.object == clusterfacts.Calico
}

// FindDependents asks the servers that the settings would keep whether they serve. If any setting has
// none, it also asks the targets: a kubelet that has stopped says nothing about an API server.
func (c *Cluster) FindDependents(ctx context.Context) {
	known := map[string]bool{address.Endpoint(c.successor): true}
	serves := func(upstream string) bool {
		upstream = address.Endpoint(upstream)
		if _, asked := known[upstream]; !asked {
			known[upstream] = c.upstreamServes(ctx, upstream)
		}
		return known[upstream]
	}
	withAPI := sync.OnceValue(func() topology.Machines { return c.liveTargets(ctx, c.apiServerAnswers) })
	withEtcd := sync.OnceValue(func() topology.Machines { return c.liveTargets(ctx, c.memberAnswers) })
	c.dependents = nil
	for _, e := range c.editsFor(c.leaving...) {
		switch {
		case e.leadsToEtcd() && c.losesEtcd(e):
			c.dependents = append(c.dependents, dependent{e, withEtcd()})
		case !e.leadsToEtcd() && c.losesAPI(e, serves):
			c.dependents = append(c.dependents, dependent{e, withAPI()})
		}
	}
}

func (c *Cluster) losesEtcd(e edit) bool {
	return slices.ContainsFunc(e.kept, func(list []string) bool { return !slices.ContainsFunc(list, c.mayLeadToEtcd) })
}

func (c *Cluster) losesAPI(e edit, serves func(upstream string) bool) bool {
	kept := slices.Concat(e.kept...)
	switch e.Kind {
	case kubeadm.ComponentKubeconfig, kubeadm.KubeletConfig:
		return true
	case kubeadm.Addresses:
		return e.byHand && !e.isDeployment // no node needs a Deployment to reach the API
	case kubeadm.NodeText:
		kept = slices.DeleteFunc(kept, func(server string) bool { return !c.isOnAPIPort(server) })
		return slices.ContainsFunc(e.dropped, c.isOnAPIPort) && !slices.ContainsFunc(kept, serves)
	case kubeadm.Nginx, kubeadm.HAProxy:
		// The successor is known to serve, which spares the wait for a silent server listed before it.
		return !slices.Contains(kept, c.successor) && !slices.ContainsFunc(kept, serves)
	}
	return false
}

// mayLeadToEtcd is false for an address at which etcd is known to have no healthy member.
func (c *Cluster) mayLeadToEtcd(endpoint string) bool {
	isThere := func(m etcdmember.Member) bool {
		return m.Healthy && c.facts.Machines.Running(m).Own().With(m.ClientURLs...).With(m.PeerURLs...).Has(endpoint)
	}
	return len(c.facts.Etcd) == 0 || !address.IsIP(endpoint) || address.IsLocal(endpoint) ||
		slices.ContainsFunc(c.facts.Etcd, func(e *gather.Etcd) bool { return slices.ContainsFunc(e.State.Members, isThere) })
}

// upstreamServes counts only an API server that is shown to serve, and that stays.
func (c *Cluster) upstreamServes(ctx context.Context, upstream string) bool {
	isThere := func(m *topology.Machine) bool { return address.Set(m.EtcdHost().Addresses).Has(upstream) }
	if staying := c.facts.Machines.RemainingControlPlanes().Where(isThere); len(staying) > 0 {
		return c.session.Serves(ctx, c.facts, staying[0]) == nil
	}
	// An address of no known machine may be a load balancer's.
	return !c.facts.Machines.Any(isThere) && c.session.ServesAt(ctx, upstream)
}

// liveTargets counts those whose kubelet runs, since a component that does not answer may only be restarting.
func (c *Cluster) liveTargets(ctx context.Context, answers func(context.Context, *topology.Machine) bool) topology.Machines {
	return c.leaving.Where(func(t *topology.Machine) bool { return t.HasLiveKubelet() || answers(ctx, t) })
}

func (c *Cluster) apiServerAnswers(ctx context.Context, t *topology.Machine) bool {
	return t.Own.HasAny(c.facts.Cluster.APIEndpoints...) || c.session.Answers(ctx, t.APIEndpoint)
}

// memberAnswers is also true if etcd gives no answer, which does not show that the member is dead.
func (c *Cluster) memberAnswers(ctx context.Context, t *topology.Machine) bool {
	return slices.ContainsFunc(c.facts.Etcd, func(cluster *gather.Etcd) bool {
		planned, isMember := t.Members[cluster.Name]
		if !isMember {
			return false
		}
		state, err := cluster.Status(ctx)
		member, _ := state.Member(planned.ID)
		return member.Healthy || err != nil
	})
}

// CheckNobodyIsCutOff fails if other nodes need one of these targets, and it is alive. It returns the
// settings that need a dead one. If a redirect follows, the settings that it corrects do not count.
func (c *Cluster) CheckNobodyIsCutOff(targets topology.Machines, redirect bool) (needDead []string, err error) {
	var needLive []string
	remedy := ""
	for _, d := range c.dependents {
		switch {
		case !c.names(d.setting, targets...) || redirect && c.canRedirect(d.edit):
		case !c.names(d.setting, d.alive...):
			needDead = append(needDead, d.String())
		case c.canRedirect(d.edit):
			remedy = ", or set update_survivors=true to have the nodes' API proxies and kubelet.conf corrected first"
			fallthrough
		default:
			needLive = append(needLive, d.String())
		}
	}
	if len(needLive) == 0 {
		return needDead, nil
	}
	return nil, fmt.Errorf("%w: other nodes would lose their connection to the cluster, because these settings point to no other working "+
		"server: %s; point them, or the name that they use, at a load balancer or at a remaining host, "+
		"and restart the programs that read them%s", reason.ErrDependedOn, text.Some(needLive, 10), remedy)
}

package simcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/etcdtest"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// Etcd is one etcd cluster, whose members are named after their hosts. Without Real it is a model,
// and its own [etcdmember.EtcdMembership]. The model does as it is told, whatever that costs, so
// that only the plan's own judgement keeps it alive.
type Etcd struct {
	Real etcdtest.Cluster

	cluster *Cluster
	name    string
	port    int
	members []*member
	leader  string
}

type member struct {
	*Host
	id               etcdmember.ID
	learner, stopped bool
}

func (c *Cluster) startEtcd(name string, port int) (err error) {
	e := &Etcd{cluster: c, name: name, port: port}
	c.Etcd = append(c.Etcd, e)
	cfg := etcdtest.Config{ClientPort: port, Authority: pki().etcd}
	for i, h := range c.with(noderemove.RoleEtcd) {
		m := &member{Host: h, id: etcdmember.ID(port<<8 + i), learner: slices.Contains(c.cfg.Learners, h.Name)}
		e.members, cfg.Members = append(e.members, m), append(cfg.Members, etcdtest.Member{Name: h.Name, IP: h.Address, Learner: m.learner})
	}
	if c.cfg.StartEtcd == nil {
		return nil
	}
	if e.Real, err = c.cfg.StartEtcd(cfg); err != nil {
		return err
	}
	c.closers = append(c.closers, e.Real.Close)
	return e.Real.Lead(e.members[0].Name)
}

// Members names the members.
func (e *Etcd) Members() (names []string) {
	e.cluster.locked(func() {
		for _, m := range e.listed() {
			names = append(names, m.Name)
		}
	})
	return names
}

// Write fails unless the cluster takes a write.
func (e *Etcd) Write() (err error) {
	if e.Real != nil {
		return e.Real.Put("probe", "written")
	}
	e.cluster.locked(func() {
		if !e.hasQuorum() {
			err = etcdmember.ErrQuorumLost
		}
	})
	return err
}

// Lead makes a member of the model its leader. At the start, that is the first voter.
func (e *Etcd) Lead(name string) { e.cluster.locked(func() { e.leader = name }) }

// Stop ends a member, and nothing else on its host.
func (e *Etcd) Stop(name string) { e.cluster.locked(func() { e.stop(name) }) }

// Replace gives a member of the model a new ID, as if it had been removed and added again.
func (e *Etcd) Replace(name string) { e.cluster.locked(func() { e.named(name).id += 1 << 32 }) }

func (e *Etcd) listed() []*member {
	if e.Real != nil {
		names := e.Real.Members()
		e.members = slices.DeleteFunc(e.members, func(m *member) bool { return !slices.Contains(names, m.Name) })
	}
	return e.members
}

func (e *Etcd) named(name string) *member {
	for _, m := range e.listed() {
		if m.Name == name {
			return m
		}
	}
	return nil
}

func (e *Etcd) stop(name string) {
	if m := e.named(name); m != nil {
		if m.stopped = true; e.Real != nil {
			e.Real.Stop(name)
		}
	}
}

func (e *Etcd) runs(name string) bool {
	m := e.named(name)
	return m != nil && !m.stopped && (m.staticPods[EtcdManifest] == nil || e.port != etcdPort || m.running(EtcdManifest) != "")
}

func (e *Etcd) hasQuorum() bool { return e.majority(func(m *member) bool { return e.runs(m.Name) }) }

func (e *Etcd) majority(counts func(*member) bool) bool {
	margin := 0
	for _, m := range slices.Clone(e.listed()) {
		switch {
		case m.learner:
		case counts(m):
			margin++
		default:
			margin--
		}
	}
	return margin > 0
}

// elect returns the leader, or nothing if there is no quorum.
func (e *Etcd) elect() string {
	if !e.hasQuorum() {
		return ""
	}
	if !e.runs(e.leader) {
		e.leader = e.members[slices.IndexFunc(e.members, func(m *member) bool { return !m.learner && e.runs(m.Name) })].Name
	}
	return e.leader
}

func (e *Etcd) describe(m *member) etcdmember.Member {
	leader := e.elect()
	described := etcdmember.Member{
		ID: m.id, Name: m.Name, PeerURLs: []string{m.url(e.port + 1)}, ClientURLs: []string{m.url(e.port)},
		Learner: m.learner, Leader: m.Name == leader, Healthy: leader != "" && e.runs(m.Name),
	}
	if !described.Healthy {
		described.Problem = "it does not answer, or has no leader"
	}
	return described
}

// call fails as a client would that has no surviving member to talk to.
func (e *Etcd) call(ctx context.Context, req etcdmember.Request, what string, write bool, effect func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return e.cluster.pass(Call{Part: PartEtcd, To: e.name, What: what, Write: write}, func() error {
		staying := slices.DeleteFunc(slices.Clone(e.members), func(m *member) bool {
			return slices.ContainsFunc(req.Leaving, func(h etcdmember.Host) bool { return h.Runs(e.describe(m)) })
		})
		switch {
		case !slices.ContainsFunc(staying, func(m *member) bool { return !m.learner }):
			return etcdmember.ErrLastVoter
		case !slices.ContainsFunc(staying, func(m *member) bool { return e.runs(m.Name) }):
			return errors.New("no remaining etcd member returned the member list")
		case write && !e.hasQuorum():
			return errors.New("etcdserver: request timed out")
		}
		return effect()
	})
}

// Status implements [etcdmember.EtcdMembership].
func (e *Etcd) Status(ctx context.Context, req etcdmember.Request) (state etcdmember.Cluster, err error) {
	if err = e.call(ctx, req, "status", false, func() error {
		state.HasQuorum = e.hasQuorum()
		for _, m := range e.members {
			state.Members = append(state.Members, e.describe(m))
		}
		return nil
	}); err != nil {
		return etcdmember.Cluster{}, err
	}
	return state, nil
}

// MoveLeader implements [etcdmember.EtcdMembership].
func (e *Etcd) MoveLeader(ctx context.Context, req etcdmember.Request) error {
	return e.call(ctx, req, "move the leadership", true, func() error {
		i := slices.IndexFunc(e.members, func(m *member) bool { return m.id == req.Successor })
		if i < 0 || e.members[i].learner || !e.runs(e.members[i].Name) || slices.Contains(e.cluster.leaving, e.members[i].Name) {
			e.cluster.breach(Availability, "%s was told to hand over to %s, which is no healthy voter that stays", e.name, req.Successor)
			return errors.New("etcdserver: bad leader transferee")
		}
		e.leader = e.members[i].Name
		return nil
	})
}

// Remove implements [etcdmember.EtcdMembership].
func (e *Etcd) Remove(ctx context.Context, req etcdmember.Request) error {
	// IDs count the etcd hosts, so the name is known even of a member that is gone.
	h := e.cluster.with(noderemove.RoleEtcd)[req.Member&0xff]
	return e.call(ctx, req, "remove "+h.Name, true, func() error {
		if m := e.named(h.Name); m != nil && m.id == req.Member {
			led := e.elect() == h.Name
			e.members = slices.DeleteFunc(e.members, func(other *member) bool { return other == m })
			e.cluster.watchRemoval(e, h, led)
		}
		return nil
	})
}

// Snapshot implements [etcdmember.Snapshotter]. It writes the number of members.
func (e *Etcd) Snapshot(ctx context.Context, req etcdmember.Request, w io.Writer) error {
	return e.call(ctx, req, "snapshot", false, func() error {
		_, err := fmt.Fprintf(w, "%d members", len(e.members))
		return err
	})
}

package realetcd

import (
	"context"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// Stop ends a member without warning. It stays on the list.
func (c *Cluster) Stop(name string) { c.member(name).stop() }

// Lead returns once the member leads.
func (c *Cluster) Lead(name string) error {
	return c.withLeader(func(ctx context.Context, leader *server) error {
		if id := c.member(name).id; leader.MemberID() != id {
			if err := leader.MoveLeader(ctx, uint64(leader.MemberID()), uint64(id)); err != nil {
				return err
			}
			return fmt.Errorf("%s does not lead yet", name)
		}
		return nil
	})
}

// Leader waits until a member leads, and names it.
func (c *Cluster) Leader() (name string, err error) {
	err = c.withLeader(func(_ context.Context, leader *server) error {
		name = leader.Cfg.Name
		return nil
	})
	return name, err
}

// Put waits until the cluster has taken a write.
func (c *Cluster) Put(key, value string) error {
	return c.withLeader(func(ctx context.Context, leader *server) error {
		_, err := leader.Put(ctx, &pb.PutRequest{Key: []byte(key), Value: []byte(value)})
		return err
	})
}

// RaiseAlarm says that the member is out of space.
func (c *Cluster) RaiseAlarm(name string) error {
	return c.withLeader(func(ctx context.Context, leader *server) error {
		_, err := leader.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_NOSPACE, MemberID: uint64(c.ID(name))})
		return err
	})
}

// Members names those whose removal no running member has seen, without going through a client.
func (c *Cluster) Members() (names []string) {
	for _, m := range c.members {
		removed := false
		for _, witness := range c.members {
			if e := witness.running.Load(); e != nil && e.Server.IsIDRemoved(uint64(m.id)) {
				removed = true
			}
		}
		if !removed {
			names = append(names, m.Name)
		}
	}
	return names
}

package noderemove

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/retry"
)

// leaveEtcd looks, takes one action, and looks again, until the member lists are without t. What an
// action returned decides nothing: a removal can fail and have taken effect.
func (r *run) leaveEtcd(ctx context.Context, t *target) (string, error) {
	if err := r.correctEtcdManifests(ctx, t); err != nil {
		return "", err
	}
	var said string
	err := retry.Until(ctx, memberTimeout, pollPause, func(ctx context.Context) error {
		err := r.advanceOutOfEtcd(ctx, t)
		if err != nil && err.Error() != said && ctx.Err() == nil {
			said = err.Error()
			r.progress(t.Name, StepEtcd, "%s", said)
		}
		return err
	})
	var removed []string
	for _, c := range r.etcd {
		if m, found := t.members[c.name]; found {
			removed = append(removed, m.String())
		}
	}
	return "removed " + strings.Join(removed, " and "), err
}

func (r *run) advanceOutOfEtcd(ctx context.Context, t *target) error {
	var next func() error
	for _, c := range r.etcd { // every cluster is judged before any changes
		planned, isMember := t.members[c.name]
		if !isMember {
			continue
		}
		state, err := r.etcdStatus(ctx, c)
		if err != nil {
			return err
		}
		if _, err := state.Without(planned.ID); err != nil { // its quorum also proves a leader
			return c.wrap(err)
		}
		if member, found := state.Member(planned.ID); found && next == nil {
			next = func() error { return c.wrap(r.actOnMember(ctx, c, state, member)) }
		}
	}
	if next == nil {
		return nil
	}
	return next()
}

// actOnMember always returns an error, which says what the next look has to show.
func (r *run) actOnMember(ctx context.Context, c *etcdCluster, state etcdmember.Cluster, member etcdmember.Member) error {
	req := r.etcdRequest()
	req.Member = member.ID
	if !member.Leader {
		if err := c.Remove(ctx, req); err != nil {
			return fmt.Errorf("removing member %s: %w", member, err)
		}
		return fmt.Errorf("waiting for %s to be off the member list", member)
	}
	i := slices.IndexFunc(state.Members, func(m etcdmember.Member) bool {
		return m.Healthy && !m.Learner && !slices.ContainsFunc(req.Leaving, func(h etcdmember.Host) bool { return h.Runs(m) })
	})
	if i < 0 {
		return fmt.Errorf("%w: no healthy voter that stays can take over from %s", etcdmember.ErrWouldLoseQuorum, member)
	}
	req.Successor = state.Members[i].ID
	if err := c.MoveLeader(ctx, req); err != nil {
		return fmt.Errorf("handing leadership to %s: %w", state.Members[i], err)
	}
	return fmt.Errorf("waiting for %s to take over as leader", state.Members[i])
}

// checkNoLongerAMember comes before etcd's data is wiped, whatever the steps before it found.
func (r *run) checkNoLongerAMember(ctx context.Context, t *target) error {
	for _, c := range r.etcd {
		state, err := r.settledEtcdStatus(ctx, c)
		if err != nil {
			return err
		}
		if !state.HasQuorum {
			return c.wrap(etcdmember.ErrQuorumLost)
		}
		if i := slices.IndexFunc(state.Members, t.etcdHost().Runs); i >= 0 {
			return outdated("it runs etcd member %s", state.Members[i])
		}
	}
	return nil
}

// saveSnapshot reports whether the run may go on.
func (r *run) saveSnapshot(ctx context.Context) bool {
	if r.cfg.snapshotPath == "" || !slices.ContainsFunc(r.targets, func(t *target) bool { return t.pending(StepEtcd) }) {
		return true
	}
	_, err := r.timed("", StepSnapshot, func() (string, error) {
		return r.cfg.snapshotPath, withinDo(ctx, snapshotTimeout, r.writeSnapshot)
	})
	r.add("", StepSnapshot, err)
	return err == nil
}

// writeSnapshot never leaves half a snapshot under the name. The file holds every Secret, and
// CreateTemp gives it mode 0600.
func (r *run) writeSnapshot(ctx context.Context) error {
	path := r.cfg.snapshotPath
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".part")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	err = r.etcd[0].EtcdMembership.(etcdmember.Snapshotter).Snapshot(ctx, r.etcdRequest(), file)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	// An earlier run's snapshot may be the only one from before its changes.
	if older, err := os.Stat(path); err == nil {
		if err := os.Rename(path, path+older.ModTime().UTC().Format(".20060102T150405.000Z")); err != nil {
			return err
		}
	}
	return os.Rename(file.Name(), path)
}

package hostedit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/references"
)

// awaitRoomForRestart reports whether the cluster comes to a state in which it can bear the edit.
func (e Editor) awaitRoomForRestart(ctx context.Context, ref topology.Reference) bool {
	if restartedPrograms[ref.Change.Kind] == "" {
		return true
	}
	e.Progress("waiting until the other hosts can take over while %s restarts", ref.Host)
	others := e.Facts.Machines.RemainingControlPlanes().Without(ref.Host)
	return wait.Until(ctx, restartTimeout, 2*wait.Pause, func(ctx context.Context) error {
		// An interrupted run may have edited another host, whose restart is still to come.
		steady := others.Where(func(m *topology.Machine) bool { return !e.restartIsDue(ctx, m) })
		if _, err := e.Session.AnyServing(ctx, e.Facts, steady); err != nil || ref.Change.Kind != references.EtcdManifest {
			return err
		}
		if len(steady) < len(others) {
			return errors.New("another member is about to restart")
		}
		state, err := e.Facts.Etcd[0].Status(ctx)
		if err == nil && (!state.HasQuorum || state.Tolerates() < 1) {
			return etcdmember.ErrWouldLoseQuorum
		}
		return err
	}) == nil
}

// restartIsDue means that a manifest on m has been corrected, and its program or its kubelet has not followed yet.
func (e Editor) restartIsDue(ctx context.Context, m *topology.Machine) bool {
	return m.Host != nil && slices.ContainsFunc(m.Host.Settings(), func(file references.File) bool {
		_, uncorrected := references.Rewrite(file, e.Gone, "")
		return restartedPrograms[file.Kind] != "" && !uncorrected && (e.runsCorrected(ctx, m, file.Kind) != nil || e.kubeletHasReported(ctx, m, file.Kind) != nil)
	})
}

// runsCorrected looks at the process, because the old one goes on answering for a while.
func (e Editor) runsCorrected(ctx context.Context, m *topology.Machine, kind references.Kind) error {
	host, err := e.Session.Hosts.Executor(m)
	if err != nil {
		return err
	}
	args, err := RunningArgs(ctx, host, restartedPrograms[kind])
	if _, stale := references.Rewrite(references.File{Kind: kind, Content: args}, e.Gone, ""); err == nil && (stale || args == "") {
		return fmt.Errorf("%s is not running with the new settings", restartedPrograms[kind])
	}
	return err
}

func (e Editor) healthyAfterEdit(ctx context.Context, ref topology.Reference, heartbeat time.Time) error {
	m, kind := ref.Host, ref.Change.Kind
	if err := e.Session.ReadSameHost(ctx, e.Facts, m); err != nil {
		return err
	}
	switch {
	case !slices.Contains(m.Host.Settings(), references.File{Kind: kind, Path: ref.Change.Path, Content: ref.Change.New}):
		return wait.Final{Err: errors.New("the file's content differs from what was written")}
	case kind == references.KubeletConfig && m.Node != nil && m.Host.KubeletActive:
		return e.kubeletIsBack(ctx, m, heartbeat)
	case restartedPrograms[kind] == "":
		return nil
	}
	if err := e.runsCorrected(ctx, m, kind); err != nil {
		return err
	}
	if kind == references.EtcdManifest {
		state, err := e.Facts.Etcd[0].Status(ctx)
		if err != nil {
			return err
		}
		if member, _, _ := state.Find(m.EtcdHost()); !member.Healthy {
			return fmt.Errorf("its etcd is not healthy: %s", member.Problem)
		}
	}
	if m.Node == nil || !m.IsControlPlane() {
		return nil
	}
	if err := e.Session.Serves(ctx, e.Facts, m); err != nil {
		return err
	}
	return e.kubeletHasReported(ctx, m, kind)
}

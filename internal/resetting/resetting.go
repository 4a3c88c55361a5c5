// Package resetting takes one target through a resetter: it makes the request, identifies the host
// before each attempt, and reads the result back. Package reset knows what is deleted.
package resetting

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
	"github.com/kubenoderemove/kube-noderemove/internal/shell/pin"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

const (
	// tries lets a reset outlast a network restart or a short reboot.
	tries          = 5
	reconnectPause = 5 * time.Second
)

// Target is the machine whose host is reset.
type Target struct {
	Session  *gather.Session
	Facts    *gather.Facts
	Machine  *topology.Machine
	Node     *record.Keeper
	Resetter reset.Resetter
	Options  reset.Options
	Progress func(format string, args ...any)
	Retrying func(error)
	Warn     func(...finding.Finding)
}

// Host is what a run has learned about a target's host, and done to it. Its zero value has done nothing.
type Host struct {
	// Inspection is zero if there is nothing to do.
	Inspection reset.Inspection
	// IsClean means that the resetter has found nothing to do. IsStranger means that it has found no sign
	// that a host without a Node ever belonged to this cluster.
	IsClean, IsStranger bool
	// MayHaveChanged is false as long as the host is known to be unchanged.
	MayHaveChanged bool
	Result         reset.Result

	// latest is the host as it was last identified. It may have rebooted since the plan.
	latest *kubeadm.Host
}

func (h *Host) request(t Target, volumes clusterfacts.Volumes, hostPaths map[string]string) (req reset.Request, err error) {
	m := t.Machine
	req = reset.Request{
		Host: m.Name, Options: t.Options, WipeEtcd: m.Has(topology.Etcd), EtcdCAs: t.Facts.EtcdCAs(), ClusterCA: t.Facts.Cluster.CA,
	}
	if m.Host != nil {
		req.MachineID, req.BootID, req.WipeEtcd = m.Host.MachineID, cmp.Or(h.latest, m.Host).BootID, m.OwnsEtcd
	}
	// A Node stays Ready for a while after a reset has stopped its kubelet.
	req.NodeAlive = m.IsReady() && !h.MayHaveChanged && !m.WasMarked()
	for _, volume := range volumes.On(m.Node) {
		req.Volumes = append(req.Volumes, reset.Volume{Name: volume.Name, Path: volume.Path})
	}
	for _, pods := range []map[string]string{t.Node.Record().HostPaths, hostPaths} {
		for _, path := range slices.Sorted(maps.Keys(pods)) {
			req.Volumes = append(req.Volumes, reset.Volume{Name: pods[path], Path: path, OfPod: true})
		}
	}
	req.Executor, err = t.Session.Hosts.Executor(m)
	return req, err
}

// Inspect asks the resetter what it would do. Before a drain, the Node's record lacks its pods' hostPath volumes.
func (h *Host) Inspect(ctx context.Context, t Target, volumes clusterfacts.Volumes, beforeDrain bool) (err error) {
	var hostPaths map[string]string
	if beforeDrain {
		if hostPaths, err = clusterfacts.PodHostPaths(ctx, t.Session.Client, t.Machine.Node.Name); err != nil {
			return err
		}
	}
	req, err := h.request(t, volumes, hostPaths)
	if err != nil {
		return err
	}
	inspection, err := wait.Within(ctx, wait.CallTimeout, t.Resetter.Inspect, req)
	// A host that has left has no CA. It gets a deeper reset only if the first one has left a proof there.
	m := t.Machine
	h.IsStranger = m.Clean && !inspection.FormerMember
	if h.IsStranger && errors.Is(err, reset.ErrRefused) {
		return nil
	}
	// With no host to ask, the resetter's word is all there is.
	h.IsClean = (m.Clean || m.Node == nil && req.Executor == nil) && len(inspection.Leftovers) == 0
	if !h.IsStranger && !h.IsClean {
		h.Inspection = inspection
	}
	return err
}

// Identify fails unless the host is still the machine that the plan has read.
func (h *Host) Identify(ctx context.Context, t Target) error {
	if t.Machine.Host == nil {
		return nil
	}
	now, err := t.Session.ReadAgain(ctx, t.Facts, t.Machine)
	if err == nil {
		h.latest = now.Host
	}
	return err
}

// IsDisconnection is true for the errors after which a reset is tried again.
func IsDisconnection(err error) bool {
	return errors.Is(err, executor.ErrConnectionLost) || errors.Is(err, executor.ErrUnreachable) || errors.Is(err, pin.ErrChanged)
}

// Reset deletes no more than the confirmed paths. It calls guard before each further attempt.
func (h *Host) Reset(ctx context.Context, t Target, confirmed []string, guard func(context.Context) error) error {
	for try := 1; ; try++ {
		err := h.attempt(ctx, t, confirmed)
		switch {
		case !IsDisconnection(err) || ctx.Err() != nil:
			return err
		case try == tries:
			return reason.Mark(err, reason.ErrGaveUp)
		}
		t.Retrying(err)
		if err := cmp.Or(wait.Sleep(ctx, reconnectPause), guard(ctx)); err != nil {
			return err
		}
	}
}

func (h *Host) attempt(ctx context.Context, t Target, confirmed []string) error {
	if err := h.Identify(ctx, t); err != nil {
		return err
	}
	// A volume may have been made during the drain.
	volumes, err := wait.Within(ctx, wait.CallTimeout, clusterfacts.VolumePaths, t.Session.Client)
	if err != nil {
		return err
	}
	req, err := h.request(t, volumes, nil)
	if err != nil {
		return err
	}
	req.ConfirmedPaths = confirmed
	req.Progress = func(action string) {
		h.MayHaveChanged = true
		t.Progress("%s", action)
	}
	result, err := wait.Within(ctx, req.Options.Timeout(), t.Resetter.Reset, req)
	h.MayHaveChanged = h.MayHaveChanged || !errors.Is(err, reset.ErrRefused)
	t.Warn(result.Findings...)
	h.Result.Deleted, h.Result.FollowUps = append(h.Result.Deleted, result.Deleted...), result.FollowUps
	if err != nil {
		return err
	}
	req.NodeAlive, req.Progress = false, nil
	after, err := wait.Within(ctx, wait.CallTimeout, t.Resetter.Inspect, req)
	if err == nil && len(after.Leftovers) > 0 {
		return fmt.Errorf("the host still has: %s", text.Some(after.Leftovers, 10))
	}
	return err
}

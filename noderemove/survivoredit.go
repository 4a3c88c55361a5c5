package noderemove

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/address"
	"github.com/kubenoderemove/kube-noderemove/internal/hostedit"
	"github.com/kubenoderemove/kube-noderemove/internal/references"
	"github.com/kubenoderemove/kube-noderemove/internal/retry"
)

// restartedPrograms are those that the kubelet restarts when their manifest changes.
var restartedPrograms = map[references.Kind]string{references.APIServerManifest: "kube-apiserver", references.EtcdManifest: "etcd"}

// correctEtcdManifests comes before the member leaves. The edit restarts a survivor's etcd, which
// three members tolerate and the two that remain would not. A member with data ignores the setting.
func (r *run) correctEtcdManifests(ctx context.Context, t *target) error {
	for _, m := range r.pillars() {
		if !r.cfg.updateSurvivors || m.facts == nil || m.etcdPod == nil {
			continue
		}
		for _, ref := range r.referencesOn(m, t.own) {
			if ref.Kind != references.EtcdManifest || !r.corrects(ref) {
				continue
			}
			corrected, err := r.correctOnHost(ctx, t, StepEtcd, ref)
			if err != nil {
				return fmt.Errorf("%s: %w", ref, err)
			}
			if corrected { // what is not, the next step finds again and reports
				r.references = append(r.references, ref.public(t, true))
			}
		}
	}
	return nil
}

// correctOnHost edits one file and waits until the host is healthy with it. If it is not, the old
// file is put back. It declines an edit whose restart the cluster could not bear just now.
func (r *run) correctOnHost(ctx context.Context, t *target, step Step, ref reference) (corrected bool, err error) {
	if !r.awaitRoomForRestart(ctx, t, step, ref) {
		return false, ctx.Err()
	}
	host, err := r.hosts.executor(ref.host.Host)
	if err != nil {
		return false, err
	}
	r.progress(t.Name, step, "correcting %s on %s, and waiting until it is healthy", ref.Path, ref.host.Name)
	err = withinDo(ctx, callTimeout, func(ctx context.Context) error { return hostedit.Replace(ctx, host, ref.File, ref.New) })
	if err == nil {
		err = retry.Until(ctx, restartTimeout, 2*pollPause, func(ctx context.Context) error {
			return r.healthyAfterEdit(ctx, ref, t.own)
		})
	}
	if err == nil {
		return true, nil
	}
	edited := references.File{Kind: ref.Kind, Path: ref.Path, Content: ref.New}
	if undoErr := withinDo(context.WithoutCancel(ctx), cleanupTimeout, func(ctx context.Context) error {
		return hostedit.Replace(ctx, host, edited, ref.Content)
	}); undoErr != nil {
		return false, fmt.Errorf("%w; and putting the old file back failed: %w", err, undoErr)
	}
	return false, fmt.Errorf("%w; the old file is back", err)
}

// awaitRoomForRestart reports whether the cluster comes to a state in which it can bear the edit.
func (r *run) awaitRoomForRestart(ctx context.Context, t *target, step Step, ref reference) bool {
	if restartedPrograms[ref.Kind] == "" {
		return true
	}
	r.progress(t.Name, step, "waiting until the others can stand in for %s", ref.host.Name)
	return retry.Until(ctx, restartTimeout, 2*pollPause, func(ctx context.Context) error {
		// An interrupted run may have edited another host, whose restart is still to come.
		steady := slices.DeleteFunc(r.otherControlPlanes(ref.host), func(m *machine) bool { return r.restartIsDue(ctx, m, t.own) })
		if _, err := r.servingControlPlane(ctx, steady); err != nil || ref.Kind != references.EtcdManifest {
			return err
		}
		if len(steady) < len(r.otherControlPlanes(ref.host)) {
			return errors.New("another member is about to restart")
		}
		state, err := r.etcdStatus(ctx, r.etcd[0])
		if err == nil && (!state.HasQuorum || state.Tolerates() < 1) {
			return etcdmember.ErrWouldLoseQuorum
		}
		return err
	}) == nil
}

// restartIsDue means that a manifest on m has been corrected, and its program has not followed yet.
func (r *run) restartIsDue(ctx context.Context, m *machine, gone address.Set) bool {
	return m.facts != nil && slices.ContainsFunc(m.facts.Settings(), func(file references.File) bool {
		_, uncorrected := references.Rewrite(file, gone, "")
		return restartedPrograms[file.Kind] != "" && !uncorrected && r.runsWithout(ctx, m, file.Kind, gone) != nil
	})
}

// runsWithout looks at the process, because the old one goes on answering for a while.
func (r *run) runsWithout(ctx context.Context, m *machine, kind references.Kind, gone address.Set) error {
	host, err := r.hosts.executor(m.Host)
	if err != nil {
		return err
	}
	args, err := hostedit.RunningArgs(ctx, host, restartedPrograms[kind])
	if _, stale := references.Rewrite(references.File{Kind: kind, Content: args}, gone, ""); err == nil && (stale || args == "") {
		return fmt.Errorf("%s does not run with the new settings", restartedPrograms[kind])
	}
	return err
}

func (r *run) healthyAfterEdit(ctx context.Context, ref reference, gone address.Set) error {
	facts, err := r.hosts.freshFacts(ctx, ref.host.Host)
	if err != nil {
		return err
	}
	if !slices.Contains(facts.Settings(), references.File{Kind: ref.Kind, Path: ref.Path, Content: ref.New}) {
		return retry.Final(errors.New("the file does not read back as it was written"))
	}
	ref.host.facts = facts
	if restartedPrograms[ref.Kind] == "" {
		return nil
	}
	if err := r.runsWithout(ctx, ref.host, ref.Kind, gone); err != nil {
		return err
	}
	if ref.Kind == references.EtcdManifest {
		state, err := r.etcdStatus(ctx, r.etcd[0])
		if err != nil {
			return err
		}
		if m, _, _ := state.Find(ref.host.etcdHost()); !m.Healthy {
			return fmt.Errorf("its etcd is not healthy: %s", m.Problem)
		}
	}
	if ref.host.node == nil || !ref.host.isControlPlane() {
		return nil
	}
	return r.serves(ctx, ref.host)
}

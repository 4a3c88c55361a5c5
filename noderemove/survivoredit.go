package noderemove

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/executor"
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
	if !r.toleratesRestart(ctx, ref) {
		return false, nil
	}
	host, err := r.hosts.executor(ref.host.Host)
	if err != nil {
		return false, err
	}
	r.progress(t.Name, step, "correcting %s on %s, and waiting until it is healthy", ref.Path, ref.host.Name)
	err = withinDo(ctx, callTimeout, func(ctx context.Context) error { return hostedit.Replace(ctx, host, ref.File, ref.New) })
	if err == nil {
		err = retry.Until(ctx, r.cfg.timing.restart, 2*r.cfg.timing.poll, func(ctx context.Context) error {
			return r.healthyAfterEdit(ctx, host, ref, t.own)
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

func (r *run) toleratesRestart(ctx context.Context, ref reference) bool {
	if restartedPrograms[ref.Kind] == "" {
		return true
	}
	if _, err := r.servingControlPlane(ctx, r.otherControlPlanes(ref.host)); err != nil {
		return false
	}
	if ref.Kind != references.EtcdManifest {
		return true
	}
	state, err := r.etcdStatus(ctx, r.etcd[0])
	return err == nil && state.HasQuorum && state.Tolerates() > 0
}

func (r *run) healthyAfterEdit(ctx context.Context, host executor.Executor, ref reference, gone address.Set) error {
	facts, err := r.hosts.freshFacts(ctx, ref.host.Host)
	if err != nil {
		return err
	}
	if !slices.Contains(facts.Settings(), references.File{Kind: ref.Kind, Path: ref.Path, Content: ref.New}) {
		return retry.Final(errors.New("the file does not read back as it was written"))
	}
	ref.host.facts = facts
	program := restartedPrograms[ref.Kind]
	if program == "" {
		return nil
	}
	// The old process goes on answering for a while, so health alone would prove nothing.
	args, err := hostedit.RunningArgs(ctx, host, program)
	if err != nil {
		return err
	}
	if _, stale := references.Rewrite(references.File{Kind: ref.Kind, Content: args}, gone, ""); stale || args == "" {
		return fmt.Errorf("%s does not run with the new settings", program)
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

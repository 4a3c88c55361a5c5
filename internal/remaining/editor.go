package remaining

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

const (
	// restartTimeout is how long a host may take to be healthy after an edit.
	restartTimeout = 3 * time.Minute
	restoreTimeout = 15 * time.Second
)

var errNamedAgain = errors.New("it refers to the target again, although it was corrected")

// Editor removes the addresses of one target from the remaining cluster.
type Editor struct {
	*Cluster
	Target   *topology.Machine
	Progress func(format string, args ...any)
	// Guard is called just before each edit of a host.
	Guard func(context.Context) error
	// Note gets each reference that has been dealt with, whether or not it was corrected.
	Note func(Reference)
}

// Redirect points the nodes that depend on the target at the successor, and says what came of it.
func (ed Editor) Redirect(ctx context.Context) (string, error) {
	edits := ed.redirects(ed.Target)
	for i, e := range edits {
		// All the targets go at once, so that no file is left naming only another of them.
		gone := ed.gone(e.host, ed.leaving.Where((*topology.Machine).IsControlPlane)...)
		edits[i].change = redirect(e.File, gone, ed.successor)
	}
	return text.Count(len(edits), "setting") + " now point to " + ed.successor, ed.apply(ctx, edits)
}

// CorrectEtcdManifests comes before the member leaves. An edit restarts another host's etcd, which three
// members tolerate and the two that remain would not. A member with data ignores the setting.
func (ed Editor) CorrectEtcdManifests(ctx context.Context) error {
	return ed.applyWhere(ctx, func(e edit) bool { return e.Kind == kubeadm.EtcdManifest && ed.corrects(e) })
}

// CorrectAll corrects what it may in the cluster, and then on the hosts as they are now.
func (ed Editor) CorrectAll(ctx context.Context) error {
	if err := ed.applyWhere(ctx, func(e edit) bool { return e.host == nil }); err != nil {
		return err
	}
	chosen := ed.session.HostsToRead(ed.facts, topology.Machines{ed.Target})
	hosts := ed.hosts.Where(func(m *topology.Machine) bool { return chosen.Any(m.Is) || m.IsTarget && wasRead(m) })
	if len(hosts) > 0 {
		ed.Progress("reading the settings of %s", text.Count(len(hosts), "host"))
	}
	for _, m := range ed.readAgain(ctx, hosts, wait.CallTimeout) {
		unread := *m
		unread.Host = nil
		ed.remember(&unread)
	}
	return cmp.Or(ed.applyWhere(ctx, func(e edit) bool { return e.host != nil }), ctx.Err())
}

// LeftToSearch asks a person to search the hosts that could not be read, or returns "".
func (ed Editor) LeftToSearch() string {
	unread := ed.hosts.Where(func(m *topology.Machine) bool {
		return !wasRead(m) && (ed.Target.IsControlPlane() || m.IsControlPlaneOrEtcd()) // workers do not know where etcd is
	})
	if len(unread) == 0 {
		return ""
	}
	return fmt.Sprintf("The files of %s could not be read: search them for %s, in %s.",
		text.Some(text.Strings(unread), 10), text.Some(ed.gone(nil, ed.Target), 3), kubeadm.Places)
}

func (ed Editor) applyWhere(ctx context.Context, keep func(edit) bool) error {
	return ed.apply(ctx, slices.DeleteFunc(ed.editsFor(ed.Target), func(e edit) bool { return !keep(e) }))
}

func (ed Editor) apply(ctx context.Context, edits []edit) (err error) {
	for _, e := range edits {
		corrected := false
		switch {
		case !ed.corrects(e):
		case e.isDeployment:
			corrected, err = ed.correctDeployment(ctx, e.setting)
		case e.host == nil:
			err = ed.correctConfigMap(ctx, e.setting)
			corrected = err == nil
		default:
			corrected, err = ed.correctFile(ctx, e)
		}
		ed.Note(e.reference(ed.Target.Name, corrected))
		if err != nil {
			return fmt.Errorf("%s: %w", e, err)
		}
	}
	return nil
}

// correctFile waits until the host is healthy with the new file, and puts the old one back if it is
// not. It skips an edit if the cluster cannot tolerate the restart now.
func (ed Editor) correctFile(ctx context.Context, e edit) (corrected bool, err error) {
	defer ed.session.DoneWith(ed.facts, e.host)
	if !ed.awaitRoomForRestart(ctx, e) {
		return false, ctx.Err()
	}
	before, err := ed.heartbeat(ctx, e)
	if err := cmp.Or(err, ed.Guard(ctx)); err != nil {
		return false, err
	}
	ed.Progress("correcting %s on %s, and waiting until it is healthy", e.Path, e.host)
	err = ed.replace(ctx, wait.CallTimeout, e.host, e.File, e.result)
	if err == nil {
		err = wait.Until(ctx, restartTimeout, 2*wait.Pause, func(ctx context.Context) error { return ed.healthyAfter(ctx, e, before) })
	}
	if err == nil {
		return true, nil
	}
	if undoErr := ed.replace(context.WithoutCancel(ctx), restoreTimeout, e.host, e.corrected(), e.Content); undoErr != nil {
		return false, fmt.Errorf("%w; and restoring the old file failed: %w", err, undoErr)
	}
	return false, fmt.Errorf("%w; the old file was restored", err)
}

func (e edit) corrected() kubeadm.File {
	return kubeadm.File{Kind: e.Kind, Path: e.Path, Content: e.result}
}

// replace goes to the boot of the host that was read last.
func (ed Editor) replace(ctx context.Context, timeout time.Duration, m *topology.Machine, file kubeadm.File, content string) error {
	host, err := ed.session.Hosts.Pinned(ed.hosts.Where(m.Is)[0])
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return kubeadm.Replace(ctx, host, file, content)
}

// correctConfigMap ends only with a read that shows the ConfigMap without the target.
func (ed Editor) correctConfigMap(ctx context.Context, s *setting) error {
	configMaps := ed.session.Client.CoreV1().ConfigMaps(s.object.Namespace)
	return kube.Retry(ctx, func(ctx context.Context) error {
		cm, err := configMaps.Get(ctx, s.object.Name, metav1.GetOptions{})
		if kube.IsGone(err) {
			return nil
		} else if err != nil {
			return err
		}
		s.Content = cm.Data[s.object.Key]
		correction, _ := rewrite(s.File, ed.gone(nil, ed.Target), ed.successor)
		if correction.result == s.Content {
			return nil
		}
		// The bootstrap signer signs cluster-info anew by itself.
		cm.Data[s.object.Key] = correction.result
		_, err = configMaps.Update(ctx, cm, metav1.UpdateOptions{})
		return cmp.Or(err, errNamedAgain)
	})
}

// correctDeployment leaves the edit to the operator if the user may not make it.
func (ed Editor) correctDeployment(ctx context.Context, s *setting) (corrected bool, err error) {
	deployments, gone := ed.session.Client.AppsV1().Deployments(s.object.Namespace), ed.gone(nil, ed.Target)
	err = kube.Retry(ctx, func(ctx context.Context) error {
		deployment, err := deployments.Get(ctx, s.object.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		variables := apiHostVariables(&deployment.Spec.Template.Spec)
		stale := slices.DeleteFunc(variables, func(v *corev1.EnvVar) bool { return !gone.Has(v.Value) })
		if len(stale) == 0 {
			s.Content = address.Host(ed.successor)
			return nil
		}
		for _, variable := range stale {
			variable.Value = address.Host(ed.successor)
		}
		_, err = deployments.Update(ctx, deployment, metav1.UpdateOptions{})
		return cmp.Or(err, errNamedAgain)
	})
	if apierrors.IsForbidden(err) || kube.IsGone(err) {
		return false, nil
	}
	return err == nil, err
}

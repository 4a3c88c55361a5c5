package hostedit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/references"
)

const (
	// restartTimeout is how long a host may take to be healthy after an edit.
	restartTimeout = 3 * time.Minute
	restoreTimeout = 15 * time.Second
)

// restartedPrograms are those that the kubelet restarts when their manifest changes.
var restartedPrograms = map[references.Kind]string{references.APIServerManifest: "kube-apiserver", references.EtcdManifest: "etcd"}

// AlwaysCorrected are corrected in every run, because no node can join while they are wrong.
var AlwaysCorrected = []clusterfacts.Setting{clusterfacts.ClusterInfo, clusterfacts.KubeadmConfig}

// CanCorrect says whether a run makes this edit itself. Without editHosts it
// does not change any host.
func CanCorrect(f *gather.Facts, ref topology.Reference, editHosts bool) bool {
	switch kind := ref.Change.Kind; {
	case ref.Setting.Object == clusterfacts.Deployment:
		return editHosts && f.Successor != ""
	case ref.Change.Sole:
		return false
	case ref.Host == nil:
		return slices.Contains(AlwaysCorrected, ref.Setting)
	case !editHosts || ref.Host.Host == nil:
		return false
	case restartedPrograms[kind] != "":
		return len(f.Machines.RemainingControlPlanes().Without(ref.Host)) > 0 &&
			(kind != references.EtcdManifest || len(f.Etcd) > 0 && f.Etcd[0].State.Tolerates() > 0)
	default:
		return kind != references.ForeignProxy && kind != references.ComponentKubeconfig
	}
}

// CanRedirect says whether a setting that would be left without a working
// address can be pointed at the successor.
func CanRedirect(f *gather.Facts, ref topology.Reference) bool {
	return f.Successor != "" && slices.Contains([]references.Kind{references.Nginx, references.HAProxy, references.KubeletConfig}, ref.Change.Kind)
}

// Restarts names the program that an edit restarts, if any.
func Restarts(ref topology.Reference) string {
	if ref.Change.Kind == references.KubeletConfig {
		return "kubelet"
	}
	return restartedPrograms[ref.Change.Kind]
}

// Editor removes the addresses of one target from the settings of the remaining
// cluster.
type Editor struct {
	Session  *gather.Session
	Facts    *gather.Facts
	Gone     address.Set
	Progress func(format string, args ...any)
	// Guard is called just before each edit of a host.
	Guard func(context.Context) error
}

// Correct makes one edit. On a host, it waits until the host is healthy with
// the new file, and puts the old one back if it is not. It skips an edit if the
// cluster cannot tolerate the restart now.
func (e Editor) Correct(ctx context.Context, ref topology.Reference) (corrected bool, err error) {
	if ref.Setting.Object == clusterfacts.Deployment {
		return e.correctDeployment(ctx, ref.Setting)
	} else if ref.Host == nil {
		err = e.correctConfigMap(ctx, ref.Setting)
		return err == nil, err
	}
	defer e.Session.DoneWith(e.Facts, ref.Host)
	if !e.awaitRoomForRestart(ctx, ref) {
		return false, ctx.Err()
	}
	before, err := e.heartbeat(ctx, ref)
	if err = cmp.Or(err, e.Guard(ctx)); err != nil {
		return false, err
	}
	file := ref.Change.File
	e.Progress("correcting %s on %s, and waiting until it is healthy", file.Path, ref.Host)
	if err = e.replace(ctx, wait.CallTimeout, ref.Host, file, ref.Change.New); err == nil {
		err = wait.Until(ctx, restartTimeout, 2*wait.Pause, func(ctx context.Context) error { return e.healthyAfterEdit(ctx, ref, before) })
	}
	if err == nil {
		return true, nil
	}
	file.Content = ref.Change.New
	if undoErr := e.replace(context.WithoutCancel(ctx), restoreTimeout, ref.Host, file, ref.Change.Content); undoErr != nil {
		return false, fmt.Errorf("%w; and restoring the old file failed: %w", err, undoErr)
	}
	return false, fmt.Errorf("%w; the old file was restored", err)
}

func (e Editor) replace(ctx context.Context, timeout time.Duration, m *topology.Machine, file references.File, content string) error {
	host, err := e.Session.Hosts.Pinned(m)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return Replace(ctx, host, file, content)
}

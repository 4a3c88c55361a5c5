package hostedit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/address"
	"github.com/kubenoderemove/kube-noderemove/internal/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/references"
	"github.com/kubenoderemove/kube-noderemove/internal/retry"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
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

// CanCorrect says whether a run makes this edit itself. Without editHosts it leaves every host alone.
func CanCorrect(f *gather.Facts, ref topology.Reference, editHosts bool) bool {
	switch kind := ref.Change.Kind; {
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

// Editor takes the addresses of one target out of the settings that remain.
type Editor struct {
	Session  *gather.Session
	Facts    *gather.Facts
	Gone     address.Set
	Progress func(format string, args ...any)
}

// Correct makes one edit. On a host, it waits until the host is healthy with the new file, and puts
// the old one back if it is not. It declines an edit whose restart the cluster could not bear now.
func (e Editor) Correct(ctx context.Context, ref topology.Reference) (corrected bool, err error) {
	if ref.Host == nil {
		err = e.correctConfigMap(ctx, ref.Setting)
		return err == nil, err
	}
	if !e.awaitRoomForRestart(ctx, ref) {
		return false, ctx.Err()
	}
	file := ref.Change.File
	e.Progress("correcting %s on %s, and waiting until it is healthy", file.Path, ref.Host)
	if err = e.replace(ctx, retry.CallTimeout, ref.Host, file, ref.Change.New); err == nil {
		err = retry.Until(ctx, restartTimeout, 2*retry.Pause, func(ctx context.Context) error { return e.healthyAfterEdit(ctx, ref) })
	}
	if err == nil {
		return true, nil
	}
	file.Content = ref.Change.New
	if undoErr := e.replace(context.WithoutCancel(ctx), restoreTimeout, ref.Host, file, ref.Change.Content); undoErr != nil {
		return false, fmt.Errorf("%w; and putting the old file back failed: %w", err, undoErr)
	}
	return false, fmt.Errorf("%w; the old file is back", err)
}

func (e Editor) replace(ctx context.Context, timeout time.Duration, m *topology.Machine, file references.File, content string) error {
	host, err := e.Session.Hosts.Executor(m)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return Replace(ctx, host, file, content)
}

// correctConfigMap ends only with a read that shows the ConfigMap without the target.
func (e Editor) correctConfigMap(ctx context.Context, s clusterfacts.Setting) error {
	configMaps := e.Session.Client.CoreV1().ConfigMaps(s.Namespace)
	return retry.API(ctx, func(ctx context.Context) error {
		cm, err := configMaps.Get(ctx, s.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		} else if err != nil {
			return err
		}
		change, _ := references.Rewrite(topology.SettingFile(s, cm.Data[s.Key]), e.Gone, e.Facts.Successor)
		if e.Facts.Cluster.Values[s] = change.Content; change.New == change.Content {
			return nil
		}
		// The bootstrap signer signs cluster-info anew by itself.
		cm.Data[s.Key] = change.New
		if _, err := configMaps.Update(ctx, cm, metav1.UpdateOptions{}); err != nil {
			return err
		}
		return errors.New("it names the target again after it was corrected")
	})
}

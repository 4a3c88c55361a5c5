package simcluster

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/shell/pin"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

const (
	// simulatedScript does nothing, should it ever reach a shell.
	simulatedScript = ": simulated reset"
	wipeEtcd        = "wipe etcd"

	inspection     = "inspect the host"
	stopKubelet    = "stop the kubelet"
	removePods     = "remove the pods"
	deleteEtcdData = "stop etcd and delete its data"
	deleteSettings = "delete state and settings"
	deleteCAs      = "delete the cluster's CA"
)

var stages = []string{stopKubelet, removePods, deleteEtcdData, deleteSettings, deleteCAs}

// Resetter cleans a simulated host through its executor, in the order of a real reset.
type Resetter struct{}

// Inspect implements [reset.Resetter].
func (Resetter) Inspect(ctx context.Context, req reset.Request) (reset.Inspection, error) {
	out, err := send(ctx, req, inspection)
	paths := []string{"/etc/kubernetes", "/var/lib/kubelet", nginxConf}
	if req.WipeEtcd {
		paths = append(paths, "/var/lib/etcd", "/var/lib/etcd-events", "/etc/ssl/etcd", "/etc/etcd.env", "/etc/etcd-events.env")
	}
	return reset.Inspection{Actions: slices.Clone(stages), Paths: paths, Leftovers: strings.Fields(string(out.Stdout))}, err
}

// Reset implements [reset.Resetter].
func (Resetter) Reset(ctx context.Context, req reset.Request) (reset.Result, error) {
	for _, stage := range stages {
		if req.Progress != nil {
			req.Progress(stage)
		}
		if _, err := send(ctx, req, stage); err != nil {
			return reset.Result{}, &reset.ActionError{Action: stage, Err: err}
		}
	}
	return reset.Result{}, nil
}

func send(ctx context.Context, req reset.Request, name string) (executor.Result, error) {
	cmd := executor.Command{Name: name, Script: simulatedScript}
	if req.WipeEtcd {
		cmd.Stdin = []byte(wipeEtcd)
	}
	return pin.To(req.Executor, req.MachineID, req.BootID).Run(ctx, cmd)
}

// resetStage is the host's side of a reset.
func (h *Host) resetStage(stage string, withEtcd bool) (output string) {
	c := h.cluster
	doomed := slices.DeleteFunc(slices.Sorted(maps.Keys(h.state.Files)), func(path string) bool {
		return !withEtcd && strings.Contains(path, "etcd") && !strings.HasPrefix(path, "/etc/ssl/etcd/")
	})
	if stage == inspection {
		if h.state.Kubelet {
			doomed = append(doomed, "kubelet.service")
		}
		return strings.Join(doomed, "\n")
	}
	c.watchReset(h, stage, withEtcd)
	switch {
	case stage == stopKubelet && h.state.Kubelet:
		h.state.Kubelet = false
		c.later(nodeGrace, func() { c.markUnreachable(h) })
	case stage == removePods:
		clear(h.staticPods)
		c.announceAPIServers()
	case stage == deleteEtcdData && withEtcd:
		h.stopEtcd()
	}
	for _, path := range doomed {
		if stageOf(path) == stage {
			delete(h.state.Files, path)
		}
	}
	return ""
}

func stageOf(path string) string {
	switch {
	case strings.HasPrefix(path, "/var/lib/etcd"):
		return deleteEtcdData
	case strings.HasSuffix(path, "/ca.crt") || strings.HasSuffix(path, "/ca.pem"):
		return deleteCAs
	}
	return deleteSettings
}

package draining

import (
	"context"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
)

// NotePods stores on the Node the pods' hostPath volumes, and how many ready pods each workload has. A
// later run finds the pods gone, and would otherwise not know what to keep, or what to wait for.
func (t Target) NotePods(ctx context.Context) error {
	hostPaths, err := clusterfacts.PodHostPaths(ctx, t.Node.Client, t.Node.Node().Name)
	if err == nil && len(hostPaths) > 0 {
		err = t.Node.AddHostPaths(ctx, hostPaths)
	}
	if err != nil {
		return err
	}
	return t.noteWorkloads(ctx)
}

func (t Target) noteWorkloads(ctx context.Context) error {
	req := t.Request()
	if req.NoWait {
		return nil
	}
	stored, err := t.Node.Workloads()
	if err != nil {
		return err
	}
	present, err := wait.Within(ctx, wait.CallTimeout, t.Client.Workloads, req)
	if err != nil {
		return err
	}
	// The first count holds: a later one lacks the pods that have been evicted since.
	workloads := slices.DeleteFunc(slices.Clone(stored), func(w drain.Workload) bool { return slices.Contains(req.Stranded, w.String()) })
	known := text.Strings(stored)
	for _, w := range present {
		if !slices.Contains(known, w.String()) {
			workloads = append(workloads, w)
		}
	}
	if slices.Equal(workloads, stored) {
		return nil
	}
	return t.Node.SetWorkloads(ctx, workloads)
}

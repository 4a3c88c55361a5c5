package noderemove

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/gather"
)

const snapshotTimeout = 30 * time.Minute

func saveSnapshot(ctx context.Context, r *run) error {
	if r.cfg.snapshotPath == "" || !slices.ContainsFunc(r.survey.targets, func(t *target) bool { return t.pending(StepEtcd) }) {
		return nil
	}
	_, err := r.journal.timed("", StepSnapshot, func() (string, error) {
		ctx, cancel := context.WithTimeout(ctx, snapshotTimeout)
		defer cancel()
		return r.cfg.snapshotPath, writeSnapshot(ctx, r.survey.facts.Etcd[0], r.cfg.snapshotPath)
	})
	return err
}

// writeSnapshot never leaves half a snapshot under the name. The file holds every Secret, and
// CreateTemp gives it mode 0600.
func writeSnapshot(ctx context.Context, etcd *gather.Etcd, path string) error {
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".part")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	err = etcd.Snapshotter.Snapshot(ctx, etcd.Request(), file)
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

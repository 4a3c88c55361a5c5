package gather

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// CheckSnapshotPath accepts "", which asks for no snapshot.
func CheckSnapshotPath(path string) error {
	if path == "" {
		return nil
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("etcd_snapshot_path: %s is not a regular file", path)
	}
	if info, err := os.Stat(filepath.Dir(path)); err != nil || !info.IsDir() {
		return fmt.Errorf("etcd_snapshot_path: there is no directory %s", filepath.Dir(path))
	}
	return nil
}

// SaveSnapshot never leaves half a snapshot under the name. The file holds every Secret, and
// CreateTemp gives it mode 0600.
func (c *Etcd) SaveSnapshot(ctx context.Context, path string) error {
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".part")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	err = c.Snapshotter.Snapshot(ctx, c.Request(), file)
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

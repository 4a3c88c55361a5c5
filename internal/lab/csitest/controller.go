//go:build e2e

package csitest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// controller is the storage system. A volume is an ext4 image, and attaching it makes a loop device.
type controller struct {
	csi.UnimplementedControllerServer

	dir string

	mu       sync.Mutex
	attached map[string]attachment
	history  map[string][]string
	// held makes every detach fail.
	held bool
}

type attachment struct{ node, device string }

func (c *controller) image(volume string) string { return filepath.Join(c.dir, volume) }

func (c *controller) CreateVolume(_ context.Context, req *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	size := req.CapacityRange.RequiredBytes
	_, err := os.Stat(c.image(req.Name))
	if errors.Is(err, os.ErrNotExist) {
		_, err = run("mkfs.ext4", "-q", c.image(req.Name), fmt.Sprint(size/1024, "k"))
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: req.Name, CapacityBytes: size}}, err
}

func (c *controller) ControllerPublishVolume(_ context.Context, req *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a, found := c.attached[req.VolumeId]
	if found && a.node != req.NodeId {
		c.record(req.VolumeId, "refused to attach to "+req.NodeId)
		return nil, status.Errorf(codes.FailedPrecondition, "the volume is attached to %s", a.node)
	}
	if !found {
		device, err := run("losetup", "--find", "--show", c.image(req.VolumeId))
		if err != nil {
			return nil, err
		}
		a = attachment{req.NodeId, device}
		c.attached[req.VolumeId] = a
		c.record(req.VolumeId, "attached to "+req.NodeId)
	}
	var stat syscall.Stat_t
	err := syscall.Stat(a.device, &stat)
	return &csi.ControllerPublishVolumeResponse{PublishContext: map[string]string{"device": fmt.Sprint(stat.Rdev)}}, err
}

func (c *controller) ControllerUnpublishVolume(_ context.Context, req *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a := c.attached[req.VolumeId]
	if a.node != req.NodeId {
		return &csi.ControllerUnpublishVolumeResponse{}, nil
	}
	// The kernel refuses an exclusive open of a device that is mounted in any namespace.
	device, err := os.OpenFile(a.device, os.O_RDONLY|os.O_EXCL, 0)
	if errors.Is(err, syscall.EBUSY) {
		c.record(req.VolumeId, "refused to detach while mounted on "+a.node)
		return nil, status.Errorf(codes.FailedPrecondition, "the volume is mounted on %s", a.node)
	}
	if err = cmp.Or(err, device.Close()); err != nil {
		return nil, err
	}
	if c.held {
		return nil, status.Error(codes.Unavailable, HeldMessage)
	}
	if _, err := run("losetup", "--detach", a.device); err != nil {
		return nil, err
	}
	delete(c.attached, req.VolumeId)
	c.record(req.VolumeId, "detached from "+a.node)
	return &csi.ControllerUnpublishVolumeResponse{}, nil
}

// record notes a repeated refusal once.
func (c *controller) record(volume, what string) {
	c.history[volume] = slices.Compact(append(c.history[volume], what))
}

// detachAll frees the loop devices. The kernel frees one that is still mounted when its mount goes.
func (c *controller) detachAll() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, a := range c.attached {
		_, failure := run("losetup", "--detach", a.device)
		err = errors.Join(err, failure)
	}
	clear(c.attached)
	return err
}

func run(name string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command(name, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", name, err, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

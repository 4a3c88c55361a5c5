//go:build e2e

// Command node is the node plugin of the lab's CSI driver. It registers with the kubelet, and mounts
// the block devices that package csitest attaches. It runs in a privileged pod of a lab host.
//
//	node DRIVER_NAME NODE_NAME
package main

import (
	"context"
	"errors"
	"io/fs"
	"log"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

const kubeletDir = "/var/lib/kubelet"

type plugin struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedNodeServer
	registration.UnimplementedRegistrationServer

	driver, node, socket string
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: node DRIVER_NAME NODE_NAME")
	}
	p := &plugin{driver: os.Args[1], node: os.Args[2], socket: filepath.Join(kubeletDir, "plugins", os.Args[1]+".sock")}
	server := grpc.NewServer()
	csi.RegisterIdentityServer(server, p)
	csi.RegisterNodeServer(server, p)
	registration.RegisterRegistrationServer(server, p)

	// The kubelet calls as soon as the second socket appears.
	var serving errgroup.Group
	for _, socket := range []string{p.socket, filepath.Join(kubeletDir, "plugins_registry", p.driver+".sock")} {
		if err := remove(socket); err != nil {
			log.Fatal(err)
		}
		listener, err := net.Listen("unix", socket)
		if err != nil {
			log.Fatal(err)
		}
		serving.Go(func() error { return server.Serve(listener) })
	}
	log.Fatal(serving.Wait())
}

func (p *plugin) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: p.driver, Endpoint: p.socket, SupportedVersions: []string{"1.0.0"}}, nil
}

func (*plugin) NotifyRegistrationStatus(_ context.Context, status *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	if !status.PluginRegistered {
		log.Print("the kubelet did not register the driver: ", status.Error)
	}
	return &registration.RegistrationStatusResponse{}, nil
}

func (p *plugin) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: p.driver, VendorVersion: "1"}, nil
}

func (p *plugin) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: p.node}, nil
}

func (*plugin) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	stages := &csi.NodeServiceCapability_RPC{Type: csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}
	return &csi.NodeGetCapabilitiesResponse{Capabilities: []*csi.NodeServiceCapability{{Type: &csi.NodeServiceCapability_Rpc{Rpc: stages}}}}, nil
}

// NodeStageVolume can reach a disk only by the device number that its attachment gave.
func (*plugin) NodeStageVolume(_ context.Context, req *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	number, err := strconv.Atoi(req.PublishContext["device"])
	if err != nil {
		return nil, err
	}
	device := "/dev/lab-" + strconv.Itoa(number)
	if err := syscall.Mknod(device, syscall.S_IFBLK|0o600, number); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return &csi.NodeStageVolumeResponse{}, mount(device, req.StagingTargetPath, "ext4", 0)
}

func (*plugin) NodePublishVolume(_ context.Context, req *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	return &csi.NodePublishVolumeResponse{}, mount(req.StagingTargetPath, req.TargetPath, "", syscall.MS_BIND)
}

func (*plugin) NodeUnpublishVolume(_ context.Context, req *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	if err := unmount(req.TargetPath); err != nil {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, remove(req.TargetPath)
}

func (*plugin) NodeUnstageVolume(_ context.Context, req *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	return &csi.NodeUnstageVolumeResponse{}, unmount(req.StagingTargetPath)
}

// mount does nothing if the target is on another device than its parent, because the kubelet repeats calls.
func mount(source, target, fileSystem string, flags uintptr) error {
	var dir, parent syscall.Stat_t
	err := errors.Join(os.MkdirAll(target, 0o750), syscall.Stat(target, &dir), syscall.Stat(filepath.Dir(target), &parent))
	if err != nil || dir.Dev != parent.Dev {
		return err
	}
	return syscall.Mount(source, target, fileSystem, flags, "")
}

func unmount(target string) error {
	if err := syscall.Unmount(target, 0); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

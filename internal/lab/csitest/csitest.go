//go:build e2e

// Package csitest gives the lab a CSI driver, so that the real attach-detach controller and the real
// kubelets handle its volumes. The node plugin is a DaemonSet. The controller service runs in the
// test's process, which also does the jobs of the external provisioner and attacher.
package csitest

import (
	"cmp"
	"context"
	_ "embed" // for the manifest
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/kubenoderemove/kube-noderemove/internal/lab"
)

// The names in driver.yaml.
const (
	Name         = "disks.lab.example"
	StorageClass = "lab-disks"
	// Namespace is for the test's claims and pods too. It goes when the test ends.
	Namespace = "lab-csi"

	programPath = "/opt/lab-csi"
)

// HeldMessage is the error of a detach that [Driver.HoldDetaches] holds up.
const HeldMessage = "the storage system is busy"

//go:embed driver.yaml
var manifest string

var workers = []string{"w1", "w2"}

// Driver is the installed driver. It attaches a volume to one node at a time, and does not detach
// one that is still mounted.
type Driver struct {
	client     kubernetes.Interface
	controller *controller
}

// Install runs the driver on the workers until the test ends.
func Install(t *testing.T, l *lab.Lab) *Driver {
	t.Helper()
	d := &Driver{l.Client("cp1"), &controller{dir: t.TempDir(), attached: map[string]attachment{}, history: map[string][]string{}}}
	program := buildNodePlugin(t)
	for _, host := range workers {
		if _, err := l.Try(program, "ssh", host, "sudo sh -c 'cat >"+programPath+" && chmod +x "+programPath+"'"); err != nil {
			t.Fatal(err)
		}
	}

	// The attacher outlasts the test's context, because the clean-up needs it.
	ctx, stop := context.WithCancel(context.WithoutCancel(t.Context()))
	var sidecars sync.WaitGroup
	sidecars.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if err := errors.Join(d.provision(ctx), d.attach(ctx)); err != nil && ctx.Err() == nil {
				t.Log("the driver will try again: ", err)
			}
		}, 250*time.Millisecond)
	})
	t.Cleanup(func() {
		stop()
		sidecars.Wait()
		if err := d.controller.detachAll(); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() { d.uninstall(ctx, l) })

	l.Apply(manifest)
	l.Eventually("the kubelets have registered the driver", func() error {
		for _, host := range workers {
			node, err := d.client.StorageV1().CSINodes().Get(ctx, host, metav1.GetOptions{})
			if err != nil || len(node.Spec.Drivers) == 0 {
				return cmp.Or(err, fmt.Errorf("%s has no driver", host))
			}
		}
		return nil
	})
	return d
}

// buildNodePlugin makes a static program, since the lab's image has no C library.
func buildNodePlugin(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "node")
	build := exec.Command("go", "build", "-tags", "e2e", "-ldflags", "-s -w", "-o", path, "./internal/lab/csitest/node")
	build.Dir, build.Env = lab.Root(), append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building the node plugin: %v\n%s", err, out)
	}
	program, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(program)
}

// uninstall takes the volumes' users away first, while the node plugin can still unmount for them.
func (d *Driver) uninstall(ctx context.Context, l *lab.Lab) {
	d.HoldDetaches(false)
	l.Do("kubectl", "-n", Namespace, "delete", "statefulsets,daemonsets", "--selector=app", "--wait=false")
	l.Eventually("the volumes are detached", func() error {
		all, err := d.attachments(ctx)
		for _, a := range all {
			// On a Node that has gone, Kubernetes would wait six minutes for an unmount.
			if _, err := d.client.CoreV1().Nodes().Get(ctx, a.Spec.NodeName, metav1.GetOptions{}); apierrors.IsNotFound(err) {
				l.Do("kubectl", "-n", Namespace, "delete", "pods", "--force", "--field-selector=spec.nodeName="+a.Spec.NodeName)
				l.Do("kubectl", "delete", "volumeattachment", a.Name, "--wait=false", "--ignore-not-found")
			}
			err = fmt.Errorf("%s is left on %s", a.Name, a.Spec.NodeName)
		}
		return err
	})
	l.Do("kubectl", "-n", Namespace, "delete", "daemonset", "node-plugin")
	l.Do("kubectl", "-n", Namespace, "delete", "pods", "--all", "--force")
	l.Do("kubectl", "delete", "namespace/"+Namespace, "csidriver/"+Name, "storageclass/"+StorageClass)
	l.Do("kubectl", "delete", "persistentvolumes", "--selector=driver="+Name)
	for _, host := range workers {
		if _, err := d.client.CoreV1().Nodes().Get(ctx, host, metav1.GetOptions{}); err == nil {
			// A host that is off is restored before the next test.
			_, _ = l.TrySh(host, "rm -f "+programPath+" /var/lib/kubelet/plugins{,_registry}/"+Name+".sock")
		}
	}
}

// HoldDetaches makes every detach fail with [HeldMessage], or lets them succeed again.
func (d *Driver) HoldDetaches(hold bool) {
	d.controller.mu.Lock()
	defer d.controller.mu.Unlock()
	d.controller.held = hold
}

// History lists what was done with a PersistentVolume, such as "attached to w1", and what was refused.
func (d *Driver) History(volume string) []string {
	d.controller.mu.Lock()
	defer d.controller.mu.Unlock()
	return slices.Clone(d.controller.history[volume])
}

// ReadFile reads a file from the disk of a PersistentVolume, without mounting it.
func (d *Driver) ReadFile(volume, path string) (string, error) {
	return run("debugfs", "-R", "cat "+path, d.controller.image(volume))
}

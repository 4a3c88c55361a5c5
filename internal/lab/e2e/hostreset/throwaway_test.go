//go:build e2e

package hostreset

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
)

// throwaway is a host with its own root and its own mount, PID, network and cgroup namespaces. It has
// the files of a lab host, but no systemd and no cluster, so it starts in a moment and needs no restore.
type throwaway struct{ pid int }

// bootThrowaway is the host's first process. It ends, with all the others, when its input is closed.
const bootThrowaway = `set -e
mount --make-rprivate /
mount -t tmpfs tmpfs "$2"; cd "$2"; mkdir upper work root
mount -t overlay overlay -o "lowerdir=$1,upperdir=upper,workdir=work" root; cd root
mount -t proc proc proc; mount -t sysfs -o ro sysfs sys; mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs tmpfs run; mount -t tmpfs tmpfs dev
mknod -m 666 dev/null c 1 3; mknod -m 666 dev/urandom c 1 9; mknod dev/fuse c 10 229; ln -s /proc/self/fd dev/fd
mkdir old; pivot_root . old; cd /; hash -r
umount -l /old; rmdir /old
touch /throwaway
echo ready
while read -r _; do :; done`

// onThrowaway runs a test, in parallel with others, on a throwaway host that has a worker's files.
func onThrowaway(t *testing.T, name string, test func(w *worker)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		w := &worker{T: t, name: "throwaway", root: newThrowaway(t)}
		w.sh(plantNode)
		test(w)
	})
}

const plantNode = `
put /var/lib/kubelet/{pki/kubelet.key,pods/0a1b/file,plugins/driver/file,cpu_manager_state} /var/log/pods/default_web_0a1b/0.log
put /etc/kubernetes/{kubelet.conf,manifests/kube-proxy.yaml} /var/lib/containerd/io.containerd.content.v1.content/blob
mkdir -p /etc/kubernetes/ssl /etc/containerd /etc/cni/net.d; ln -s ssl /etc/kubernetes/pki
new_ca() { mkdir -p "${1%/*}"; openssl req -x509 -newkey ed25519 -nodes -subj "/CN=${1##*/}" -keyout /dev/null -out "$1" 2>/dev/null; }
new_ca /etc/kubernetes/ssl/ca.crt; new_ca /etc/ssl/etcd/ssl/ca.pem
echo 'clusterDNS: [10.96.0.10]' >/var/lib/kubelet/config.yaml
`

func newThrowaway(t testing.TB) throwaway {
	t.Helper()
	rootfs := filepath.Join(cmp.Or(os.Getenv("LAB_DIR"), "/var/tmp/noderemove-lab"), "cache", "rootfs")
	var stderr bytes.Buffer
	first := exec.Command("unshare", "--cgroup", "bash", "-c", bootThrowaway, "boot", rootfs, t.TempDir())
	first.Stderr = &stderr
	first.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		UseCgroupFD: true, CgroupFD: newCgroup(t),
	}
	stdin, errIn := first.StdinPipe()
	stdout, errOut := first.StdoutPipe()
	if err := errors.Join(errIn, errOut, first.Start()); err != nil {
		t.Fatalf("a throwaway host needs root: %v", err)
	}
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		t.Fatalf("a throwaway host needs the files that `lab install` makes: %v: %s", first.Wait(), &stderr)
	}
	t.Cleanup(func() {
		if err := errors.Join(stdin.Close(), first.Wait()); err != nil {
			t.Error(err)
		}
	})
	return throwaway{first.Process.Pid}
}

// newCgroup makes a cgroup below which a test may make those of pods, and returns its descriptor.
func newCgroup(t testing.TB) int {
	t.Helper()
	mounts, err := os.ReadFile("/proc/self/mounts")
	unified := regexp.MustCompile(`(?m)^\S+ (\S+) cgroup2 `).FindSubmatch(mounts)
	if unified == nil {
		t.Fatalf("cgroup2 is not mounted: %v", err)
	}
	name, err := os.MkdirTemp(string(unified[1]), "noderemove-throwaway-") //nolint:usetesting // A cgroup must be made in the cgroup file system.
	if err != nil {
		t.Fatalf("a throwaway host needs root: %v", err)
	}
	dir, err := os.Open(name)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if out, err := exec.Command("find", name, "-type", "d", "-delete").CombinedOutput(); errors.Join(err, dir.Close()) != nil {
			t.Errorf("%v: %s", err, out)
		}
	})
	return int(dir.Fd())
}

// Run enters the host. It runs nothing unless it then sees the host's own root.
func (h throwaway) Run(ctx context.Context, cmd executor.Command) (executor.Result, error) {
	return h.run(ctx, "sh", cmd)
}

func (h throwaway) run(ctx context.Context, shell string, cmd executor.Command) (executor.Result, error) {
	script, feed, err := os.Pipe()
	if err != nil {
		return executor.Result{}, err
	}
	defer script.Close()
	go func() {
		defer feed.Close()
		_, _ = feed.WriteString(cmd.Script) // the shell's status tells if it did not read
	}()
	var stdout, stderr bytes.Buffer
	process := exec.CommandContext(ctx, "nsenter", "--target", fmt.Sprint(h.pid), "--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup", "--root", "--wd",
		shell, "-c", `test -e /throwaway || exit 99; script=$(cat <&3); exec 3<&-; eval "$script"`)
	process.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root"}
	process.Stdin, process.Stdout, process.Stderr = bytes.NewReader(cmd.Stdin), &stdout, &stderr
	process.ExtraFiles, process.WaitDelay = []*os.File{script}, time.Second
	err = process.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = &executor.ExitError{Name: cmd.Name, Status: exit.ExitCode(), Stderr: strings.TrimSpace(stderr.String())}
	}
	return executor.Result{Stdout: stdout.Bytes(), Stderr: stderr.Bytes()}, err
}

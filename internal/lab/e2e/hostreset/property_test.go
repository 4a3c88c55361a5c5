//go:build e2e

package hostreset

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path"
	"strings"
	"testing"

	"al.essio.dev/pkg/shellescape"

	"github.com/kubenoderemove/kube-noderemove/reset"
)

var randomHosts = flag.Int("random-hosts", 12, "how many random hosts to reset")

// randomHost is a script that puts other people's things on a host, with a script that checks them.
type randomHost struct {
	*rand.Rand
	build, check strings.Builder
	volumes      []string
	names        int
	// shared are directories in which a reset must tell the cluster's entries from others.
	shared []string
}

// ownedDirs go whole, so only a volume or a mount survives in them.
var ownedDirs = strings.Fields(`/var/lib/kubelet/plugins /var/lib/kubelet/plugins/driver /var/lib/calico /run/flannel /etc/cni/net.d
	/var/lib/containerd/io.containerd.content.v1.content /usr/libexec/kubernetes /var/log/pods/default_web_0a1b /etc/kubernetes/addons`)

func (h *randomHost) pick(from ...string) string { return from[h.IntN(len(from))] }

func (h *randomHost) newPath(dirs ...string) string {
	h.names++
	return path.Join(h.pick(dirs...), fmt.Sprint(h.pick("mine", ".mine", "a b", "it's $(x)", "*", "line\nbreak", "-rf", `\040`, "[a]"), h.names))
}

// add appends a line to a script, with each path quoted.
func add(script *strings.Builder, format string, paths ...string) {
	quoted := make([]any, len(paths))
	for i, p := range paths {
		quoted[i] = shellescape.Quote(p)
	}
	fmt.Fprintf(script, format+"\n", quoted...)
}

// fill puts a file into a directory, and demands that it can be read there afterwards.
func (h *randomHost) fill(dir string) string {
	add(&h.build, "put %s/data", dir)
	h.reach(dir)
	return dir
}

func (h *randomHost) reach(dir string) { add(&h.check, "grep -qx canary %s/data", dir) }

func (h *randomHost) link(from, to string) string {
	add(&h.build, "mkdir -p %s; ln -s %s %s", path.Dir(from), to, from)
	return from
}

func (h *randomHost) bind(at, source string) string {
	add(&h.build, "mkdir -p %[1]s; mount --bind %[2]s %[1]s", at, source)
	return at
}

// moveKubelet gives the kubelet's directory one of the forms that hosts have.
func (h *randomHost) moveKubelet() {
	const move = "mkdir /data; mv /var/lib/kubelet /data/k; "
	switch h.IntN(4) {
	case 0:
		add(&h.build, move+"ln -s ../../data/k /var/lib/kubelet")
	case 1:
		add(&h.build, move+"mkdir /var/lib/kubelet; mount --bind /data/k /var/lib/kubelet")
	case 2:
		add(&h.build, "put /data/pods/0a1b/file; echo KUBELET_EXTRA_ARGS=--root-dir=/data >/etc/default/kubelet")
		add(&h.check, "gone /data/pods/0a1b")
	default:
		return
	}
	h.shared = append(h.shared, "/data")
}

func (h *randomHost) addForeign() {
	outside := func() string { return h.newPath("/srv", "/var/lib", "/etc", "/opt") }
	switch at := h.newPath(h.shared...); h.IntN(6) {
	case 0:
		add(&h.build, "put %s", at)
		add(&h.check, "grep -qx canary %s", at)
	case 1:
		h.fill(at)
	case 2:
		h.reach(h.link(at, h.fill(outside())))
	case 3:
		h.reach(h.bind(at, h.fill(outside())))
	case 4: // the link goes, and not what it leads to
		h.link(h.newPath(ownedDirs...), h.fill(outside()))
	default: // a pod's volume is unmounted, and not entered
		h.bind(h.newPath(ownedDirs...), h.fill(outside()))
	}
}

func (h *randomHost) addVolume() {
	at := h.newPath(h.pick(ownedDirs...), h.pick(ownedDirs...), h.pick(h.shared...))
	if h.IntN(4) == 0 {
		add(&h.build, "mkdir -p %[1]s; mount -t tmpfs tmpfs %[1]s", at)
	}
	for range h.IntN(3) {
		at = h.newPath(at)
	}
	add(&h.build, "put %s/data", at)
	for range h.IntN(3) {
		switch h.IntN(4) {
		case 0:
			at = h.link(h.newPath("/srv"), at)
		case 1:
			at = h.link(h.newPath(ownedDirs...), at)
		case 2:
			at = path.Join(h.link(h.newPath("/srv"), path.Dir(at)), path.Base(at))
		default:
			at = h.bind(h.newPath("/mnt"), at)
		}
	}
	h.reach(at)
	h.volumes = append(h.volumes, h.pick(at, at+"/", at[1:]))
}

func TestNothingForeignIsLostOnARandomHost(t *testing.T) {
	for seed := range uint64(*randomHosts) {
		onThrowaway(t, fmt.Sprint("seed ", seed), func(w *worker) {
			h := &randomHost{Rand: rand.New(rand.NewPCG(seed, 0)), shared: strings.Fields(`
				/var/lib/kubelet /var/lib/containerd /var/lib/etcd /var/lib/cni /var/log/pods /var/log/containers /run/containerd /root/.kube
				/etc/kubernetes /etc/kubernetes/ssl /etc/kubernetes/manifests /etc/ssl/etcd /etc/ssl/etcd/ssl /opt/cni /usr/local/bin`)}
			h.moveKubelet()
			// With few things on a host, some directories go whole and kubeadm runs.
			for range h.IntN(12) {
				h.addForeign()
			}
			for range 1 + h.IntN(5) {
				h.addVolume()
			}
			req := w.wipingEtcd(reset.Options{Profile: reset.Profile(h.pick("kubeadm", "kubespray", "kubespray"))})
			req.Volumes = volumesAt(append(h.volumes, h.pick("/", "/var/lib", "/etc", "/absent"))...)
			defer func() {
				if w.Failed() {
					w.Logf("the host:\n%s\nits volumes: %q", &h.build, req.Volumes)
				}
			}()
			w.sh(kubesprayEtcd + h.build.String())
			if seed%3 == 2 {
				w.sh(useBusyBox)
			}
			w.reset(req)
			w.sh(h.check.String() + noCredentials + `gone /var/lib/etcd/member /var/lib/kubelet/plugins/driver/file /etc/ssl/etcd/ssl/*.pem`)
		})
	}
}

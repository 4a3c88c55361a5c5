package simcluster

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/test/bufconn"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/sshtest"
	"github.com/kubenoderemove/kube-noderemove/internal/shell/pin"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

const (
	// nodeGrace is how long a Node stays Ready after its kubelet has stopped.
	nodeGrace = 40 * time.Second
	// After its manifest has changed, a static pod runs on for a while, and then is down for a while.
	runsOnFor, backAfter = 2 * time.Second, 6 * time.Second
)

// Machine is what a test may change about a host.
type Machine struct {
	MachineID, BootID string
	// UID is that of the user who runs the commands.
	UID int
	// Files has the contents by path. A directory has none.
	Files map[string]string
	// Kubelet says whether the kubelet runs, and is enabled.
	Kubelet bool
	// BrokenByEdits keeps a static pod down for as long as its manifest is not the original.
	BrokenByEdits bool
	// KubeletLag keeps the Node NotReady, and the mirror pod stale, for so long after a static pod is back.
	KubeletLag time.Duration
	// Listener has the name, and then the settings, of the program on the port that the kubelet connects to.
	Listener string
	// AnsweredBy names the host that answers logins at this one's address.
	AnsweredBy string
}

// Host is a simulated machine.
type Host struct {
	noderemove.Host
	cluster       *Cluster
	ssh           *sshtest.Server
	plain, secure *bufconn.Listener
	hangUp        func()

	state       Machine
	disk        Disk
	off, silent bool
	// announced means that it is an endpoint of the Service kubernetes.
	announced  bool
	staticPods map[string]*staticPod // by the path of the manifest
	logins     int
	open       int
}

type staticPod struct {
	original, before string
	changed          time.Time
}

func newHost(c *Cluster, spec noderemove.Host) *Host {
	return &Host{Host: spec, cluster: c, hangUp: func() {}, staticPods: map[string]*staticPod{}, state: Machine{
		MachineID: fmt.Sprintf("%.16x", sha256.Sum256([]byte(spec.Name))), BootID: "boot-of-" + spec.Name, Files: map[string]string{},
	}}
}

func (h *Host) has(role noderemove.Role) bool { return slices.Contains(h.Roles, role) }
func (h *Host) isNode() bool                  { return len(h.Roles) > 1 || !h.has(noderemove.RoleEtcd) }
func (h *Host) nodeName() string              { return strings.ToLower(cmp.Or(h.NodeName, h.Name)) }

// Change edits the machine.
func (h *Host) Change(edit func(*Machine)) { h.cluster.locked(func() { edit(&h.state) }) }

// Machine returns a copy of the machine as it is now.
func (h *Host) Machine() (m Machine) {
	h.Change(func(now *Machine) { m = *now; m.Files = maps.Clone(now.Files) })
	return m
}

// Logins counts the executors that were made for the host, and those of them that are still open.
func (h *Host) Logins() (all, open int) {
	h.cluster.locked(func() { all, open = h.logins, h.open })
	return all, open
}

// OpenLogins counts the open executors of all hosts.
func (c *Cluster) OpenLogins() (open int) {
	c.locked(func() {
		for _, h := range c.hosts {
			open += h.open
		}
	})
	return open
}

// PowerOff makes a host that has been dead for a while: it refuses connections, and its Node is unreachable.
func (h *Host) PowerOff() {
	h.cluster.locked(func() {
		h.off = true
		h.cluster.markUnreachable(h)
		h.cluster.announceAPIServers()
		h.stopEtcd()
	})
	h.hangUp()
}

// Freeze cuts a host off just now: nothing answers, and its Node is still Ready.
func (h *Host) Freeze() {
	h.cluster.locked(func() {
		h.off, h.silent = true, true
		h.stopEtcd()
	})
}

func (h *Host) stopEtcd() {
	for _, e := range h.cluster.Etcd {
		e.stop(h.Name)
	}
}

// running returns the manifest that a static pod runs with, or nothing if it is down.
func (h *Host) running(manifest string) string {
	pod, now := h.staticPods[manifest], h.state.Files[manifest]
	switch {
	case pod == nil || h.off:
		return ""
	case time.Since(pod.changed) < runsOnFor:
		return pod.before
	case time.Since(pod.changed) < backAfter || h.state.BrokenByEdits && now != pod.original:
		return ""
	}
	return now
}

// restarting is true from the edit of a manifest until the pod runs with it.
func (h *Host) restarting(manifest string) bool {
	pod := h.staticPods[manifest]
	return pod != nil && time.Since(pod.changed) < backAfter
}

// Run answers the commands that the plan and [Resetter] send. It executes nothing.
func (h *Host) Run(ctx context.Context, cmd executor.Command) (result executor.Result, err error) {
	if err := ctx.Err(); err != nil {
		return result, err
	}
	check, pinned := "", strings.Contains(cmd.Script, pin.Refusal)
	if pinned {
		check, cmd.Script, _ = strings.Cut(cmd.Script, "; exit 1; }\n")
	}
	answer, write := h.answerTo(cmd)
	if strings.Contains(cmd.Script, moveMarker) {
		if answer, write, err = h.answerToMove(cmd); err != nil {
			return result, err
		}
	}
	err = h.cluster.pass(Call{Part: PartHost, To: h.Name, What: cmd.Name, Write: write}, func() error {
		if h.off {
			return h.unreachable()
		}
		if pinned && !strings.HasPrefix(pin.Check(h.state.MachineID, h.state.BootID), check) {
			return &executor.ExitError{Name: cmd.Name, Status: 1, Stderr: pin.Refusal}
		}
		out, err := answer()
		result.Stdout = []byte(out)
		return err
	})
	if err != nil {
		return executor.Result{}, err
	}
	if cmd.Output != nil {
		_, err = cmd.Output.Write(result.Stdout)
		result.Stdout = nil
	}
	return result, err
}

func (h *Host) unreachable() error {
	return fmt.Errorf("ssh %s: %w", h.Address, executor.ErrUnreachable)
}

func (h *Host) answerTo(cmd executor.Command) (answer func() (string, error), write bool) {
	if cmd.Script == kubeadm.ProbeScript {
		return func() (string, error) { return h.facts(string(cmd.Stdin)), nil }, false
	}
	if cmd.Name == kubeadm.ListenerCommand {
		return func() (string, error) { return h.state.Listener, nil }, false
	}
	if strings.Contains(cmd.Script, callsMarker) {
		return func() (string, error) { return h.playScript(cmd), nil }, cmd.Name != inspection
	}
	if program, ok := strings.CutPrefix(cmd.Name, "look for "); ok {
		return func() (string, error) { return h.processArgs(program), nil }, false
	}
	if path, ok := strings.CutPrefix(cmd.Name, "replace "); ok {
		return func() (string, error) { return "", h.replace(path, cmd) }, true
	}
	if cmd.Name == kubeadm.StopCommand || cmd.Name == kubeadm.StartCommand {
		return func() (string, error) { h.setAPIServerAside(cmd.Name == kubeadm.StopCommand); return "", nil }, true
	}
	if cmd.Script == simulatedScript {
		return func() (string, error) { return h.resetStage(cmd.Name, string(cmd.Stdin) == wipeEtcd), nil }, cmd.Name != inspection
	}
	return func() (string, error) {
		return "", &executor.ExitError{Name: cmd.Name, Status: 127, Stderr: "a simulated host does not know this command"}
	}, true
}

func (h *Host) kubeletState() string {
	if h.state.Kubelet {
		return "active"
	}
	return "inactive"
}

func (h *Host) facts(paths string) string {
	family := "inet"
	if strings.Contains(h.Address, ":") {
		family = "inet6"
	}
	pairs := []string{
		"uid", fmt.Sprintln(h.state.UID), "machine-id", h.state.MachineID + "\n", "boot-id", h.state.BootID + "\n",
		"addresses", fmt.Sprintf("2: eth0    %s %s/24 scope global eth0\n", family, h.Address), "kubelet", h.kubeletState() + "\n",
	}
	for path := range strings.SplitSeq(paths, "\n") {
		if content, found := h.state.Files[path]; found {
			pairs = append(pairs, path, content)
		}
	}
	return strings.Join(append(pairs, "end", "", ""), "\x00")
}

func (h *Host) processArgs(program string) (args string) {
	for line := range strings.Lines(h.running(manifestDir + program + ".yaml")) {
		if arg, ok := strings.CutPrefix(line, argumentPrefix); ok {
			args += strings.TrimSpace(arg) + "\x00"
		}
	}
	return args
}

func (h *Host) replace(path string, cmd executor.Command) error {
	old, content := h.state.Files[path], string(cmd.Stdin)
	if old == content {
		return nil
	}
	if !strings.Contains(cmd.Script, fmt.Sprintf("old=%x", sha256.Sum256([]byte(old)))) {
		return &executor.ExitError{Name: cmd.Name, Status: 1, Stderr: path + " has been changed by someone else"}
	}
	if pod := h.staticPods[path]; pod != nil {
		h.cluster.watchRestart(h, path)
		pod.before, pod.changed = h.running(path), time.Now()
		if h.state.KubeletLag > 0 {
			h.cluster.later(backAfter, func() { h.cluster.markUnreachable(h) })
		}
		h.cluster.later(backAfter+h.state.KubeletLag, h.report)
	} else if path == KubeletConf {
		h.cluster.later(runsOnFor, h.report)
	}
	h.state.Files[path] = content
	return nil
}

// report plays a kubelet that posts the status of its Node and its static pods.
func (h *Host) report() {
	if node := h.Node(); node != nil && h.state.Kubelet && !h.off {
		simapi.Readiness(node).Status, simapi.Readiness(node).LastHeartbeatTime = corev1.ConditionTrue, metav1.Now()
		h.cluster.API.Add(node)
		h.mirrorStaticPods()
	}
}

// setAPIServerAside moves the manifest. The server follows a moment later.
func (h *Host) setAPIServerAside(aside bool) {
	from, to := APIServerManifest, StoppedAPIServerManifest
	if !aside {
		from, to = to, from
	}
	pod, content := h.staticPods[APIServerManifest], h.state.Files[from]
	if pod == nil || content == "" {
		return
	}
	if aside {
		h.cluster.watchAPIServerStop(h)
	}
	pod.before, pod.changed = h.running(APIServerManifest), time.Now()
	delete(h.state.Files, from)
	h.state.Files[to] = content
	h.cluster.later(runsOnFor, h.cluster.announceAPIServers)
}

func (c *Cluster) markUnreachable(h *Host) {
	if node := c.node(h); node != nil {
		simapi.Readiness(node).Status = corev1.ConditionUnknown
		c.API.Add(node)
	}
}

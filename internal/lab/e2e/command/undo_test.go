//go:build e2e

package command

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/lab"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// withoutSSH has a kubeconfig, and neither an SSH key nor an agent.
func withoutSSH(t *testing.T, l *lab.Lab, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), l.Command(), args...)
	cmd.Env = []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + os.Getenv("KUBECONFIG")}
	return cmd
}

// nodeState is all of a Node that a removal may change.
func nodeState(l *lab.Lab, name string) string {
	return l.Do("kubectl", "get", "node", name, "-o",
		"jsonpath={.metadata.uid} {.metadata.labels} {.metadata.annotations} {.spec} {.status.conditions[*].type} {.status.conditions[*].status}")
}

func wantNodeAsBefore(l *lab.Lab, name, before string) {
	l.Eventually(name+" is as it was", func() error {
		if now := nodeState(l, name); now != before {
			return fmt.Errorf("it was\n%s\nand is\n%s", before, now)
		}
		return nil
	})
}

func TestABlockedRemovalIsSeenKilledAndUndone(t *testing.T) {
	l := lab.Use(t)
	before := nodeState(l, "w1")
	defer l.BlockDrain("w1")()

	l.WantExit(withoutSSH(t, l, "w1", "-y", "--reset-nodes=false"), 3, "[loss-not-accepted]", "add: --accept bare-pod:default/blocked")

	const onlyThatPod = "drain_skip_selector=app!=blocked"
	kill := l.KillAt(withoutSSH(t, l, "w1", "-y", "--accept", "bare-pod:default/blocked", "--reason", "a new rack", "-e", "reset_nodes=false load_balancer_delay=1m "+onlyThatPod), "default/blocked [budget")
	l.Eventually("an Event says what it waits for", func() error {
		if !strings.Contains(l.Do("kubectl", "describe", "node", "w1"), "RemovalWaiting") {
			return errors.New("there is none")
		}
		return nil
	})
	l.WantWords(l.Do("kubectl", "describe", "node", "w1"), "DrainInProgress True", "RemovalStarted", "started by kubernetes-admin (", "reason: a new rack", "default/blocked")
	l.WantWords(l.Do("kubectl", "get", "node", "w1", "--show-managed-fields", "-o", "jsonpath={.metadata.managedFields[*].manager}"), "kube-noderemove")
	l.WantExit(withoutSSH(t, l, "w1", "--check", "-e", "reset_nodes=false"), 0, "in progress", "a new rack")
	kill()

	l.WantExit(withoutSSH(t, l, "w1", "--undo", "-y"), 0, "Put w1 back in service")
	wantNodeAsBefore(l, "w1", before)

	l.WantExit(withoutSSH(t, l, "w1", "--drain-only", "-y", "-e", "drain_skip_selector=app!=none"), 0, "Drained w1")
	l.WantWords(l.Do("kubectl", "describe", "node", "w1"), "Drained True", "Unschedulable: true")
	l.WantExit(withoutSSH(t, l, "node/w1", "--undo", "-y"), 0)
	wantNodeAsBefore(l, "w1", before)
}

func TestAControlPlaneWhoseAPIServerWasStoppedIsUndone(t *testing.T) {
	l := lab.Use(t)
	const manifests = "cd /etc/kubernetes/manifests && ls -A && sha256sum *"
	node, files := nodeState(l, "cp3"), l.Sh("cp3", manifests)
	command := func(args ...string) *exec.Cmd {
		return exec.CommandContext(t.Context(), l.Command(), append([]string{"-i", lab.Inventory(), "cp3", "-y"}, args...)...)
	}
	l.KillAt(command("--tags", "pre-remove,api-server"), "api-server: waiting until it has left")()
	l.WantWords(l.Sh("cp3", manifests), ".kube-apiserver.yaml.stopped")

	l.WantExit(command("--undo"), 0, "lock: done", "it is ready again")
	wantNodeAsBefore(l, "cp3", node)
	if now := l.Sh("cp3", manifests); now != files {
		t.Errorf("the manifests were\n%s\nand are\n%s", files, now)
	}
	if err := l.Client("cp3").Discovery().RESTClient().Get().AbsPath("/readyz").Do(t.Context()).Error(); err != nil {
		t.Error(err)
	}
}

func TestAPoolIsRemovedByLabelOnlyAsApproved(t *testing.T) {
	l := lab.Use(t, "w1", "w2")
	command := func(args ...string) *exec.Cmd {
		// With both workers gone, the budget's pods have nowhere to go.
		return exec.CommandContext(t.Context(), l.Command(), append([]string{"-i", lab.Inventory(), "--selector", "pool=old", "-e", "drain_skip_selector=app=web"}, args...)...)
	}
	digest := func() string {
		var plan noderemove.Plan
		if out, err := command("--check", "-o", "json").Output(); err != nil || json.Unmarshal(out, &plan) != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return plan.Digest
	}
	l.Do("kubectl", "label", "node", "w1", "pool=old")
	approved := digest()
	l.Do("kubectl", "label", "node", "w2", "pool=old")
	l.WantExit(command("-y", "--expect-plan", approved), 3, "the plan is out of date")
	l.WantNodes("cp1", "cp2", "cp3", "w1", "w2")

	l.WantExit(command("-y", "--expect-plan", digest()), 0, "pool=old matches 2 of 5 Nodes")
	wantRemoved(t, l, "w1", "w2")
	l.WantExit(command("-y", "--ignore-missing"), 0, "Nothing to do")
}

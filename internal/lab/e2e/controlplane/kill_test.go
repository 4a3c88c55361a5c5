//go:build e2e

package controlplane_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/lab"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

const dieInVariable = "NODEREMOVE_TEST_DIE_IN"

func TestMain(m *testing.M) {
	if step := os.Getenv(dieInVariable); step != "" {
		fmt.Println("it lived:", lab.Attempt(context.Background(), doomed(noderemove.Step(step))))
		return
	}
	if os.Getenv(freezeVariable) != "" {
		fmt.Println("it ended:", lab.Attempt(context.Background(), frozenAfterTheDrain()))
		return
	}
	m.Run()
}

// overSSH has no kubeconfig: the API and etcd are reached through a survivor.
func overSSH(name string) *noderemove.Builder {
	return noderemove.NewPlan(name).WithHosts(controlPlanes()...).
		WithSSH(executor.SSHConfig{User: "deploy"}, executor.SudoConfig{}).SkipConfirmation(true)
}

// doomed is a removal whose process gets SIGKILL in the midst of a step, or else at its very end.
func doomed(step noderemove.Step) *noderemove.Builder {
	progress := 0
	return overSSH("cp3").WithEventHandler(func(e noderemove.Event) {
		fmt.Println(e)
		if e.Step != step || e.Kind == noderemove.EventStarted || e.Kind == noderemove.EventWarning {
			return
		}
		if progress++; step == noderemove.StepReset && e.Kind == noderemove.EventProgress {
			if progress == 2 { // the host goes on with this action after the run has died
				time.AfterFunc(150*time.Millisecond, die)
			}
			return
		}
		die()
	})
}

func die() {
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}

func TestARemovalThatIsKilledInEachStepFinishes(t *testing.T) {
	l := lab.Use(t, "cp3")
	for _, step := range []noderemove.Step{
		noderemove.StepCordon, noderemove.StepDrain, noderemove.StepVolumes, noderemove.StepAPIServer, noderemove.StepEtcd,
		noderemove.StepReferences, noderemove.StepReset, noderemove.StepDelete,
	} {
		child := exec.CommandContext(t.Context(), os.Args[0])
		child.Env = append(os.Environ(), dieInVariable+"="+string(step))
		out, err := child.CombinedOutput()
		t.Logf("killed in %s:\n%s", step, out)
		if err == nil || !strings.Contains(err.Error(), "killed") {
			t.Fatalf("the run was not killed: %v", err)
		}
		if step != noderemove.StepEtcd { // one wait for the dead run's lock shows that it runs out
			l.Do("kubectl", "delete", "lease", "-n", "kube-system", "noderemove")
		}
	}
	report := l.Remove(overSSH("cp3").WithEventHandler(func(e noderemove.Event) { t.Log(e) }))
	if last := report.Targets[0]; !last.Complete || len(finding.On(report.Findings, last.Name)) > 0 {
		t.Errorf("the last run: %+v", report.Targets[0])
	}
	wantMembers(t, l, "cp1", "cp2")
	l.WantNodes("cp1", "cp2", "w1", "w2")
	l.WantClean("cp3")
}

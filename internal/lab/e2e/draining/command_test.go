//go:build e2e

package draining

import (
	"errors"
	"os"
	"os/exec"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/lab"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/e2e/draining/scenario"
)

func TestSlowTheCommandNamesEachCauseOfWaiting(t *testing.T) {
	l := lab.Use(t)
	command := l.Command()
	tests := map[string]func(*scenario.Stage){}
	for _, obstacle := range scenario.Obstacles {
		tests[string(obstacle.Cause)] = func(s *scenario.Stage) {
			words := obstacle.Arrange(s)
			timeout := "5s"
			if obstacle.Cause == drain.CauseSilentKubelet {
				timeout = "10s" // A kubelet counts as silent only some seconds after the grace period.
			}
			out, err := exec.CommandContext(s.Context(), command, s.Node.Name, "--kubeconfig", os.Getenv("KUBECONFIG"),
				"-e", "accept_losses=bare-pod", "-e", "reset_nodes=false", "-e", "skip_confirmation=true", "-e", "drain_retries=0", "-e", "drain_grace_period=1",
				"-e", "drain_timeout="+timeout, "-e", "volume_detach_timeout="+timeout).CombinedOutput()
			s.Logf("%s", out)
			if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 {
				s.Errorf("got %v, want exit code 1", err)
			}
			s.WantWords(string(out), append(words, "["+string(obstacle.Cause)+": ")...)
			s.Made(s.Client.CoreV1().Nodes().Get(s.Context(), s.Node.Name, metav1.GetOptions{}))
		}
	}
	sideBySide(t, clusterOf(l), tests)
}

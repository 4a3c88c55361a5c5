//go:build e2e

package removal_test

import (
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/lab"
)

// peerVariable names the peer: a shell command that takes ansible-playbook's arguments.
const peerVariable = "NODEREMOVE_PEER"

// BenchmarkBesidePeer removes w1 with the command and with the peer, each from a restored host.
func BenchmarkBesidePeer(b *testing.B) {
	peer := os.Getenv(peerVariable)
	if peer == "" {
		b.Fatalf("set %s, for example to 'cd kubespray && ansible-playbook remove-node.yml'", peerVariable)
	}
	compare := func(prepare func(*lab.Lab), extra ...string) func(*testing.B) {
		args := slices.Concat([]string{"-i", lab.Inventory(), "-b", "-e", "node=w1", "-e", "skip_confirmation=true"}, extra)
		return func(b *testing.B) {
			var wall, cpu [2]time.Duration
			for b.Loop() {
				for i := range 2 {
					l := lab.Use(b, "w1")
					command := []string{l.Command(), peer}[i]
					prepare(l)
					w, c := timeCommand(b, command, args)
					wall[i], cpu[i] = wall[i]+w, cpu[i]+c
					l.WantNodes("cp1", "cp2", "cp3", "w2")
				}
			}
			for i, who := range []string{"our", "peer"} {
				b.ReportMetric(wall[i].Seconds()/float64(b.N), who+"-s")
				b.ReportMetric(cpu[i].Seconds()/float64(b.N), who+"-cpu-s")
			}
			b.ReportMetric(float64(wall[1])/float64(wall[0]), "times-faster")
			b.ReportMetric(float64(cpu[1])/float64(cpu[0]), "times-less-cpu")
			b.ReportMetric(0, "ns/op")
		}
	}
	b.Run("live worker", compare(func(*lab.Lab) {}))
	b.Run("dead worker", compare(func(l *lab.Lab) {
		l.Do("stop", "w1")
		l.Do("kubectl", "wait", "node/w1", "--for=condition=Ready=Unknown", "--timeout=150s")
	}, "-e", "reset_nodes=false", "-e", "allow_ungraceful_removal=true"))
}

func timeCommand(b *testing.B, command string, args []string) (wall, cpu time.Duration) {
	b.Helper()
	cmd := exec.CommandContext(b.Context(), "sh", append([]string{"-c", command + ` "$@"`, "sh"}, args...)...)
	start := time.Now()
	out, err := cmd.CombinedOutput()
	wall = time.Since(start)
	if err != nil {
		b.Fatalf("%s: %v\n%s", command, err, out[max(0, len(out)-4000):])
	}
	return wall, cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
}

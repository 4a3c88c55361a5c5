//go:build e2e

package moving_test

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubenoderemove/kube-noderemove/internal/lab"
)

// scene is one subtest. Each starts wherever the one before has left the database.
type scene struct {
	*testing.T
	*lab.Lab
	db         *database
	program    string
	node, next string
	// flags are added to a move that startUntil starts.
	flags []string
}

// command runs in an empty directory with nothing on its PATH but a shell's tools, as on another machine.
func (s scene) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.Context(), s.program, append([]string{"-i", lab.Inventory(), "-b", "-y"}, args...)...)
	cmd.Dir, cmd.Env = s.TempDir(), []string{"HOME=" + os.Getenv("HOME"), "PATH=/usr/bin:/bin"}
	return cmd
}

// startUntil starts a move, and returns once it has printed these words, one after the other.
func (s scene) startUntil(words ...string) (cmd *exec.Cmd, rest func() string) {
	cmd = s.command(append([]string{s.node, "--move-volumes"}, s.flags...)...)
	pipe, err := cmd.StdoutPipe()
	if cmd.Stderr = cmd.Stdout; err != nil || cmd.Start() != nil {
		s.Fatalf("cannot start the command: %v", err)
	}
	lines := bufio.NewScanner(pipe)
	for len(words) > 0 {
		if !lines.Scan() {
			s.Fatalf("it ended without printing %q: %v", words[0], cmd.Wait())
		}
		s.Log(lines.Text())
		if strings.Contains(lines.Text(), words[0]) {
			words = words[1:]
		}
	}
	return cmd, func() (text string) {
		for lines.Scan() {
			text += lines.Text() + "\n"
		}
		_ = cmd.Wait()
		s.Log(text)
		return text
	}
}

func (s scene) killAfterWords(words ...string) {
	cmd, rest := s.startUntil(words...)
	_ = cmd.Process.Kill()
	rest()
}

func (s scene) killWhenVolumeIs(name string, event watch.EventType) {
	events, err := s.db.client.CoreV1().PersistentVolumes().Watch(s.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + name})
	if err != nil {
		s.Fatal(err)
	}
	defer events.Stop()
	<-events.ResultChan() // the volume as it is now
	cmd, rest := s.startUntil("move: ")
	ended := make(chan string)
	go func() {
		text := rest()
		events.Stop()
		ended <- text
	}()
	for e := range events.ResultChan() {
		if e.Type == event {
			_ = cmd.Process.Kill()
			break
		}
	}
	<-ended
	if cmd.ProcessState.Exited() {
		s.Fatalf("it ended before it was killed: %v", cmd.ProcessState)
	}
	s.Log("killed; now:\n", s.Do("kubectl", "get", "pv,pvc"))
}

func (s scene) wantMovedTo(node string) {
	s.Helper()
	if got := s.db.wantEveryRow(s.T, s.Lab); got != node {
		s.Fatalf("the database is on %s, want %s", got, node)
	}
	if nodes := s.Do("kubectl", "get", "nodes", "-o", "name"); strings.Contains(nodes, "node/"+s.node) {
		s.Errorf("%s is still a Node", s.node)
	}
	s.wantVolumesOn(node)
	s.Sh(s.node, "test -f "+dataPath+"/pg/PG_VERSION && test -d "+walPath+"/pg")
	s.Sh(node, "! ls -a "+dataPath+" "+walPath+" | grep noderemove")
}

func (s scene) wantVolumesOn(node string) {
	s.Helper()
	got := s.Do("kubectl", "get", "pv", "pg-data", "pg-wal", "-o", `jsonpath={range .items[*]}{.status.phase} `+
		`{.spec.persistentVolumeReclaimPolicy} {.spec.nodeAffinity..values[0]} `+
		`{.metadata.annotations.local\.path\.provisioner/selected-node};{end}`)
	if want := strings.Repeat(fmt.Sprintf("Bound Delete %s %[1]s;", node), 2); got != want {
		s.Errorf("the volumes are %q, want %q", got, want)
	}
}

func (s scene) wantUndoToRestoreEverything() {
	s.Helper()
	s.WantExit(s.command(s.node, "--undo"), 0)
	if got := s.db.wantEveryRow(s.T, s.Lab); got != s.node {
		s.Fatalf("the database is on %s, want %s", got, s.node)
	}
	s.wantVolumesOn(s.node)
	s.Sh(s.next, "test ! -e "+dataPath+" && test ! -e "+walPath)
}

func (s scene) cutPowerDuringTheCopy(host string) {
	cmd, rest := s.startUntil("pg-data: copying")
	s.Do("stop", host)
	s.Do("start", host)
	if rest(); cmd.ProcessState.ExitCode() != 1 {
		s.Fatalf("got %v, want exit code 1", cmd.ProcessState)
	}
	s.Eventually(host+" is back", func() error {
		boot := s.Sh(host, "cat /proc/sys/kernel/random/boot_id")
		_, err := s.Try("", "kubectl", "wait", "node/"+host, "--for=jsonpath={.status.nodeInfo.bootID}="+boot, "--timeout=5s")
		return err
	})
	s.Do("kubectl", "wait", "node/"+host, "--for=condition=Ready", "--timeout=60s")
	s.wantUndoToRestoreEverything()
}

// fillTheDiskDuringThePause uses a gate to put a small file system in place after the plan was made.
// A file that appears after the first pass then does not fit.
func (s scene) fillTheDiskDuringThePause() {
	base := filepath.Dir(dataPath)
	s.flags = []string{"--gate", fmt.Sprintf("LAB_DIR=%s %s ssh %s sudo mount --mkdir -t tmpfs -o size=300M small %s",
		os.Getenv("LAB_DIR"), os.Getenv("LAB"), s.next, base)}
	cmd, rest := s.startUntil("pg-wal: copying")
	_ = cmd.Process.Signal(syscall.SIGSTOP)
	s.Sh(s.node, "head -c 200M /dev/zero >"+dataPath+"/late")
	_ = cmd.Process.Signal(syscall.SIGCONT)
	s.WantWords(rest(), "move: evicting", "on "+s.next+": unpack", "./late", "--undo")
	s.Sh(s.node, "rm "+dataPath+"/late")
	s.wantUndoToRestoreEverything()
	s.Sh(s.next, "umount "+base)
}

const noNewVolumes = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-new-volumes}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [persistentvolumes]}]
  validations: [{expression: "false", message: only the provisioner creates volumes}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-new-volumes}
spec: {policyName: no-new-volumes, validationActions: [Deny]}
`

func (s scene) policyRefusesNewVolumes() {
	waitUntilRefused := func(want bool) {
		const probe = `{apiVersion: v1, kind: PersistentVolume, metadata: {name: probe},
  spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /probe}}}`
		s.Eventually("the API server has the policies", func() error {
			if _, err := s.Try("---\n"+probe, "kubectl", "create", "--dry-run=server", "-f", "-"); (err != nil) != want {
				return fmt.Errorf("the answer is %w", cmp.Or(err, errors.New("yes")))
			}
			return nil
		})
	}
	uids := func() string { return s.Do("kubectl", "get", "pv,pods", "-o", "jsonpath={.items[*].metadata.uid}") }
	before := uids()
	s.Apply(noNewVolumes)
	waitUntilRefused(true)
	s.WantExit(s.command(s.node, "--move-volumes"), 1, "could not be created again", "only the provisioner creates volumes")
	if now := uids(); now != before {
		s.Errorf("the volumes and pods were %s, and are %s", before, now)
	}
	s.wantUndoToRestoreEverything()
	s.Do("kubectl", "delete", "validatingadmissionpolicybinding,validatingadmissionpolicy", "no-new-volumes")
	waitUntilRefused(false)
}

// gateHoldsAPool removes the database's node and the next one. The gate is closed once the first has gone.
func (s scene) gateHoldsAPool(third string) {
	open := filepath.Join(s.TempDir(), "open")
	gate := fmt.Sprintf(`[ "$NODEREMOVE_NODE" = %s ] || [ -e %s ] || { echo "not yet for $NODEREMOVE_NODE"; exit 1; }`, s.node, open)
	cmd := s.command(s.node, s.next, "--move-volumes", "-e", "serial=1", "--gate", gate)
	pipe, err := cmd.StdoutPipe()
	if cmd.Stderr = cmd.Stdout; err != nil || cmd.Start() != nil {
		s.Fatalf("cannot start the command: %v", err)
	}
	held := false
	for lines := bufio.NewScanner(pipe); lines.Scan(); {
		s.Log(lines.Text())
		if strings.Contains(lines.Text(), "not yet for "+s.next) && !held {
			held = true
			s.wantMovedTo(third)
			if s.Do("kubectl", "get", "node", s.next, "-o", "jsonpath={.spec.unschedulable}") != "" {
				s.Errorf("%s was cordoned while the gate was closed", s.next)
			}
			if err := os.WriteFile(open, nil, 0o600); err != nil {
				s.Fatal(err)
			}
		}
	}
	if err := cmd.Wait(); err != nil || !held {
		s.Fatalf("the gate held: %t; the command: %v", held, err)
	}
	s.WantClean(s.next)
}

func TestDatabaseKeepsEveryAcknowledgedRow(t *testing.T) {
	l := lab.Use(t)
	const isWorker = "!node-role.kubernetes.io/control-plane"
	workers := strings.Fields(l.Do("kubectl", "get", "nodes", "-l", isWorker, "-o", "jsonpath={..metadata.name}"))
	db, program := startDatabase(t, l, workers), l.Command()
	run := func(name string, removes int, test func(scene)) {
		passed := t.Run(name, func(t *testing.T) {
			s := scene{T: t, Lab: l.For(t), db: db, program: program, node: workers[0], next: workers[1]}
			db.wantEveryRow(t, s.Lab)
			test(s)
			workers = workers[removes:]
		})
		if !passed {
			t.FailNow()
		}
	}
	run("without the option it is refused", 0, func(s scene) { s.WantExit(s.command(s.node), 3, "last-copy", "--move-volumes") })
	run("the plan shows the size", 0, func(s scene) { s.WantExit(s.command(s.node, "--move-volumes", "--check"), 0, "MiB) to") })
	run("a policy refuses new volumes", 0, scene.policyRefusesNewVolumes)
	run("a gate holds a pool of two", 2, func(s scene) { s.gateHoldsAPool(workers[2]) })
	killed := func(phase string, kill func(scene)) {
		run("killed "+phase, 1, func(s scene) {
			kill(s)
			s.WantExit(s.command(s.node, "--move-volumes"), 0, dataPath)
			s.wantMovedTo(s.next)
		})
	}
	killed("in the first pass", func(s scene) { s.killAfterWords("pg-data: copying") })
	killed("in the eviction", func(s scene) { s.killAfterWords("move: evicting") })
	killed("in the last pass", func(s scene) { s.killAfterWords("move: evicting", "pg-wal: copying") })
	killed("with one volume moved and one missing", func(s scene) { s.killWhenVolumeIs("pg-wal", watch.Deleted) })
	run("the new host's disk fills in the last pass", 0, scene.fillTheDiskDuringThePause)
	run("the new host loses power", 0, func(s scene) { s.cutPowerDuringTheCopy(s.next) })
	run("the old host loses power", 0, func(s scene) { s.cutPowerDuringTheCopy(s.node) })
	run("killed while a volume is missing, and undone", 0, func(s scene) {
		s.killWhenVolumeIs("pg-data", watch.Deleted)
		s.wantUndoToRestoreEverything()
	})
	killed("before the pod is ready", func(s scene) { s.killWhenVolumeIs("pg-wal", watch.Added) })
}

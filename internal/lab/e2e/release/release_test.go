//go:build e2e

// Package release_test tries the command as people get it, and beside the earlier releases. It builds
// from the checkout's last commit.
package release_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/lab"
)

const module = "github.com/kubenoderemove/kube-noderemove"

// The commits of the earlier releases.
const version10, version11 = "0307ff9", "8ef64d5"

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return strings.TrimSpace(string(out))
}

// install runs go install with the checkout as the module's git URL. The lab has no route out, so the
// module cache serves the dependencies.
func install(t *testing.T, revision string) string {
	dir, commit := t.TempDir(), output(t, exec.Command("git", "-C", lab.Root(), "rev-parse", revision))
	cache := output(t, exec.Command("go", "env", "GOMODCACHE"))
	cmd := exec.CommandContext(t.Context(), "go", "install", module+"/cmd/noderemove@"+commit)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOBIN="+dir, "GOPRIVATE="+module, "GOPROXY=file://"+cache+"/cache/download", "GOSUMDB=off",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+lab.Root()+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
	output(t, cmd)
	return filepath.Join(dir, "noderemove")
}

// remove takes arguments that version 1.0 knows too.
func remove(t *testing.T, program, host string, variables ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), program, "-i", lab.Inventory(), "-e", strings.Join(append(variables, "skip_confirmation=true", "node="+host), " "))
	cmd.Dir = t.TempDir()
	return cmd
}

func TestTheFirstRemovalOfTheManualWithTheCommandFromAGitURL(t *testing.T) {
	l := lab.Use(t, "w1")
	path := "PATH=" + filepath.Dir(install(t, "HEAD")) + ":" + os.Getenv("PATH")
	for _, block := range l.CodeBlocks("docs/first-removal.md", "sh") {
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", block)
		cmd.Dir, cmd.Env, cmd.Stdin = t.TempDir(), append(os.Environ(), path), strings.NewReader("yes\n")
		l.WantExit(cmd, 0)
	}
	l.WantNodes("cp1", "cp2", "cp3", "w2")
	l.WantClean("w1")
}

func TestAReleaseBuildRemovesAWorker(t *testing.T) {
	l, dir := lab.Use(t, "w2"), t.TempDir()
	output(t, exec.CommandContext(t.Context(), filepath.Join(lab.Root(), ".ci/release"), dir, "linux/"+runtime.GOARCH))
	l.WantExit(remove(t, filepath.Join(dir, "noderemove-linux-"+runtime.GOARCH), "w2"), 0, "Removed w2")
	l.WantNodes("cp1", "cp2", "cp3", "w1")
	l.WantClean("w2")
}

func TestTheJobOfTheManualRemovesAWorkerFromTheReleasedImage(t *testing.T) {
	l, dir := lab.Use(t, "w1"), t.TempDir()
	output(t, exec.CommandContext(t.Context(), filepath.Join(lab.Root(), ".ci/release"), dir, "linux/"+runtime.GOARCH))
	// The lab has no registry. The target gets no image, so the Job could not start there.
	image := filepath.Join(dir, "noderemove-linux-"+runtime.GOARCH+".oci.tar")
	l.Do("run", "sh", "-c", `ssh w2 sudo ctr --namespace k8s.io images import - <"$0"`, image)
	t.Cleanup(func() {
		_, _ = l.Try("", "kubectl", "delete", "-n", "kube-system", "job/remove-w1", "secret/noderemove-ssh")
		_, _ = l.Try("", "kubectl", "delete", "-f", filepath.Join(lab.Root(), "examples/job/role.yaml"))
	})

	blocks := l.CodeBlocks("docs/runbooks.md", "sh")
	script := blocks[slices.IndexFunc(blocks, func(block string) bool { return strings.Contains(block, "examples/job") })]
	cmd := exec.CommandContext(t.Context(), "sh", "-c", strings.NewReplacer("node5", "w1", "30m", "90s").Replace(script))
	cmd.Dir = lab.Root()
	l.WantExit(cmd, 0, "condition met", "Removed w1")
	l.WantNodes("cp1", "cp2", "cp3", "w2")
	l.WantClean("w1")
}

func undo(t *testing.T, program, host string) *exec.Cmd {
	return exec.CommandContext(t.Context(), program, "-i", lab.Inventory(), host, "--undo", "--yes")
}

func TestBesideAnEarlierRelease(t *testing.T) {
	current := install(t, "HEAD")
	for _, release := range []string{version10, version11} {
		t.Run(release, func(t *testing.T) {
			l, old := lab.Use(t, "cp3", "w1"), install(t, release)

			t.Log("Each locks the other out.")
			lift := l.BlockDrain("cp3")
			for _, runs := range [][2]string{{current, old}, {old, current}} {
				kill := l.KillAt(remove(t, runs[0], "cp3", "accept_losses=bare-pod"), "default/blocked [budget")
				l.WantExit(remove(t, runs[1], "cp2", "lock_timeout=1s"), 3, "lock: waiting for the run of")
				kill()
			}
			lift()

			t.Log("The new one finishes what the old one has left half done.")
			for _, host := range []string{"w1", "cp3"} {
				l.KillAt(remove(t, old, host), "reset: unmount")()
				l.WantExit(undo(t, current, host), 3, "cannot be undone")
				l.WantExit(remove(t, current, host), 0, "Removed "+host)
				l.WantClean(host)
			}
			l.WantNodes("cp1", "cp2", "w2")
		})
	}
}

func TestWhatVersion11LeftHalfDoneIsUndone(t *testing.T) {
	l := lab.Use(t, "cp3", "w1")
	old, current := install(t, version11), install(t, "HEAD")
	const manifests = "ls -A /etc/kubernetes/manifests"

	t.Log("It was killed in the drain of a worker, and stopped after a control plane's API server.")
	lift := l.BlockDrain("w1")
	l.KillAt(remove(t, old, "w1"), "default/blocked [budget")()
	lift()
	stop := remove(t, old, "cp3")
	stop.Args = append(stop.Args, "--tags", "pre-remove,api-server")
	l.WantExit(stop, 0)
	l.WantWords(l.Sh("cp3", manifests), ".kube-apiserver.yaml.stopped")

	for _, host := range []string{"w1", "cp3"} {
		l.WantExit(undo(t, current, host), 0)
	}
	l.WantNodes("cp1", "cp2", "cp3", "w1", "w2")
	if left := l.Do("kubectl", "get", "nodes", "-o", "yaml") + l.Sh("cp3", manifests); strings.Contains(left, "kube-noderemove/") ||
		strings.Contains(left, ".stopped") {
		t.Errorf("a record remains:\n%s", left)
	}
	if _, err := l.Client("cp3").Discovery().ServerVersion(); err != nil {
		t.Errorf("the API server of cp3 does not answer: %v", err)
	}
}

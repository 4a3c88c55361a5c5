//go:build e2e

package removal_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/lab"
)

const module = "github.com/kubenoderemove/kube-noderemove"

// The module is fetched at the checkout's last commit. Its dependencies come from the module cache,
// since the lab has no route out.
func TestAProgramOutsideTheCheckoutRemovesAWorker(t *testing.T) {
	l := lab.Use(t, "w1")
	dir, env := t.TempDir(), os.Environ()
	run := func(name string, args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), name, args...)
		cmd.Dir, cmd.Env = dir, env
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s %s: %v\n%s", name, strings.Join(args, " "), err, out)
		}
		return strings.TrimSpace(string(out))
	}
	env = append(env, "GOPRIVATE="+module, "GOPROXY=off", "GOSUMDB=off", "GOFLAGS=-mod=mod -buildvcs=false "+os.Getenv("GOFLAGS"), "GOWORK=off",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+lab.Root()+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
	run("cp", filepath.Join(lab.Root(), "internal/lab/e2e/removal/testdata/outside/main.go"),
		filepath.Join(lab.Root(), "go.mod"), filepath.Join(lab.Root(), "go.sum"), ".")
	run("go", "mod", "edit", "-module", "example.com/outside", "-require", module+"@"+run("git", "-C", lab.Root(), "rev-parse", "HEAD"))
	run("go", "build", "-o", "outside", ".")

	if linked := regexp.MustCompile(`(?m)^(testing|.*etcd/server.*|.*gliderlabs.*|.*/internal/(sim|sshtest|etcdtest).*)$`).
		FindAllString(run("go", "list", "-deps", "."), -1); len(linked) > 0 {
		t.Errorf("the program links %v", linked)
	}
	if out := run("./outside", "w1"); !strings.HasSuffix(out, "complete: true") || !strings.Contains(out, "can register again") {
		t.Errorf("its output:\n%s", out)
	}
	l.WantNodes("cp1", "cp2", "cp3", "w2")
}

//go:build e2e

package removal_test

import (
	"bufio"
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubenoderemove/kube-noderemove/internal/lab"
)

func TestTheExampleControllerRemovesANodeWithTheDocumentedRoleAlthoughItIsKilled(t *testing.T) {
	l := lab.Use(t, "w1")
	dir := t.TempDir()
	program, kubeconfig := filepath.Join(dir, "controller"), filepath.Join(dir, "kubeconfig")
	build := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", program, "./examples/controller")
	build.Dir = lab.Root()
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	l.Apply(l.CodeBlock("docs/permissions.md", "yaml"))
	t.Cleanup(func() { _, _ = l.Try(l.CodeBlock("docs/permissions.md", "yaml"), "kubectl", "delete", "-f", "-") })
	config, err := clientcmd.LoadFromFile(os.Getenv("KUBECONFIG"))
	if err != nil {
		t.Fatal(err)
	}
	for _, user := range config.AuthInfos {
		user.ClientCertificateData, user.ClientKeyData = nil, nil
		user.Token = l.Do("kubectl", "create", "token", "noderemove", "-n", "kube-system")
	}
	if err := clientcmd.WriteToFile(*config, kubeconfig); err != nil {
		t.Fatal(err)
	}

	runUntil := func(words string) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		controller := exec.CommandContext(ctx, program, "-kubeconfig", kubeconfig, "-user", "deploy")
		logs, err := controller.StderrPipe()
		if err = cmp.Or(err, controller.Start()); err != nil {
			t.Fatal(err)
		}
		defer func() { cancel(); _ = controller.Wait() }()
		for lines := bufio.NewScanner(logs); lines.Scan(); {
			if t.Log(lines.Text()); strings.Contains(lines.Text(), words) {
				return
			}
		}
		t.Fatalf("the controller never said %q", words)
	}
	l.Do("kubectl", "annotate", "node", "w1", "example.com/remove=yes")
	runUntil("w1 reset: stop")
	runUntil("w1 has been removed")
	l.WantNodes("cp1", "cp2", "cp3", "w2")
	l.WantClean("w1")
}

//go:build linux

package kubeadm

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/executor/executortest"
)

func fileWith(t *testing.T, content string) File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "it's $(a) file")
	if err := os.WriteFile(path, []byte(content), 0o640); err != nil {
		t.Fatal(err)
	}
	return File{Kind: EtcdEnv, Path: path, Content: content}
}

func wantOnly(t *testing.T, file File, content string) {
	t.Helper()
	got, _ := os.ReadFile(file.Path)
	entries, _ := os.ReadDir(filepath.Dir(file.Path))
	info, err := os.Stat(file.Path)
	if err != nil || string(got) != content || len(entries) != 1 || info.Mode() != 0o640 {
		t.Errorf("content %q, want %q; entries %v; %v, %v", got, content, entries, info, err)
	}
}

func TestReplaceKeepsTheModeAndMayBeRepeated(t *testing.T) {
	file := fileWith(t, "old")
	for range 2 {
		if err := Replace(t.Context(), executor.Local{}, file, "new"); err != nil {
			t.Fatal(err)
		}
	}
	wantOnly(t, file, "new")
}

func TestSomeoneElsesEditIsKept(t *testing.T) {
	file := fileWith(t, "theirs")
	file.Content = "old"
	if err := Replace(t.Context(), executor.Local{}, file, "new"); err == nil || !strings.Contains(err.Error(), "someone else") {
		t.Errorf("got %v", err)
	}
	wantOnly(t, file, "theirs")
}

func TestContentCutShortByALostConnectionIsNotInstalled(t *testing.T) {
	file := fileWith(t, "old")
	lossy := executortest.Func(func(ctx context.Context, cmd executor.Command) (executor.Result, error) {
		cmd.Stdin = cmd.Stdin[:1]
		return executor.Local{}.Run(ctx, cmd)
	})
	if err := Replace(t.Context(), lossy, file, "new"); err == nil || !strings.Contains(err.Error(), "arrived incomplete") {
		t.Errorf("got %v", err)
	}
	wantOnly(t, file, "old")
}

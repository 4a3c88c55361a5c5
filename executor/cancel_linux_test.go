package executor_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"al.essio.dev/pkg/shellescape"

	"github.com/kubenoderemove/kube-noderemove/executor"
)

func alive(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func TestCancellationEndsTheScriptAndItsChildren(t *testing.T) {
	eachExecutor(t, func(t *testing.T, e executor.Executor) {
		dir := t.TempDir()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		failed := make(chan error)
		go func() {
			_, err := e.Run(ctx, executor.Command{Name: "wait", Script: "cd " + shellescape.Quote(dir) + `
				child='echo $$ >>pids; exec sleep 600'
				sh -c "$child" &
				sh -c "trap '' TERM; $child" &
				timeout 600 sh -c "$child"
				: >went-on`})
			failed <- err
		}()
		var pids []string
		eventually(t, "the children run", func() bool {
			list, _ := os.ReadFile(filepath.Join(dir, "pids"))
			pids = strings.Fields(string(list))
			return len(pids) == 3
		})
		cancel()
		wantError(t, <-failed, context.Canceled, "wait")
		for _, pid := range pids {
			eventually(t, "process "+pid+" has gone", func() bool { return !alive(pid) })
		}
		if _, err := os.Stat(filepath.Join(dir, "went-on")); err == nil {
			t.Error("the script went on to its next command")
		}
	})
}

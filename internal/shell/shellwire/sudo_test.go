//go:build unix

package shellwire

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
)

// On a busy host, a short script ends before its watcher has run at all. A watcher that survived
// that would take the end of the input for a cancellation, and send signals after the command.
func TestTheWatcherEndsWithAShortScript(t *testing.T) {
	me, err := user.Current()
	if err != nil {
		t.Fatal(err)
	}
	// Only a watcher that stops its script calls grep.
	dir := t.TempDir()
	called := filepath.Join(dir, "called")
	if err := os.WriteFile(filepath.Join(dir, "grep"), []byte("#!/bin/sh\n: >\"${0%/*}/called\"\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	script, stdin := New("nothing", ":", nil).Sudo(me.Username, "")
	var runs sync.WaitGroup
	for range 16 {
		runs.Go(func() {
			for range 40 {
				cmd := exec.CommandContext(t.Context(), "/bin/sh", "-c", script)
				cmd.Env = []string{"PATH=" + dir + ":" + os.Getenv("PATH")}
				cmd.Stdin, cmd.SysProcAttr = bytes.NewReader(stdin), &syscall.SysProcAttr{Setpgid: true}
				if out, err := cmd.CombinedOutput(); err != nil {
					t.Errorf("%v: %s", err, out)
				}
			}
		})
	}
	runs.Wait()
	if _, err := os.Stat(called); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a watcher tried to stop a script that had ended (%v)", err)
	}
}

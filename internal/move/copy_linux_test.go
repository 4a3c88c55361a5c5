package move

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/executor/executortest"
)

var trees = flag.Int("trees", 4, "how many random trees are copied")

const testMarker = ".noderemove-move-0123456789abcdef"

// fixture copies between two directories of its own, with the real scripts.
type fixture struct {
	tree
	*copier
	// before may change a command, or the files, just before the command runs.
	before func(*executor.Command)
}

func newFixture(t *testing.T, seed uint64) *fixture {
	t.Parallel()
	base := t.TempDir()
	f := &fixture{before: func(*executor.Command) {}, tree: tree{
		T: t, Rand: rand.New(rand.NewPCG(seed, 0)), root: filepath.Join(base, `old 'x' \ $y`), outside: filepath.Join(base, "outside"),
	}}
	f.must(os.Mkdir(f.root, 0o755))
	f.must(os.Mkdir(f.outside, 0o755))
	host := executortest.Func(func(ctx context.Context, cmd executor.Command) (executor.Result, error) {
		f.before(&cmd)
		// A real sync would wait for everything else that this machine writes.
		cmd.Script = "sync() { :; }\n" + cmd.Script
		return executor.Local{}.Run(ctx, cmd)
	})
	f.copier = &copier{
		from:  directory{host: host, node: "w1", path: f.root, marker: testMarker},
		to:    directory{host: host, node: "w2", path: filepath.Join(base, "parent", "new one"), marker: testMarker},
		equal: map[string][2]uint64{}, progress: func(string) {},
	}
	return f
}

func (f *fixture) write(path, content string) {
	f.must(os.MkdirAll(filepath.Dir(path), 0o755))
	f.must(os.WriteFile(path, []byte(content), 0o644))
}

func (f *fixture) firstPass() {
	f.must(f.to.do(f.Context(), "claim"))
	f.must(f.copyLive(f.Context()))
}

func (f *fixture) finish() {
	f.Helper()
	original := snapshot(f.T, f.root)
	f.must(f.copyLast(f.Context()))
	f.must(f.checkUnchanged(f.Context()))
	f.must(f.to.do(f.Context(), "release"))
	wantSame(f.T, "the copy", snapshot(f.T, f.to.path), original)
	wantSame(f.T, "the original", snapshot(f.T, f.root), original)
}

func (f *fixture) wantError(err error, words string) {
	f.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		f.Fatalf("got %v, want an error with %q", err, words)
	}
}

// on calls do before each command with this function of host.sh.
func (f *fixture) on(function string, do func(*executor.Command)) {
	f.before = func(cmd *executor.Command) {
		if strings.HasPrefix(cmd.Name, function+" ") {
			do(cmd)
		}
	}
}

func TestRandomTreeThatChangesBetweenThePassesIsCopiedExactly(t *testing.T) {
	for seed := range uint64(*trees) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			f := newFixture(t, seed)
			f.write(f.outside+"/a", "not ours")
			f.must(os.Mkdir(filepath.Dir(f.to.path), 0o755))
			f.setAttribute(filepath.Dir(f.to.path), "system.posix_acl_default", f.acl())
			outside := snapshot(t, f.outside)
			f.shake(80, 60)
			f.firstPass()
			if seed%2 == 1 {
				f.shake(10, 30)
				f.must(f.copyLive(t.Context()))
			}
			f.shake(15, 50)
			f.finish()
			wantSame(t, "what links point at", snapshot(t, f.outside), outside)
		})
	}
}

func TestLastPassSendsOnlyTheFilesThatChanged(t *testing.T) {
	f := newFixture(t, 0)
	var stat syscall.Statfs_t
	if f.must(syscall.Statfs(f.root, &stat)); stat.Type == 0x01021994 {
		t.Skip("on tmpfs every file is sent again")
	}
	f.write(f.root+"/d/same", "1")
	f.write(f.root+"/d/changed", "1")
	f.firstPass()
	f.write(f.root+"/d/changed", "2")
	var sent strings.Builder
	f.on("pack", func(cmd *executor.Command) { cmd.Input = io.TeeReader(cmd.Input, &sent) })
	f.finish()
	if want := ".\x00./d\x00./d/changed\x00"; sent.String() != want {
		t.Errorf("sent %q, want %q", &sent, want)
	}
}

func TestFileThatWasJustWrittenIsSentAgain(t *testing.T) {
	f := newFixture(t, 0)
	f.settle = time.Hour
	f.write(f.root+"/busy", "1")
	f.firstPass()
	if len(f.equal) > 0 {
		t.Errorf("these count as copied: %v", f.equal)
	}
	f.finish()
}

func TestFilesThatVanishOrTurnIntoLinksDuringTheFirstPassDoNoHarm(t *testing.T) {
	f := newFixture(t, 0)
	f.write(f.root+"/gone", "1")
	f.write(f.root+"/d/a", "ours")
	f.write(f.outside+"/a", "not ours")
	outside := snapshot(t, f.outside)
	f.on("pack", func(*executor.Command) {
		_, _ = os.Remove(f.root+"/gone"), os.RemoveAll(f.root+"/d")
		_ = os.Symlink(f.outside, f.root+"/d")
	})
	f.firstPass()
	f.before = func(*executor.Command) {}
	f.finish()
	wantSame(t, "what the link points at", snapshot(t, f.outside), outside)
}

func TestCopyThatWasDamagedBetweenThePassesIsMadeAgain(t *testing.T) {
	f := newFixture(t, 0)
	f.write(f.root+"/data", "right")
	f.firstPass()
	f.damage("/data")
	f.write(f.to.path+"/stray/file", "x")
	f.finish()
}

// damage changes a byte of a copied file, and neither its size nor its time.
func (f *fixture) damage(name string) {
	if info, err := os.Stat(f.to.path + name); err == nil {
		f.writeAt(f.to.path+name, []byte("w"), 0)
		f.must(os.Chtimes(f.to.path+name, time.Time{}, info.ModTime()))
	}
}

func TestChecksumThatDiffersFailsTheLastPass(t *testing.T) {
	f := newFixture(t, 0)
	f.write(f.root+"/data", "right")
	f.on("checksum", func(*executor.Command) { f.damage("/data") })
	f.firstPass()
	f.wantError(f.copyLast(t.Context()), "differs from the original in its checksum or attributes, at ./data")
}

func TestWriteAfterTheLastPassIsNoticed(t *testing.T) {
	f := newFixture(t, 0)
	f.write(f.root+"/data", "1")
	f.firstPass()
	f.must(f.copyLast(t.Context()))
	f.write(f.root+"/data", "2")
	f.wantError(f.checkUnchanged(t.Context()), "changed after its pods had stopped, at ./data")
}

func TestFileThatCannotBeWrittenStopsTheCopyWithTheCause(t *testing.T) {
	f := newFixture(t, 0)
	f.write(f.root+"/data", strings.Repeat("x", 8<<20))
	f.on("unpack", func(cmd *executor.Command) { cmd.Script = "trap '' XFSZ; ulimit -f 64\n" + cmd.Script })
	f.must(f.to.do(t.Context(), "claim"))
	err := f.copyLive(t.Context())
	f.wantError(err, "on w2: unpack")
	f.wantError(err, "./data")
}

func TestNothingChangesADirectoryWithoutThisMovesMarker(t *testing.T) {
	for name, prepare := range map[string]func(f *fixture){
		"a file in it":          func(f *fixture) { f.write(f.to.path+"/data", "theirs") },
		"another move's marker": func(f *fixture) { f.write(f.to.path+"/.noderemove-move-ffffffffffffffff", "") },
		"a file in its place":   func(f *fixture) { f.write(f.to.path, "theirs") },
		"a link in its place":   func(f *fixture) { f.must(os.Symlink(f.outside, f.to.path)) },
		"a released copy":       func(f *fixture) { f.firstPass(); f.finish() },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 0)
			f.write(f.root+"/data", "ours")
			f.must(os.Mkdir(filepath.Dir(f.to.path), 0o755))
			prepare(f)
			before := snapshot(t, filepath.Dir(f.root))
			f.wantError(f.to.do(t.Context(), "claim"), "the path is in use")
			f.wantError(f.to.run(t.Context(), time.Hour, "remove", listOf([]string{"./data"}), nil), "on w2: remove")
			original, err := f.from.list(t.Context(), "list", 0)
			f.must(err)
			f.wantError(f.send(t.Context(), original, []string{"./data"}), "on w2: unpack")
			f.must(f.to.do(t.Context(), "discard"))
			wantSame(t, "afterwards", snapshot(t, filepath.Dir(f.root)), before)
		})
	}
}

func TestPartialCopyIsRecognizedAndRemoved(t *testing.T) {
	for _, existed := range []bool{false, true} {
		t.Run(fmt.Sprint("the directory existed: ", existed), func(t *testing.T) {
			f := newFixture(t, 0)
			f.write(f.root+"/d/data", "1")
			if existed {
				f.must(os.MkdirAll(f.to.path+"/lost+found", 0o700))
			}
			f.firstPass()
			found, err := f.to.inspect(t.Context(), false)
			if err != nil || found.state != "ours" || found.used.inodes < 4 || found.free.bytes == 0 || found.isMount {
				t.Fatalf("got %+v, %v", found, err)
			}
			f.must(f.to.do(t.Context(), "claim"))
			if _, err := os.Stat(f.to.path + "/d"); err == nil {
				t.Error("a new run kept files that it has not checked")
			}
			f.must(f.to.do(t.Context(), "discard"))
			left, err := os.ReadDir(f.to.path)
			if existed && len(left) != 1 || !existed && !os.IsNotExist(err) {
				t.Errorf("left %v, %v", left, err)
			}
		})
	}
}

func TestMountsAreFound(t *testing.T) {
	f := newFixture(t, 0)
	// The script reads a table of mounts that the test has written.
	escaped := strings.NewReplacer(`\`, `\134`, " ", `\040`).Replace(f.root)
	f.write(f.outside+"/mounts", fmt.Sprintf("1 0 8:1 / %[1]s rw\n2 1 8:2 / %[1]s2/x rw\n3 1 8:3 / %[1]s/inner rw\n", escaped))
	f.before = func(cmd *executor.Command) {
		cmd.Script = strings.ReplaceAll(cmd.Script, "/proc/self/mountinfo", f.outside+"/mounts")
	}
	found, err := f.from.inspect(t.Context(), true)
	if err != nil || !found.isMount || found.nestedMount != escaped+"/inner" {
		t.Errorf("got %+v, %v", found, err)
	}
	_, err = f.from.list(t.Context(), "list", 0)
	f.wantError(err, "something is mounted below it")
}

func TestHostThatCannotTakePartIsNamedWithTheCause(t *testing.T) {
	f := newFixture(t, 0)
	f.before = func(cmd *executor.Command) { cmd.Script = "tar() { echo 'tar (busybox) 1.36'; }\n" + cmd.Script }
	_, err := f.to.inspect(t.Context(), false)
	f.wantError(err, "it does not have GNU tar")
	f.before = func(cmd *executor.Command) { cmd.Input, cmd.Output = nil, nil }
	_, err = f.to.inspect(t.Context(), false)
	f.wantError(err, "its executor does not stream")
}

func TestProgressHasBytesRateAndTimeLeft(t *testing.T) {
	if got, want := describeProgress(512<<20, 2<<30, 10*time.Second), "512.0 MiB of 2.0 GiB, 51.2 MiB/s, 30s left"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got, want := describeProgress(10, 3<<30, 10*time.Second), "10 B of 3.0 GiB"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

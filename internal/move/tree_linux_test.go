package move

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// tree builds and changes a directory at random. Owners, capabilities and closed directories need root.
type tree struct {
	*testing.T
	*rand.Rand
	root, outside string
}

var oddNames = []string{
	"a", "b", "c", "-rf", "--help", "with space", "new\nline", "tab\t", `back\slash`, `\n`, "*", "'\"$(x)`", "節點", "\xff\xfe", " lead",
	"trail ", ".hidden", "..dots", "a  b", "lost+found2", strings.Repeat("long", 60),
}

func (r tree) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// pick returns a path of this type, or "" if there is none.
func (r tree) pick(kind fs.FileMode) string {
	var paths []string
	r.must(filepath.WalkDir(r.root, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.Type() == kind && len(path) < 2000 {
			paths = append(paths, path)
		}
		return err
	}))
	if len(paths) == 0 {
		return ""
	}
	return paths[r.IntN(len(paths))]
}

// newPath clears the way, so that one type often takes the place of another.
func (r tree) newPath() string {
	path := filepath.Join(r.pick(fs.ModeDir), oddNames[r.IntN(len(oddNames))])
	r.must(os.RemoveAll(path))
	return path
}

func (r tree) bytes() []byte {
	data := make([]byte, r.IntN(1<<r.IntN(16)))
	for i := range data {
		data[i] = byte(r.Uint32())
	}
	return data
}

// acl gives one more user some rights, in the kernel's format.
func (r tree) acl() []byte {
	const none = 1<<32 - 1
	acl := binary.LittleEndian.AppendUint32(nil, 2)
	for _, e := range [][3]uint32{{1, 7, none}, {2, r.Uint32N(8), r.Uint32N(3) * 1000}, {4, 5, none}, {0x10, 7, none}, {0x20, 0, none}} {
		acl = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(acl, e[0]|e[1]<<16), e[2])
	}
	return acl
}

func (r tree) setAttribute(path, name string, value []byte) {
	if err := syscall.Setxattr(path, name, value, 0); !errors.Is(err, syscall.ENOTSUP) {
		r.must(err)
	}
}

func (r tree) writeAt(path string, data []byte, offset int64) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	r.must(err)
	_, err = f.WriteAt(data, offset)
	r.must(errors.Join(err, f.Close()))
}

func (r tree) create() {
	switch path := r.newPath(); r.IntN(9) {
	case 0, 1:
		r.must(os.Mkdir(path, 0o755))
	case 2:
		r.must(os.Symlink([]string{r.outside, "../../../outside", "a", "dangling\n"}[r.IntN(4)], path))
	case 3:
		if file := r.pick(0); file != "" {
			r.must(os.Link(file, path))
		}
	case 4:
		r.writeAt(path, []byte("between holes"), 1<<19)
		r.must(os.Truncate(path, 1<<20))
	case 5:
		r.must(syscall.Mkfifo(path, 0o640))
	default:
		r.must(os.WriteFile(path, r.bytes(), 0o644))
	}
}

func (r tree) change() {
	path, isRoot := r.pick([]fs.FileMode{0, 0, fs.ModeDir}[r.IntN(3)]), os.Getuid() == 0
	if path == "" {
		return
	}
	info, err := os.Lstat(path)
	r.must(err)
	switch choice := r.IntN(11); {
	case choice == 0 && isRoot:
		r.must(os.Chown(path, r.IntN(70000), r.IntN(70000)))
	case choice == 1 && isRoot:
		r.must(syscall.Chmod(path, r.Uint32N(0o10000)))
	case choice <= 1:
		r.must(syscall.Chmod(path, 0o700|r.Uint32N(0o100)))
	case choice == 2:
		r.setAttribute(path, "user.a=b", []byte{0, '\n', byte(r.Uint32())})
	case choice == 3:
		r.setAttribute(path, "system.posix_acl_access", r.acl())
	case choice == 4 && info.IsDir():
		r.setAttribute(path, "system.posix_acl_default", r.acl())
	case choice == 4 && isRoot:
		r.setAttribute(path, "security.capability", append([]byte{1, 0, 0, 2, 0, 4}, make([]byte, 14)...))
	case choice == 5:
		for name := range attributesOf(path) {
			_ = syscall.Removexattr(path, name)
		}
	case choice == 6:
		r.must(os.Chtimes(path, time.Time{}, time.Unix(r.Int64N(1<<31), r.Int64N(1e9))))
	case choice == 7 && path != r.root:
		r.must(os.RemoveAll(path))
	case choice == 8 && path != r.root:
		_ = os.Rename(path, r.newPath()) // It fails for a directory that would go into itself.
	case !info.IsDir() && info.Size() > 0: // Neither the size nor the time shows this write.
		r.writeAt(path, []byte{byte(r.Uint32())}, r.Int64N(info.Size()))
		r.must(os.Chtimes(path, time.Time{}, info.ModTime()))
	}
}

func (r tree) shake(creations, changes int) {
	for range creations {
		r.create()
	}
	for range changes {
		r.change()
	}
}

func attributesOf(path string) map[string]string {
	found, buffer := map[string]string{}, make([]byte, 4096)
	n, _ := syscall.Listxattr(path, buffer)
	for name := range strings.SplitSeq(string(buffer[:max(n, 0)]), "\x00") {
		if n, err := syscall.Getxattr(path, name, buffer); err == nil {
			found[name] = string(buffer[:n])
		}
	}
	return found
}

// snapshot describes a directory without any code or program that a move uses.
func snapshot(t *testing.T, root string) map[string]string {
	t.Helper()
	found, firstNames := map[string]string{}, map[uint64]string{}
	err := filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		name, stat := strings.TrimPrefix(path, root), info.Sys().(*syscall.Stat_t)
		if firstNames[stat.Ino] == "" {
			firstNames[stat.Ino] = name
		}
		target, _ := os.Readlink(path)
		found[name] = fmt.Sprintf("%v %d:%d %d %q %q",
			info.Mode(), stat.Uid, stat.Gid, info.ModTime().UnixNano(), firstNames[stat.Ino], target)
		if target == "" {
			found[name] += fmt.Sprintf(" %q", attributesOf(path))
		}
		if info.Mode().IsRegular() {
			var data []byte
			data, err = os.ReadFile(path)
			found[name] += fmt.Sprintf(" %.6x, has holes: %t", sha256.Sum256(data), stat.Blocks*512 < info.Size()/2)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func wantSame(t *testing.T, what string, got, want map[string]string) {
	t.Helper()
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want))) {
		if got[name] != want[name] {
			t.Fatalf("%s: %q is\n%s, want\n%s", what, name, got[name], want[name])
		}
	}
}

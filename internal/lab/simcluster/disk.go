package simcluster

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/executor"
)

const moveMarker = ".noderemove-move-"

var markerSetting = regexp.MustCompile(` marker=(\S+)`)

// Directory has the contents of its files by their names. It has no subdirectories.
type Directory map[string]string

// Disk holds a host's volumes. A reset does not touch it.
type Disk struct {
	Directories map[string]Directory
	Mounts      []string
	// FileSystem is the type as stat -f names it. It is ext4's if it is empty.
	FileSystem string
	// FreeBytes and FreeInodes are plenty if they are zero.
	FreeBytes, FreeInodes int
	// Fills makes a copy fail after its first file. Corrupts changes a byte of each copied file.
	Fills, Corrupts bool
}

// ChangeDisk reads or edits the host's disk.
func (h *Host) ChangeDisk(edit func(*Disk)) {
	h.cluster.locked(func() {
		if h.disk.Directories == nil {
			h.disk.Directories = map[string]Directory{}
		}
		edit(&h.disk)
	})
}

// Directory returns a copy of a directory, or nil if there is none.
func (h *Host) Directory(path string) (dir Directory) {
	h.ChangeDisk(func(d *Disk) { dir = maps.Clone(d.Directories[path]) })
	return dir
}

// data leaves out the marker of a move.
func (d Directory) data() Directory {
	data := Directory{}
	for name, content := range d {
		if !strings.HasPrefix(name, moveMarker) {
			data[name] = content
		}
	}
	return data
}

// moveCommand is a call of a function of the mover's script.
type moveCommand struct {
	*Host
	function, path, marker string
	input                  []byte
}

func (h *Host) answerToMove(cmd executor.Command) (answer func() (string, error), write bool, err error) {
	at := strings.Index(cmd.Name, " /")
	m := moveCommand{Host: h, function: cmd.Name[:at], path: cmd.Name[at+1:], marker: markerSetting.FindStringSubmatch(cmd.Script)[1]}
	if cmd.Input != nil {
		m.input, err = io.ReadAll(cmd.Input)
	}
	h.ChangeDisk(func(*Disk) {})
	return func() (string, error) {
		out, err := m.run()
		if err != nil {
			return "", &executor.ExitError{Name: cmd.Name, Status: 1, Stderr: err.Error()}
		}
		return out, nil
	}, slices.Contains([]string{"claim", "remove", "unpack", "release", "discard"}, m.function), err
}

func (m moveCommand) state() string {
	dir, exists := m.disk.Directories[m.path]
	switch _, marked := dir[m.marker]; {
	case !exists:
		return "absent"
	case marked:
		return "ours"
	case len(dir) == 0:
		return "empty"
	}
	return "used"
}

func (m moveCommand) run() (out string, err error) {
	dir, state := m.disk.Directories[m.path], m.state()
	if state != "ours" && slices.Contains([]string{"list_copy", "remove", "unpack"}, m.function) {
		return "", errors.New("it does not have the marker of this move")
	}
	listed := dir.data()
	maps.DeleteFunc(listed, func(name, _ string) bool { return !strings.Contains(string(m.input), "./"+name+"\x00") })
	switch m.function {
	case "inspect", "inspect measure":
		return m.inspect(dir, state), nil
	case "claim":
		if state == "used" {
			return "", errors.New("the path is in use")
		}
		m.disk.Directories[m.path] = Directory{m.marker: cmp.Or(dir[m.marker], state)}
	case "list", "list_copy":
		out = "9999999999\x00d 0 0 1 1 1:1\x00700 0 0\x00\x00.\x00"
		for name, content := range dir.data() {
			out += fmt.Sprintf("f %d 8 1 %d 1:%s\x00600 0 0\x00\x00./%[3]s\x00", len(content), crc32.ChecksumIEEE([]byte(content)), name)
		}
	case "checksum":
		for name, content := range listed {
			out += fmt.Sprintf("%x  ./%s\x00", sha256.Sum256([]byte(content)), name)
		}
	case "pack":
		archive, err := json.Marshal(listed)
		return string(archive), err
	case "unpack":
		return "", m.unpack(dir)
	case "remove":
		maps.DeleteFunc(dir, func(name, _ string) bool { return listed[name] != "" })
	case "release":
		delete(dir, m.marker)
	case "discard":
		if dir[m.marker] == "absent" {
			delete(m.disk.Directories, m.path)
		} else if state == "ours" {
			clear(dir)
		}
	default:
		return "", errors.New("a simulated host does not know this command")
	}
	return out, nil
}

func (m moveCommand) inspect(dir Directory, state string) string {
	const plenty = 1 << 30
	out := fmt.Sprintf("state %s\nspace 1 %d %d %[2]d %[4]d %s\ndevice 1\nkubelet 2\n",
		state, plenty, cmp.Or(m.disk.FreeBytes, plenty), cmp.Or(m.disk.FreeInodes, plenty), cmp.Or(m.disk.FileSystem, "ext4"))
	if dir != nil {
		out += "directory yes\n"
	}
	if m.function != "inspect" || state == "ours" {
		out += fmt.Sprintf("used %d %d\n", 4096*len(dir), len(dir))
	}
	for _, mount := range m.disk.Mounts {
		if mount == m.path {
			out += "mount " + mount + "\n"
		} else if strings.HasPrefix(mount, m.path+"/") {
			out += "nested " + mount + "\n"
		}
	}
	return out
}

func (m moveCommand) unpack(dir Directory) error {
	var archive Directory
	if err := json.Unmarshal(m.input, &archive); err != nil {
		return err
	}
	for name, content := range archive {
		if m.disk.Corrupts {
			content = "?" + content[1:]
		}
		dir[name] = content
		if m.disk.Fills {
			return fmt.Errorf("tar: ./%s: Cannot write: No space left on device", name)
		}
	}
	return nil
}

package move

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/executor"
)

//go:embed host.sh
var hostScript string

// scanTimeout limits a command that visits every file but reads none.
const scanTimeout = 30 * time.Minute

// directory is a volume's path on one host.
type directory struct {
	host       executor.Executor
	node, path string
	// marker names the file that shows a directory to be this move's unfinished copy.
	marker string
	// live means that pods may be changing the files.
	live bool
}

// logInTo opens the directory that a volume has on a Node, in a move off the Node from.
func logInTo(ctx context.Context, login Login, node string, pv *corev1.PersistentVolume, from *corev1.Node) (directory, error) {
	host, err := login(ctx, node)
	// The marker is the same in every run that moves this volume off this Node.
	marker := fmt.Sprintf(".noderemove-move-%.8x", sha256.Sum256([]byte(pv.Name+"/"+string(from.UID))))
	return directory{host: host, node: node, path: pathOf(pv), marker: marker}, err
}

// run calls a function of host.sh.
func (d directory) run(ctx context.Context, timeout time.Duration, function string, input io.Reader, output io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	live := ""
	if d.live {
		live = "yes"
	}
	_, err := d.host.Run(ctx, executor.Command{
		Name:   function + " " + d.path,
		Script: fmt.Sprintf("dir=%s marker=%s live=%s\n%s\n%s", shellescape.Quote(d.path), d.marker, live, hostScript, function),
		Input:  input, Output: output,
	})
	if err != nil {
		return fmt.Errorf("on %s: %w", d.node, err)
	}
	return nil
}

func (d directory) do(ctx context.Context, function string) error {
	return d.run(ctx, scanTimeout, function, nil, nil)
}

// inspection describes a directory, and the file system that holds it or would.
type inspection struct {
	// state is absent, empty, ours, used, file or link.
	state                string
	isDirectory, isMount bool
	nestedMount          string
	// used is known if it was asked for, or if the directory is ours.
	used, free, total usage
	fileSystem        string
	device            string
	// sharedWithKubelet means that the kubelet evicts pods when this file system is nearly full.
	sharedWithKubelet bool
}

type usage struct{ bytes, inodes int64 }

func (u usage) plus(other usage) usage { return usage{u.bytes + other.bytes, u.inodes + other.inodes} }

func (d directory) inspect(ctx context.Context, measure bool) (inspection, error) {
	function := "inspect"
	if measure {
		function += " measure"
	}
	var out bytes.Buffer
	if err := d.run(ctx, scanTimeout, function, strings.NewReader("yes\n"), &out); err != nil {
		return inspection{}, err
	}
	facts := map[string]string{}
	for line := range strings.Lines(out.String()) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		facts[name] = value
	}
	found := inspection{
		state: facts["state"], isDirectory: facts["directory"] != "", isMount: facts["mount"] != "", nestedMount: facts["nested"],
		device: facts["device"], sharedWithKubelet: facts["device"] == facts["kubelet"],
	}
	var block int64
	_, err := fmt.Sscan(facts["space"],
		&block, &found.total.bytes, &found.free.bytes, &found.total.inodes, &found.free.inodes, &found.fileSystem)
	found.total.bytes *= block
	found.free.bytes *= block
	if used, measured := facts["used"]; measured {
		_, usedErr := fmt.Sscan(used, &found.used.bytes, &found.used.inodes)
		err = errors.Join(err, usedErr)
	}
	if err != nil {
		return found, fmt.Errorf("on %s: cannot read the size of %s from the answer %.200q", d.node, d.path, &out)
	}
	return found, nil
}

// fields splits what is written to it at each NUL, and calls use with so many fields at a time.
type fields struct {
	count int
	use   func([]string) error

	partial []byte
	found   []string
}

func (f *fields) Write(p []byte) (int, error) {
	for rest := p; ; {
		field, after, whole := bytes.Cut(rest, []byte{0})
		f.partial = append(f.partial, field...)
		if !whole {
			return len(p), nil
		}
		f.found, f.partial, rest = append(f.found, string(f.partial)), f.partial[:0], after
		if len(f.found) == f.count {
			if err := f.use(f.found); err != nil {
				return 0, err
			}
			f.found = f.found[:0]
		}
	}
}

// listOf ends each path with a NUL.
func listOf(paths []string) io.Reader {
	return strings.NewReader(strings.Join(append(slices.Clip(paths), ""), "\x00"))
}

//go:build unix

package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/executor/executortest"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/sshtest"
)

func TestMain(m *testing.M) {
	run := func() { os.Exit(Main()) }
	testscript.Main(m, map[string]func(){"noderemove": run, "kubectl-noderemove": run, "kubectl_complete-noderemove": run})
}

// world is what a script runs against: a simulated cluster of cp1, w1, w2, stuck and dead, and one SSH
// server that stands for every host, runs nothing and fails every command.
type world struct {
	api *simapi.Server
	ssh *sshtest.Server
	env []string
	// hanging, once set, has each command on a host announce itself there and ignore cancellation.
	hanging atomic.Pointer[chan struct{}]
}

func worldOf(ts *testscript.TestScript) *world { return ts.Value("world").(*world) }

func setUp(env *testscript.Env) error {
	cp1 := simapi.Node("cp1")
	cp1.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
	w := &world{api: simapi.New(cp1, simapi.Node("w1"), simapi.Node("w2"), simapi.Node("stuck"), simapi.DeadNode("dead"),
		simapi.Pod("web-1", "w1", "web"), simapi.Pod("web-2", "w2", "web"), simapi.Pod("db-1", "stuck", "db"), simapi.Budget("db", 0))}
	env.Defer(w.api.Close)
	over := make(chan struct{})
	var err error
	w.ssh, err = sshtest.Start(sshtest.Config{Password: "ssh secret", Executor: executortest.Func(
		func(context.Context, executor.Command) (executor.Result, error) {
			if hanging := w.hanging.Load(); hanging != nil {
				*hanging <- struct{}{}
				<-over
			}
			return executor.Result{}, errors.New("logged in to the simulated host")
		})})
	if err != nil {
		return err
	}
	env.Defer(func() { close(over); w.ssh.Close() })
	key, err := ssh.MarshalPrivateKey(w.ssh.ClientKey(), "")
	if err != nil {
		return err
	}
	if _, asked := os.Stat(filepath.Join(env.WorkDir, "lock-the-key")); asked == nil {
		key, err = ssh.MarshalPrivateKeyWithPassphrase(w.ssh.ClientKey(), "", []byte("open sesame"))
	}
	for name, content := range map[string]string{
		"key":         string(pem.EncodeToMemory(key)),
		".ssh/config": fmt.Sprintf("Host *\nHostName 127.0.0.1\nPort %d\n", w.ssh.ClientConfig().Port),
		"ansible.cfg": "",
		"kubeconfig": fmt.Sprintf(`{"current-context": "sim", "contexts": [{"name": "sim", "context": {"cluster": "sim"}}],
			"clusters": [{"name": "sim", "cluster": {"server": %q}}]}`, w.api.RESTConfig().Host),
	} {
		path := filepath.Join(env.WorkDir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600))
	}
	env.Setenv("HOME", env.WorkDir)
	env.Setenv("KUBECONFIG", filepath.Join(env.WorkDir, "kubeconfig"))
	env.Setenv("ANSIBLE_CONFIG", filepath.Join(env.WorkDir, "ansible.cfg"))
	w.env, env.Values["world"] = env.Vars, w
	return err
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{Dir: "testdata", Setup: setUp, Cmds: map[string]func(*testscript.TestScript, bool, []string){
		// exits CODE ARG... runs the command.
		"exits": func(ts *testscript.TestScript, _ bool, args []string) {
			wantExit(ts, args[0], ts.Exec("noderemove", args[1:]...))
		},
		"interrupt":         interrupt,
		"interrupt-twice":   interruptTwice,
		"interrupt-reading": interruptReading,
		"unread":            unread,
		"terminate-unread":  terminateUnread,
		"require-token":     requireToken,
		// nodes NAME... lists the Nodes that are left.
		"nodes": func(ts *testscript.TestScript, _ bool, want []string) {
			list, err := worldOf(ts).api.Client().CoreV1().Nodes().List(context.Background(), metav1.ListOptions{})
			ts.Check(err)
			if !slices.EqualFunc(list.Items, want, func(n corev1.Node, name string) bool { return n.Name == name }) {
				ts.Fatalf("%d Nodes are left, want %v", len(list.Items), want)
			}
		},
		// cordoned NAME... lists the Nodes that are cordoned.
		"cordoned": func(ts *testscript.TestScript, _ bool, want []string) {
			list, err := worldOf(ts).api.Client().CoreV1().Nodes().List(context.Background(), metav1.ListOptions{})
			ts.Check(err)
			cordoned := slices.DeleteFunc(list.Items, func(n corev1.Node) bool { return !n.Spec.Unschedulable })
			if !slices.EqualFunc(cordoned, want, func(n corev1.Node, name string) bool { return n.Name == name }) {
				ts.Fatalf("%d Nodes are cordoned, want %v", len(cordoned), want)
			}
		},
		// label NAME KEY VALUE labels a Node.
		"label": func(ts *testscript.TestScript, _ bool, args []string) {
			node := simapi.Node(args[0])
			node.Labels = map[string]string{args[1]: args[2]}
			worldOf(ts).api.Add(node)
		},
		// local-volume NAME NODE adds a bound claim whose data is on a Node.
		"local-volume": func(ts *testscript.TestScript, _ bool, args []string) {
			worldOf(ts).api.Add(simapi.LocalVolume(args[0], args[1], "/srv/"+args[0]))
		},
		// follow WORDS CODE runs the command that standard error gives after those words.
		"follow": func(ts *testscript.TestScript, _ bool, args []string) {
			_, advice, _ := strings.Cut(ts.ReadFile("stderr"), args[0])
			wantExit(ts, args[1], ts.Exec("sh", "-c", append(strings.Split(advice, "\n"), "false")[1]))
		},
		// capture NAME PATTERN sets a variable to what the pattern's group matches in standard output.
		"capture": func(ts *testscript.TestScript, _ bool, args []string) {
			ts.Setenv(args[0], regexp.MustCompile(args[1]).FindStringSubmatch(ts.ReadFile("stdout"))[1])
		},
		"unchanged": func(ts *testscript.TestScript, _ bool, _ []string) {
			if writes := worldOf(ts).api.Writes(); len(writes) > 0 {
				ts.Fatalf("the cluster was written to: %v", writes)
			}
		},
		"no-ssh": func(ts *testscript.TestScript, _ bool, _ []string) {
			if n := worldOf(ts).ssh.Connections(); n > 0 {
				ts.Fatalf("%d SSH connections were made", n)
			}
		},
		"no-api": func(ts *testscript.TestScript, _ bool, _ []string) {
			if requests := worldOf(ts).api.Requests(); len(requests) > 0 {
				ts.Fatalf("the API server was asked: %v", requests)
			}
		},
		"stop-ssh":    func(ts *testscript.TestScript, _ bool, _ []string) { worldOf(ts).ssh.Close() },
		"lift-budget": func(ts *testscript.TestScript, _ bool, _ []string) { worldOf(ts).api.Remove(simapi.Budget("db", 0)) },
		// json-document and json-lines check that standard output is nothing else.
		"json-document": func(ts *testscript.TestScript, _ bool, _ []string) { wantJSON(ts, ts.ReadFile("stdout")) },
		"json-lines": func(ts *testscript.TestScript, _ bool, _ []string) {
			for line := range strings.Lines(ts.ReadFile("stdout")) {
				wantJSON(ts, line)
			}
		},
	}})
}

func wantJSON(ts *testscript.TestScript, s string) {
	if !json.Valid([]byte(s)) {
		ts.Fatalf("not JSON: %s", s)
	}
}

func wantExit(ts *testscript.TestScript, want string, err error) {
	code := 0
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(code) != want {
		ts.Fatalf("exit code %d, want %s", code, want)
	}
}

// start runs the command with its input open and both of its streams in stdout. await reads until a
// cue has been printed, or else to the end.
func start(ts *testscript.TestScript, args []string) (cmd *exec.Cmd, await func(cue string)) {
	cmd = exec.Command("noderemove", args...)
	cmd.Dir, cmd.Env = ts.MkAbs("."), worldOf(ts).env
	_, err := cmd.StdinPipe()
	ts.Check(err)
	pipe, err := cmd.StdoutPipe()
	ts.Check(err)
	cmd.Stderr = cmd.Stdout
	ts.Check(cmd.Start())
	output := bufio.NewReader(io.TeeReader(pipe, ts.Stdout()))
	return cmd, func(cue string) {
		for seen := ""; err == nil && !strings.Contains(seen, cue); {
			var word string
			word, err = output.ReadString(' ')
			seen += word
		}
	}
}

const theEnd = "\x00"

// interrupt CUE ARG... presses Ctrl-C once the command has printed CUE, and wants exit code 130.
func interrupt(ts *testscript.TestScript, _ bool, args []string) {
	cmd, await := start(ts, args[1:])
	await(args[0])
	ts.Check(cmd.Process.Signal(os.Interrupt))
	await(theEnd)
	wantExit(ts, "130", cmd.Wait())
}

// interrupt-twice ARG... presses it twice while a command hangs on a host.
func interruptTwice(ts *testscript.TestScript, _ bool, args []string) {
	hanging := make(chan struct{}, 16)
	worldOf(ts).hanging.Store(&hanging)
	cmd, await := start(ts, args)
	select {
	case <-hanging:
	case <-time.After(time.Minute):
	}
	ts.Check(cmd.Process.Signal(os.Interrupt))
	await("Stopping.")
	ts.Check(cmd.Process.Signal(os.Interrupt))
	await(theEnd)
	wantExit(ts, "130", cmd.Wait())
}

//go:build unix

package cli

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

// patience is long, for a loaded machine.
const patience = 30 * time.Second

// startUnread runs the command with both of its streams in a pipe that is full already.
func startUnread(ts *testscript.TestScript, args []string) (cmd *exec.Cmd, output io.Reader) {
	r, w, err := os.Pipe()
	ts.Check(err)
	defer w.Close()
	ts.Check(w.SetWriteDeadline(time.Now().Add(100 * time.Millisecond)))
	filled, _ := w.Write(make([]byte, 4<<20))
	if filled == 0 {
		ts.Fatalf("the pipe could not be filled")
	}
	cmd = exec.Command("noderemove", args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = ts.MkAbs("."), worldOf(ts).env, w, w
	ts.Check(cmd.Start())
	ts.Defer(func() { _ = cmd.Process.Kill(); r.Close() })
	return cmd, r
}

func eventually(ts *testscript.TestScript, what string, holds func() bool) {
	ts.Check(wait.Until(context.Background(), patience, 50*time.Millisecond, func(context.Context) error {
		if !holds() {
			return fmt.Errorf("waiting until %s", what)
		}
		return nil
	}))
}

// unread NODE ARG... reads the output only when the Node has gone, and wants exit code 0.
func unread(ts *testscript.TestScript, _ bool, args []string) {
	cmd, output := startUnread(ts, args)
	nodes := worldOf(ts).api.Client().CoreV1().Nodes()
	eventually(ts, "the Node has gone", func() bool {
		_, err := nodes.Get(context.Background(), args[0], metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
	all, err := io.ReadAll(output)
	ts.Check(err)
	fmt.Fprint(ts.Stdout(), strings.TrimLeft(string(all), "\x00"))
	wantExit(ts, "0", cmd.Wait())
}

// terminate-unread NODE ARG... never reads the output, and sends two signals once the command asks for the Nodes.
func terminateUnread(ts *testscript.TestScript, _ bool, args []string) {
	api := worldOf(ts).api
	before := len(api.Requests())
	cmd, _ := startUnread(ts, args)
	eventually(ts, "it runs", func() bool {
		return slices.ContainsFunc(api.Requests()[before:], func(r simapi.Request) bool { return r.Resource == "nodes" })
	})
	ts.Check(cmd.Process.Signal(syscall.SIGINT))
	ts.Check(cmd.Process.Signal(syscall.SIGTERM))
	defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
	wantExit(ts, "130", cmd.Wait())
}

// interrupt-reading FILE ARG... presses Ctrl-C once while the command reads a named pipe that stays empty.
func interruptReading(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(syscall.Mkfifo(ts.MkAbs(args[0]), 0o600))
	cmd, await := start(ts, args[1:])
	defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
	eventually(ts, "it opens the file", func() bool {
		w, err := os.OpenFile(ts.MkAbs(args[0]), os.O_WRONLY|syscall.O_NONBLOCK, 0)
		if err == nil {
			ts.Defer(func() { w.Close() })
		}
		return err == nil
	})
	ts.Check(cmd.Process.Signal(os.Interrupt))
	await(theEnd)
	wantExit(ts, "130", cmd.Wait())
}

// require-token serves the API over TLS, which client-go needs to send credentials, to the holder of
// $TOKEN alone. $SERVER is its URL.
func requireToken(ts *testscript.TestScript, _ bool, _ []string) {
	token := "e30." + base64.RawURLEncoding.EncodeToString([]byte(`{"exp": 99999999999}`)) + ".c2ln"
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer "+token {
			worldOf(ts).api.ServeHTTP(w, r)
		} else {
			simapi.Fail(w, apierrors.NewUnauthorized("Unauthorized"))
		}
	}))
	ts.Defer(server.Close)
	ts.Setenv("TOKEN", token)
	ts.Setenv("SERVER", server.URL)
}

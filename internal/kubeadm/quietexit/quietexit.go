// Package quietexit stops and starts a control plane's API server, and what gives its host a
// virtual address, in ways that let clients move to another server.
package quietexit

import (
	"context"
	_ "embed" // for the script
	"path"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm/hostfacts"
)

//go:embed quietexit.sh
var functions string

// The names of the commands, by which simulated hosts know them.
const (
	StopCommand    = "stop the API server"
	StartCommand   = "start the API server"
	ReleaseCommand = "release the virtual address"
)

// StartKeepalived is among the commands that [Release] returns if it has stopped that service.
const StartKeepalived = "systemctl start keepalived"

func run(ctx context.Context, host executor.Executor, facts *hostfacts.Facts, name string, call ...string) (string, error) {
	script := "manifests=" + shellescape.Quote(path.Dir(facts.APIServerManifest())) + "\n" + functions + shellescape.QuoteCommand(call) + "\n"
	out, err := wait.Within(ctx, wait.CallTimeout, host.Run, executor.Command{Name: name, Script: script})
	return strings.TrimSpace(string(out.Stdout)), err
}

// Stop has the API server shut down gracefully. It does not wait: open watches keep the process
// alive long after it has left the endpoints of the Service kubernetes.
func Stop(ctx context.Context, host executor.Executor, facts *hostfacts.Facts) error {
	_, err := run(ctx, host, facts, StopCommand, "stop_api_server", facts.APIServer["advertise-address"])
	return err
}

// Start reverts what Stop and Release have done, in this process or another.
func Start(ctx context.Context, host executor.Executor, facts *hostfacts.Facts) error {
	_, err := run(ctx, host, facts, StartCommand, "start_again")
	return err
}

// StartByHand is the shell command that does what Start does.
func StartByHand(facts *hostfacts.Facts) string {
	return shellescape.QuoteCommand([]string{"mv", facts.StoppedAPIServerManifest(), facts.APIServerManifest()})
}

// Release stops the static pods and the keepalived service whose settings name the address. It
// returns, a line each, the shell commands that start them again.
func Release(ctx context.Context, host executor.Executor, facts *hostfacts.Facts, ip string) (string, error) {
	return run(ctx, host, facts, ReleaseCommand, "release_address", ip)
}

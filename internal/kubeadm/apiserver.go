package kubeadm

import (
	"context"
	_ "embed" // for the script
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

//go:embed apiserver.sh
var apiServerScript string

// The names of the commands, by which simulated hosts know them.
const (
	StopCommand    = "stop the API server"
	StartCommand   = "start the API server"
	ReleaseCommand = "release the virtual address"
)

// StopByHand tells a person how to stop an API server.
const StopByHand = "stop it yourself before the removal, by moving " + apiServerManifest + " out of the kubelet's manifests"

// The shell commands that keep a host which is not reset out of the cluster.
const (
	StopKubeletByHand = "systemctl disable --now kubelet"
	StopPodsByHand    = "crictl rmp --all --force"
)

func (h *Host) call(ctx context.Context, host executor.Executor, name string, words ...string) (string, error) {
	script := "manifests=" + shellescape.Quote(h.manifest("")) + "\n" + apiServerScript + shellescape.QuoteCommand(words) + "\n"
	out, err := wait.Within(ctx, wait.CallTimeout, host.Run, executor.Command{Name: name, Script: script})
	return strings.TrimSpace(string(out.Stdout)), err
}

// StopAPIServer has the server shut down gracefully. It does not wait: open watches keep the process
// alive long after it has left the endpoints of the Service kubernetes.
func (h *Host) StopAPIServer(ctx context.Context, host executor.Executor) error {
	_, err := h.call(ctx, host, StopCommand, "stop_api_server", h.APIServer["advertise-address"])
	return err
}

// StartAPIServer reverts what StopAPIServer and ReleaseAddress have done, in this process or another.
func (h *Host) StartAPIServer(ctx context.Context, host executor.Executor) error {
	_, err := h.call(ctx, host, StartCommand, "start_again")
	return err
}

// StartByHand is the shell command that starts the API server again.
func (h *Host) StartByHand() string {
	return shellescape.QuoteCommand([]string{"mv", h.manifest(stoppedAPIServerManifest), h.manifest(apiServerManifest)})
}

// ReleaseAddress stops the static pods and the keepalived service whose settings name the address. It
// returns the shell commands that start them again.
func (h *Host) ReleaseAddress(ctx context.Context, host executor.Executor, ip string) (restart []string, err error) {
	out, err := h.call(ctx, host, ReleaseCommand, "release_address", ip)
	return strings.FieldsFunc(out, func(r rune) bool { return r == '\n' }), err
}

// LeftAfterReset says what a person must still do about the programs that ReleaseAddress has stopped.
func LeftAfterReset(host string, restart []string) string {
	if !slices.Contains(restart, "systemctl start keepalived") {
		return ""
	}
	return "keepalived is stopped on " + host + ", but would start at the next boot. " +
		"Disable it there, and remove the host from the load balancer's settings."
}

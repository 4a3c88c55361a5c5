//go:build linux

package kubeadm

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

const relayVariable = "KUBEADM_TEST_RELAY_TO"

// TestMain lets the test binary play a relay, which listens until its input ends.
func TestMain(m *testing.M) {
	if os.Getenv(relayVariable) == "" {
		os.Exit(m.Run())
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	fmt.Println(listener.Addr())
	_, _ = io.Copy(io.Discard, os.Stdin)
	_ = listener.Close()
}

func startRelay(t *testing.T, args ...string) (endpoint string) {
	relay := exec.CommandContext(t.Context(), os.Args[0], args...)
	relay.Env = []string{relayVariable + "=192.0.2.1:6443", "NO_PROXY=192.0.2.9"}
	_, inErr := relay.StdinPipe()
	out, outErr := relay.StdoutPipe()
	if err := relay.Start(); err != nil || inErr != nil || outErr != nil {
		t.Fatal(err, inErr, outErr)
	}
	t.Cleanup(func() { _ = relay.Wait() })
	line, err := bufio.NewReader(out).ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(line)
}

func TestTheProgramBehindAKubeletsServerIsRead(t *testing.T) {
	config := filepath.Join(t.TempDir(), "relay.conf")
	if err := os.WriteFile(config, []byte("upstream 192.0.2.3:6443\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	endpoint := startRelay(t, "--to", "192.0.2.2:6443", "--config="+config)
	listenerOf := func(server string) *Listener {
		h := &Host{layout: reset.Layout{}.WithDefaults()}
		h.files = map[string]string{h.kube("kubelet.conf"): "server: https://" + server}
		return h.readListener(t.Context(), executor.Local{})
	}
	found := listenerOf(endpoint)
	if found == nil || found.Program == "" || !strings.HasPrefix(filepath.Base(os.Args[0]), found.Program) {
		t.Fatalf("got %+v", found)
	}
	for text, want := range map[string]bool{"192.0.2.1:6443": true, "192.0.2.2:6443": true, "192.0.2.3:6443": true, "192.0.2.9": false} {
		if strings.Contains(found.Settings, text) != want {
			t.Errorf("%s is among the settings: %t\n%s", text, !want, found.Settings)
		}
	}
	if found := listenerOf("192.0.2.1:6443"); found != nil {
		t.Errorf("for a server on another host: %+v", found)
	}
}

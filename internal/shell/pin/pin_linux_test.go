package pin_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/shell/pin"
)

func TestCommandRunsOnlyOnThePinnedBootOfThePinnedMachine(t *testing.T) {
	local := executor.Local{}
	read := func(script string) string {
		out, _ := local.Run(t.Context(), executor.Command{Script: script})
		return strings.TrimSpace(string(out.Stdout))
	}
	machine, boot := read("cat /etc/machine-id || cat /var/lib/dbus/machine-id"), read("cat /proc/sys/kernel/random/boot_id")
	for name, c := range map[string]struct {
		machine, boot, output string
		err                   error
	}{
		"the same machine":    {machine, boot, "input", nil},
		"after a reboot":      {machine, "earlier", "", pin.ErrChanged},
		"another machine":     {"other", boot, "", pin.ErrChanged},
		"an ID that is shell": {"$(echo " + machine + ")'", boot, "", pin.ErrChanged},
	} {
		out, err := pin.To(local, c.machine, c.boot).Run(t.Context(), executor.Command{Script: "cat", Stdin: []byte("input")})
		if string(out.Stdout) != c.output || !errors.Is(err, c.err) {
			t.Errorf("%s: got %q and %v, want %q and %v", name, out.Stdout, err, c.output, c.err)
		}
	}
}

// Package pin ties commands to one boot of one machine. A connection that was opened anew may lead
// elsewhere, so the check is part of each script: no reconnection can come between the two.
package pin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/kubenoderemove/kube-noderemove/executor"
)

// ErrChanged means that the command was not run, because the host has rebooted or is another machine.
var ErrChanged = errors.New("the host has rebooted, or another machine answers at its address")

// Refusal is what the check writes to standard error.
const Refusal = "noderemove: not the expected machine"

// Check is the line that comes before each script.
func Check(machineID, bootID string) string {
	return fmt.Sprintf(`[ "$(cat /proc/sys/kernel/random/boot_id; cat /etc/machine-id || cat /var/lib/dbus/machine-id)" = "$(printf '%%s\n' %s %s)" ]`+
		" 2>/dev/null || { echo '%s' >&2; exit 1; }\n", shellescape.Quote(bootID), shellescape.Quote(machineID), Refusal)
}

// IsThisMachine reports whether the program itself runs on that boot of that machine.
func IsThisMachine(machineID, bootID string) bool {
	read := func(file string) string {
		content, _ := os.ReadFile(file) // only Linux has these files
		return strings.TrimSpace(string(content))
	}
	return bootID != "" && bootID == read("/proc/sys/kernel/random/boot_id") && strings.EqualFold(machineID, read("/etc/machine-id"))
}

type pinned struct {
	host  executor.Executor
	check string
}

// To returns an executor that runs commands only on that boot of that machine. With no IDs, it returns host.
func To(host executor.Executor, machineID, bootID string) executor.Executor {
	machineID, bootID = strings.TrimSpace(machineID), strings.TrimSpace(bootID)
	if machineID == "" && bootID == "" {
		return host
	}
	return pinned{host, Check(machineID, bootID)}
}

func (p pinned) Run(ctx context.Context, cmd executor.Command) (executor.Result, error) {
	cmd.Script = p.check + cmd.Script
	result, err := p.host.Run(ctx, cmd)
	if exit, failed := errors.AsType[*executor.ExitError](err); failed && strings.Contains(exit.Stderr, Refusal) {
		return executor.Result{}, ErrChanged
	}
	return result, err
}

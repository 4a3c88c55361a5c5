package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// commandGate is --gate. It runs the command on this machine, with the target in its environment.
func commandGate(command string) noderemove.Gate {
	return func(ctx context.Context, at noderemove.GatePoint) error {
		output := &lastLine{report: at.Progress}
		script := shellescape.QuoteCommand([]string{
			"env", "NODEREMOVE_NODE=" + cmp.Or(at.Target.NodeName, at.Target.Name), "NODEREMOVE_HOST=" + at.Target.Name,
			"NODEREMOVE_ADDRESS=" + at.Target.Address, "NODEREMOVE_ROLES=" + strings.Join(text.Strings(at.Target.Roles), ","),
			"NODEREMOVE_STEP=" + string(at.Step), "/bin/sh", "-c", command,
		})
		_, err := executor.Local{}.Run(ctx, executor.Command{Name: "the command", Script: script + " 2>&1", Output: output})
		if err == nil {
			return nil
		}
		exit, exited := errors.AsType[*executor.ExitError](err)
		switch line := cmp.Or(text.Line(output.partial), output.whole); {
		case exited && (exit.Status == 126 || exit.Status == 127): // the shell cannot run it
			return fmt.Errorf("%s: %w", cmp.Or(line, exit.Error()), noderemove.ErrPermanent)
		case line != "":
			return errors.New(line)
		case exited:
			return fmt.Errorf("the command exited with status %d", exit.Status)
		}
		return err
	}
}

// lastLine keeps the last line that is not blank, and reports it after each write.
type lastLine struct {
	report         func(string)
	whole, partial string
}

func (l *lastLine) Write(p []byte) (int, error) {
	const longest = 300
	lines := strings.Split(l.partial+string(p), "\n")
	l.partial = text.Cut(lines[len(lines)-1], longest)
	for _, line := range lines[:len(lines)-1] {
		l.whole = cmp.Or(text.Line(text.Cut(line, longest)), l.whole)
	}
	if l.whole != "" {
		l.report(l.whole)
	}
	return len(p), nil
}

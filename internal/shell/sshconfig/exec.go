package sshconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

// exec decides a Match exec, as ssh does: by the exit code of the command, with its tokens filled in.
func (h *host) exec(command string) (bool, error) {
	// The command is the user's own, but a name may come from the cluster.
	fromOutside := []string{"%h", "%n", "%k", "%r"}
	var err error
	command = percentToken.ReplaceAllStringFunc(command, func(t string) string {
		value, failure := h.token(t)
		if slices.Contains(fromOutside, t) && (strings.ContainsFunc(value, meansSomethingToAShell) || strings.HasPrefix(value, "-")) {
			failure = fmt.Errorf("the name %q has characters that are not allowed in a command", value)
		}
		err = cmp.Or(err, failure)
		return value
	})
	if err != nil {
		return false, err
	}
	return once(&h.Cache.commands, command, func() (bool, error) { return h.runInShell(command) })
}

var percentToken = regexp.MustCompile(`%.?`)

func (e Env) runInShell(command string) (bool, error) {
	ctx, done := e.Budget.Open(context.Background(), "the result of a Match exec in the SSH configuration")
	defer done()
	err := exec.CommandContext(ctx, cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", command).Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return false, nil
	}
	return err == nil, cmp.Or(context.Cause(ctx), err)
}

// Package cli is the noderemove command. It reads the flags, and prints the
// plan and its progress. The library decides what a removal does and whether it
// is allowed.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc/grpclog"
	"k8s.io/klog/v2"

	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

const (
	exitDone        = 0
	exitFailed      = 1
	exitUsage       = 2
	exitRefused     = 3
	exitInterrupted = 130
)

// app is one run of the command.
type app struct {
	flags
	console *console
	asker   *asker
	// report is nil unless a plan was run.
	report *noderemove.Report
	// newCodes are those of the findings that the run has added to the plan's.
	newCodes []string
	// given are the flags of the command line.
	given *pflag.FlagSet
	// inventories are those of ansible.cfg or the environment.
	inventories []string
	cluster     cluster
	// started is false while cobra is still reading the command line.
	started bool
}

// Main runs the command and returns its exit code. It takes over the process's signals and logs.
func Main() int {
	a := &app{console: newConsole(os.Stdout, os.Stderr)}
	a.asker = newAsker(os.Stdin, a.console)
	ctx := input.NewContext(a.watchSignals(), input.New())
	err := a.command().ExecuteContext(ctx)
	if err != nil && !a.started {
		err = usagef("%w; see %s --help", err, program)
	}
	code := exitCode(err, a.report, ctx.Err() != nil)
	a.finish(code, err)
	a.console.flush()
	return code
}

func exitCode(err error, report *noderemove.Report, interrupted bool) int {
	switch {
	case err == nil:
		return exitDone
	case interrupted:
		return exitInterrupted
	case report != nil && report.Changed:
		return exitFailed
	case errors.Is(err, noderemove.ErrInvalid):
		return exitUsage
	}
	return exitRefused
}

func usagef(format string, args ...any) error {
	return reason.Mark(fmt.Errorf(format, args...), noderemove.ErrInvalid)
}

// watchSignals returns a context that ends at the first signal. The second ends the process.
func (a *app) watchSignals() context.Context {
	// A reader that goes away, as head does, must not end a removal half way.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		<-signals
		a.console.interrupted()
		cancel()
		<-signals
		time.AfterFunc(time.Second, func() { os.Exit(exitInterrupted) }) // the reader may never take the notice
		a.asker.restoreEcho()
		fmt.Fprintln(a.console.err, "\nStopped immediately. Commands may still be running on the hosts. "+
			"Run the same command again to finish, or add --undo to revert the changes.")
		_ = a.console.err.box.flush()
		os.Exit(exitInterrupted)
	}()
	return ctx
}

// startLogging keeps the clients' logs off the terminal, unless -vv asks for them.
func (a *app) startLogging() *slog.Logger {
	log := slog.New(slog.DiscardHandler)
	if a.verbosity > 1 {
		log = slog.New(slog.NewTextHandler(logWriter{a.console}, &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	klog.SetSlogLogger(log)
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, slog.NewLogLogger(log.Handler(), slog.LevelError).Writer()))
	return log
}

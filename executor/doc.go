// Package executor runs shell scripts on a host.
//
// An [Executor] has one method. [SSH] runs scripts on another machine, [Local]
// on this one, and [Sudo] wraps either to run them as root:
//
//	conn, err := executor.NewSSH(executor.SSHConfig{Host: "192.0.2.21", User: "deploy"})
//	if err != nil {
//		return err
//	}
//	defer conn.Close()
//	root := executor.Sudo(conn, executor.SudoConfig{})
//	res, err := root.Run(ctx, executor.Command{Name: "read the machine ID", Script: "cat /etc/machine-id"})
//
// A script is run by /bin/sh, whatever the login shell is, and can be of any
// size. Its [Result] contains only the script's own output. When the context
// ends, the script and its children get SIGTERM and, two seconds later,
// SIGKILL. A lost connection does not stop them, but a process that writes
// output afterwards gets SIGPIPE.
//
// [Command.Input] and [Command.Output] stream data that does not fit in memory.
//
// An error says what happened to the command:
//
//   - [*ExitError]: it ran, and failed.
//   - [ErrUnreachable]: it did not start. Trying again may help.
//   - [ErrDenied]: it did not start, and will not start until you fix the problem that the message
//     describes.
//   - [ErrConnectionLost]: it may have run, or may still be running.
//
// SSH, Local and a Sudo around them are also a [Dialer], which reaches services
// that listen only on the host. Package executortest has a fake for tests.
package executor

package sshtest

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"os/exec"
	"slices"
	"strconv"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/kubenoderemove/kube-noderemove/executor"
)

func (s *Server) session(ctx context.Context, request ssh.NewChannel, hangUp func()) {
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	first, ok := <-requests
	if !ok {
		return
	}
	s.goroutines.Go(func() { ssh.DiscardRequests(requests) })
	var asked struct{ Command string }
	ok = first.Type == "exec" && ssh.Unmarshal(first.Payload, &asked) == nil && (s.cfg.Executor != nil || s.cfg.Shell != nil)
	if _ = first.Reply(ok, nil); !ok {
		return
	}
	var status int
	if s.cfg.Shell != nil {
		status = s.runShell(channel, asked.Command)
	} else if status, err = s.simulate(ctx, channel); err != nil {
		hangUp()
		<-requests
		return
	}
	_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{uint32(status)}))
}

// simulate answers as a shell would have. An error means that the connection is to be cut.
func (s *Server) simulate(ctx context.Context, channel ssh.Channel) (status int, err error) {
	input := bufio.NewReader(channel)
	outer, err := decode(input)
	program := outer
	if err == nil {
		program, err = withoutSudo(outer)
	}
	if err != nil {
		_, _ = io.WriteString(channel.Stderr(), err.Error())
		return 2, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.goroutines.Go(func() {
		if _, err := input.ReadByte(); err == nil {
			cancel()
		}
	})
	res, err := s.cfg.Executor.Run(ctx, executor.Command{Name: program.Name, Script: program.Script, Stdin: program.Stdin})
	exit, exited := errors.AsType[*executor.ExitError](err)
	switch {
	case errors.Is(err, executor.ErrConnectionLost) || errors.Is(err, executor.ErrUnreachable):
		return 0, err
	case exited:
		if status = exit.Status; len(res.Stderr) == 0 {
			res.Stderr = []byte(exit.Stderr)
		}
	case err != nil:
		status, res.Stderr = 1, []byte(err.Error())
	}
	_, _ = channel.Write(frame(outer.Mark, res.Stdout, status))
	_, _ = channel.Stderr().Write(frame(outer.Mark, res.Stderr, status))
	return status, nil
}

func (s *Server) runShell(channel ssh.Channel, command string) (status int) {
	process := exec.Command(s.cfg.Shell[0], append(slices.Clone(s.cfg.Shell[1:]), command)...)
	process.Stdout, process.Stderr, process.WaitDelay = channel, channel.Stderr(), 4*time.Second
	stdin, err := process.StdinPipe()
	if err != nil || process.Start() != nil {
		return 127
	}
	s.goroutines.Go(func() {
		_, _ = io.Copy(stdin, channel)
		_ = stdin.Close()
	})
	_ = process.Wait()
	return process.ProcessState.ExitCode()
}

func (s *Server) forward(ctx context.Context, request ssh.NewChannel) {
	var asked struct {
		Host       string
		Port       uint32
		Origin     string
		OriginPort uint32
	}
	var conn net.Conn
	err := ssh.Unmarshal(request.ExtraData(), &asked)
	if err == nil {
		conn, err = s.cfg.Dial(ctx, "tcp", net.JoinHostPort(asked.Host, strconv.Itoa(int(asked.Port))))
	}
	if err != nil {
		_ = request.Reject(ssh.ConnectionFailed, err.Error())
		return
	}
	defer conn.Close()
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	s.goroutines.Go(func() { ssh.DiscardRequests(requests) })
	s.goroutines.Go(func() {
		_, _ = io.Copy(channel, conn)
		_ = channel.Close()
	})
	_, _ = io.Copy(conn, channel)
}

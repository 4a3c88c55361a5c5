package executor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"

	"golang.org/x/crypto/ssh"
)

// DialContext implements [Dialer]: the host resolves the address and connects to it. The network
// is "tcp" or "unix". If sshd forbids that, the error is [ErrForwardingRefused].
func (s *SSH) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if err := checkAddress(network, address); err != nil {
		return nil, fmt.Errorf("ssh %s: tunnel: %w", s, err)
	}
	if err := s.enter(); err != nil {
		return nil, err
	}
	defer s.calls.Done()
	tunnel, err := openChannel(ctx, s, func(c *ssh.Client) (net.Conn, error) { return c.Dial(network, address) })
	if forwardingRefused(err) {
		return nil, fmt.Errorf("ssh %s: tunnel to %s: %w: check sshd's AllowTcpForwarding and PermitOpen", s, address, ErrForwardingRefused)
	}
	if _, failed := errors.AsType[*ssh.OpenChannelError](err); failed {
		return nil, fmt.Errorf("ssh %s: tunnel to %s: %w", s, address, err)
	}
	if err != nil {
		return nil, err
	}
	return s.withDeadlines(tunnel), nil
}

// checkAddress keeps a caller's mistake from being taken for a dead connection.
func checkAddress(network, address string) error {
	switch network {
	case "unix":
		return nil
	case "tcp", "tcp4", "tcp6":
		_, port, err := net.SplitHostPort(address)
		if err == nil {
			_, err = strconv.ParseUint(port, 10, 16)
		}
		return err
	}
	return net.UnknownNetworkError(network)
}

func forwardingRefused(err error) bool {
	refusal, ok := errors.AsType[*ssh.OpenChannelError](err)
	return ok && (refusal.Reason == ssh.Prohibited || refusal.Reason == ssh.UnknownChannelType)
}

// withDeadlines puts a pipe in front of a tunnel, which has no deadlines of its own and whose Close
// does not interrupt a Read while the host is silent.
func (s *SSH) withDeadlines(tunnel net.Conn) net.Conn {
	near, far := net.Pipe()
	stop := context.AfterFunc(s.life, func() { _ = far.Close() })
	s.goroutines.Go(func() {
		defer stop()
		_, _ = io.Copy(far, tunnel)
		_ = far.Close()
	})
	s.goroutines.Go(func() {
		_, _ = io.Copy(tunnel, far)
		_ = tunnel.Close()
	})
	return near
}

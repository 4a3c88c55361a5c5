package executor

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"
)

// proxyConn is a connection over the standard streams of a ProxyCommand.
type proxyConn struct {
	net.Conn
	stop   func()
	stderr bytes.Buffer
}

func startProxy(cfg *SSHConfig) (net.Conn, error) {
	line := strings.NewReplacer("%%", "%", "%h", cfg.Host, "%p", strconv.Itoa(cfg.Port), "%r", cfg.User).Replace(cfg.ProxyCommand)
	// The command keeps the terminal, where it may ask for a password, but it must outlive a Ctrl-C:
	// stopping a remote script needs the connection.
	process := exec.Command("sh", "-c", "trap '' INT; exec "+line)
	near, far := net.Pipe()
	conn := &proxyConn{Conn: near}
	process.Stderr, process.WaitDelay = &conn.stderr, 100*time.Millisecond
	stdin, errIn := process.StdinPipe()
	stdout, errOut := process.StdoutPipe()
	if err := errors.Join(errIn, errOut, process.Start()); err != nil {
		return nil, fmt.Errorf("starting the proxy command: %w", err)
	}
	var pumps sync.WaitGroup
	pumps.Go(func() {
		_, _ = io.Copy(far, stdout)
		_ = far.Close()
	})
	pumps.Go(func() { _, _ = io.Copy(stdin, far) })
	conn.stop = sync.OnceFunc(func() {
		_ = near.Close()
		_ = stdin.Close()
		// A moment in which to say why it failed, and to end its own children.
		kill := time.AfterFunc(200*time.Millisecond, func() { _ = process.Process.Kill() })
		_ = process.Wait()
		kill.Stop()
		pumps.Wait()
	})
	return conn, nil
}

func (c *proxyConn) Close() error {
	c.stop()
	return nil
}

// explain adds the words of a command that has been closed. Its failure is final unless it says nothing,
// or is an ssh that was itself turned away: a refused login must not be repeated.
func (c *proxyConn) explain(err error) error {
	said := tail(c.stderr.Bytes())
	switch {
	case said == "":
		return err
	case errors.Is(err, errClosedBeforeLogin) && !strings.Contains(said, "_exchange_identification"):
		return fmt.Errorf("the proxy command printed %q", said)
	}
	return fmt.Errorf("%w, and the proxy command printed %q", err, said)
}

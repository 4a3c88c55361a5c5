// Package sshtest is an SSH server on loopback, for tests and the sandbox. It puts a simulated host
// behind a real connection, and runs nothing on this machine unless [Config.Shell] says so.
package sshtest

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"golang.org/x/crypto/ssh"

	"github.com/kubenoderemove/kube-noderemove/executor"
)

// Config describes a host.
type Config struct {
	// Executor is handed each command as its caller gave it to executor.SSH, or to an executor.Sudo
	// around that. executor.ErrConnectionLost and executor.ErrUnreachable from it cut the connection.
	Executor executor.Executor
	// Dial opens the tunnels. If it is nil, forwarding is refused.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Shell, in place of Executor, is a login shell that REALLY RUNS the commands on this machine, such
	// as {"/bin/sh", "-c"}. It is for harmless scripts only.
	Shell []string

	// Password, if set, logs in as well as the client key does.
	Password string
	// MaxSessions limits the commands that run at once on a connection. Zero is no limit.
	MaxSessions int
	// TurnAway is how many connections are closed unanswered at first, as under MaxStartups.
	TurnAway int
	// Adjust may change how the server logs clients in, and add host keys.
	Adjust func(*ssh.ServerConfig)
}

// Server is a running host.
type Server struct {
	cfg                Config
	listener           net.Listener
	hostKey, clientKey ssh.Signer
	clientSecret       ed25519.PrivateKey
	accepted           atomic.Int64
	stop               context.CancelFunc
	goroutines         sync.WaitGroup
	open               sync.Map // of net.Conn
}

// Start listens on a free port of 127.0.0.1.
func Start(cfg Config) (*Server, error) {
	if cfg.Executor != nil && cfg.Shell != nil {
		return nil, errors.New("sshtest: give either an Executor or a Shell")
	}
	s := &Server{cfg: cfg}
	s.hostKey, _ = NewKey()
	s.clientKey, s.clientSecret = NewKey()
	var err error
	if s.listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	login := s.loginConfig()
	s.goroutines.Go(func() {
		for {
			conn, err := s.listener.Accept()
			if err != nil {
				return
			}
			if s.accepted.Add(1) <= int64(cfg.TurnAway) {
				_ = conn.Close()
				continue
			}
			s.goroutines.Go(func() { s.serve(ctx, conn, login) })
		}
	})
	return s, nil
}

// NewKey returns a new Ed25519 key in both its forms.
func NewKey() (ssh.Signer, ed25519.PrivateKey) {
	seed := make([]byte, ed25519.SeedSize)
	_, _ = rand.Read(seed)
	secret := ed25519.NewKeyFromSeed(seed)
	signer, _ := ssh.NewSignerFromKey(secret) // fails only for other kinds of key
	return signer, secret
}

func (s *Server) loginConfig() *ssh.ServerConfig {
	refused := errors.New("refused")
	login := &ssh.ServerConfig{
		PublicKeyCallback: func(_ ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
			if ssh.FingerprintSHA256(key) != ssh.FingerprintSHA256(s.clientKey.PublicKey()) {
				return nil, refused
			}
			return nil, nil
		},
	}
	if s.cfg.Password != "" {
		login.PasswordCallback = func(_ ssh.ConnMetadata, password []byte) (*ssh.Permissions, error) {
			if string(password) != s.cfg.Password {
				return nil, refused
			}
			return nil, nil
		}
	}
	login.AddHostKey(s.hostKey)
	if s.cfg.Adjust != nil {
		s.cfg.Adjust(login)
	}
	return login
}

func (s *Server) serve(ctx context.Context, conn net.Conn, login *ssh.ServerConfig) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	s.open.Store(conn, nil)
	defer s.open.Delete(conn)
	_, channels, requests, err := ssh.NewServerConn(conn, login)
	if err != nil {
		return
	}
	s.goroutines.Go(func() { ssh.DiscardRequests(requests) })
	var sessions atomic.Int64
	for request := range channels {
		switch kind := request.ChannelType(); {
		case kind == "direct-tcpip" && s.cfg.Dial != nil:
			s.goroutines.Go(func() { s.forward(ctx, request) })
		case kind == "session" && (s.cfg.MaxSessions == 0 || sessions.Load() < int64(s.cfg.MaxSessions)):
			sessions.Add(1)
			s.goroutines.Go(func() {
				defer sessions.Add(-1)
				s.session(ctx, request, hangUp)
			})
		default:
			_ = request.Reject(ssh.Prohibited, "open failed")
		}
	}
}

// Addr returns the address as host:port.
func (s *Server) Addr() string { return s.listener.Addr().String() }

// ClientConfig logs in with a key and checks the host's, both from memory.
func (s *Server) ClientConfig() executor.SSHConfig {
	return executor.SSHConfig{
		Host:        "127.0.0.1",
		Port:        s.listener.Addr().(*net.TCPAddr).Port,
		User:        "deploy",
		Signers:     []ssh.Signer{s.clientKey},
		HostKeys:    []ssh.PublicKey{s.hostKey.PublicKey()},
		AgentSocket: "none",
	}
}

// ClientKey returns the private key that logs in, for tests that need it in a file.
func (s *Server) ClientKey() ed25519.PrivateKey { return s.clientSecret }

// Connections counts the TCP connections so far, whether or not they logged in.
func (s *Server) Connections() int { return int(s.accepted.Load()) }

// Drop cuts the open connections, and goes on listening.
func (s *Server) Drop() {
	for conn := range s.open.Range {
		_ = conn.(net.Conn).Close()
	}
}

// Close stops the server and waits for its commands.
func (s *Server) Close() {
	_ = s.listener.Close()
	s.stop()
	s.goroutines.Wait()
}

package executor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/skeema/knownhosts"
	"golang.org/x/crypto/ssh"
	xknownhosts "golang.org/x/crypto/ssh/knownhosts"
	"golang.org/x/sync/semaphore"

	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
)

// knownHostsMu lets one new key at a time be asked about and written down, so that connections which
// share a jump host ask about it once.
var knownHostsMu = semaphore.NewWeighted(1)

type hostKeyError struct{ error }

func (e *hostKeyError) Unwrap() error { return e.error }

// hostKeyCheck judges the key of one connection.
type hostKeyCheck struct {
	loginTimer
	cfg   *SSHConfig
	name  string // as host:port
	files []string
	known *knownhosts.HostKeyDB
	// unread is why a file that may hold the host's key could not be read.
	unread   error
	accepted atomic.Pointer[ssh.PublicKey]
}

func newHostKeyCheck(p loginTimer, cfg *SSHConfig) (*hostKeyCheck, error) {
	h := &hostKeyCheck{loginTimer: p, cfg: cfg, name: strings.ToLower(cfg.address())}
	if cfg.HostKeyAlias != "" {
		h.name = net.JoinHostPort(cfg.HostKeyAlias, "22")
	}
	if len(cfg.HostKeys) == 0 && cfg.HostKeyChecking != HostKeyOff {
		if h.files = slices.Clone(cfg.KnownHostsFiles); len(h.files) == 0 {
			h.files = []string{"~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts"}
		}
		for i, file := range h.files {
			h.files[i] = input.ExpandHome(file)
		}
	}
	if err := h.load(); p.ctx.Err() != nil {
		return nil, noConnection(context.Cause(p.ctx))
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDenied, err)
	}
	return h, nil
}

func (h *hostKeyCheck) load() (err error) {
	h.unread = nil
	present := slices.DeleteFunc(slices.Clone(h.files), func(file string) bool {
		_, err := os.Stat(file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			h.unread = err
		}
		return err != nil
	})
	h.known, err = input.Load(h.ctx, h.loginTimer.files, present, func() (*knownhosts.HostKeyDB, error) {
		return knownhosts.NewDB(present...)
	})
	if err != nil {
		return fmt.Errorf("reading the known hosts: %w", err)
	}
	return nil
}

// algorithms puts the kinds of key that we can check first: a host has several, and shows one.
func (h *hostKeyCheck) algorithms() []string {
	var certificates, known, others []string
	keys, hasAuthority := slices.Clone(h.cfg.HostKeys), false
	for _, key := range h.known.HostKeys(h.name) {
		if hasAuthority = hasAuthority || key.Cert; !key.Cert {
			keys = append(keys, key.PublicKey)
		}
	}
	for _, algorithm := range slices.Concat([]string{ssh.KeyAlgoED25519}, ssh.SupportedAlgorithms().HostKeys) {
		kind := algorithm
		if strings.HasPrefix(algorithm, "rsa-") {
			kind = ssh.KeyAlgoRSA
		}
		switch {
		case strings.Contains(algorithm, "-cert-"):
			if hasAuthority {
				certificates = append(certificates, algorithm)
			}
		case slices.ContainsFunc(keys, func(k ssh.PublicKey) bool { return k.Type() == kind }):
			known = append(known, algorithm)
		default:
			others = append(others, algorithm)
		}
	}
	return slices.Concat(certificates, known, others)
}

func (h *hostKeyCheck) passed() bool { return h.accepted.Load() != nil }

// check is called at the handshake, and again whenever the session's keys are renewed.
func (h *hostKeyCheck) check(_ string, _ net.Addr, key ssh.PublicKey) error {
	if first := h.accepted.Load(); first != nil && sameKey(*first, key) {
		return nil
	}
	known, err := h.lookUp(key)
	if err == nil && !known {
		err = h.learn(key)
	}
	if err != nil {
		return &hostKeyError{err}
	}
	h.accepted.Store(&key)
	return nil
}

// lookUp fails for a key that contradicts what is known.
func (h *hostKeyCheck) lookUp(key ssh.PublicKey) (known bool, err error) {
	switch {
	case slices.ContainsFunc(h.cfg.HostKeys, func(k ssh.PublicKey) bool { return sameKey(k, key) }):
		return true, nil
	case len(h.cfg.HostKeys) > 0:
		return false, fmt.Errorf("the host's key %s does not match any of the configured host keys: check the address",
			ssh.FingerprintSHA256(key))
	case h.cfg.HostKeyChecking == HostKeyOff:
		return true, nil
	}
	err = h.known.HostKeyCallback()(h.name, &net.TCPAddr{}, key)
	_, revoked := errors.AsType[*xknownhosts.RevokedError](err)
	mismatch, isMismatch := errors.AsType[*xknownhosts.KeyError](err)
	cert, isCert := key.(*ssh.Certificate)
	switch {
	case err == nil:
		return true, nil
	case isCert && !revoked:
		// A certificate that does not hold still carries a key, which may be known by itself.
		if known, _ := h.lookUp(cert.Key); known {
			return true, nil
		}
		return false, fmt.Errorf("the host's certificate is not valid: %w", err)
	case !isMismatch:
		return false, fmt.Errorf("the host's key %s: %w", ssh.FingerprintSHA256(key), err)
	}
	for _, listed := range h.known.HostKeys(h.name) {
		i := slices.IndexFunc(mismatch.Want, func(w xknownhosts.KnownKey) bool { return sameKey(w.Key, listed) })
		if i >= 0 && !listed.Cert {
			return false, fmt.Errorf("the host's key %s differs from the one at %s:%d, so this may be another machine: "+
				"if the change is expected, delete that line",
				ssh.FingerprintSHA256(key), mismatch.Want[i].Filename, mismatch.Want[i].Line)
		}
	}
	return false, nil
}

func (h *hostKeyCheck) learn(key ssh.PublicKey) error {
	defer h.suspend()()
	if err := knownHostsMu.Acquire(h.ctx, 1); err != nil {
		return err
	}
	defer knownHostsMu.Release(1)
	// Another connection may have learnt it meanwhile.
	if err := h.load(); err != nil {
		return err
	}
	if known, err := h.lookUp(key); known || err != nil {
		return err
	}
	if h.unread != nil {
		return fmt.Errorf("cannot tell whether the host's key is new or has changed: %w: "+
			"make that file readable, or use another known_hosts file", h.unread)
	}
	approved := h.cfg.HostKeyChecking == HostKeyAcceptNew
	if !approved && h.cfg.ConfirmHostKey != nil {
		var err error
		if approved, err = h.cfg.ConfirmHostKey(h.ctx, knownhosts.Normalize(h.name), key); err != nil {
			return fmt.Errorf("asking about the host's key: %w", err)
		}
	}
	if !approved {
		return fmt.Errorf("%w (%s %s): add it to %s, or set host key checking to accept-new",
			ErrUnknownHostKey, key.Type(), ssh.FingerprintSHA256(key), h.files[0])
	}
	// As for ssh, a file that cannot be written does not undo the approval.
	_ = h.appendLine(h.files[0], knownhosts.Line([]string{h.name}, key))
	return nil
}

func (h *hostKeyCheck) appendLine(file, line string) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	if old, _ := h.loginTimer.files.ReadFile(h.ctx, file); len(old) > 0 && !bytes.HasSuffix(old, []byte("\n")) {
		line = "\n" + line
	}
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteString(line + "\n")
	return errors.Join(err, f.Close())
}

func sameKey(a, b ssh.PublicKey) bool { return bytes.Equal(a.Marshal(), b.Marshal()) }

package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

var defaultKeyFiles = []string{"~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"}

// keyring is the credentials of one login.
type keyring struct {
	loginTimer
	cfg   *SSHConfig
	agent net.Conn
	// tried and problems explain a login that failed.
	tried    []string
	problems []string
}

func (k *keyring) close() {
	if k.agent != nil {
		_ = k.agent.Close()
	}
}

func (k *keyring) hasOwnKeys() bool { return len(k.cfg.Signers)+len(k.cfg.KeyFiles) > 0 }

// methods puts what was configured first, because sshd hangs up after six failures.
func (k *keyring) methods() []ssh.AuthMethod {
	keys := []ssh.AuthMethod{ssh.PublicKeysCallback(k.signers)}
	if k.cfg.Password == "" {
		return keys
	}
	password := func() string {
		k.tried = append(k.tried, "the password")
		return k.cfg.Password
	}
	passwords := []ssh.AuthMethod{
		ssh.PasswordCallback(func() (string, error) { return password(), nil }),
		ssh.KeyboardInteractive(func(_, _ string, questions []string, echoed []bool) ([]string, error) {
			answers := make([]string, len(questions))
			for i := range answers {
				if !echoed[i] {
					answers[i] = password()
				}
			}
			return answers, nil
		}),
	}
	if k.hasOwnKeys() {
		return append(keys, passwords...)
	}
	return append(passwords, keys...)
}

// signers returns all keys as one list, since the client tries only one list.
func (k *keyring) signers() ([]ssh.Signer, error) {
	held := k.agentKeys()
	files := k.cfg.KeyFiles
	if !k.hasOwnKeys() {
		files = defaultKeyFiles
	}
	certificates := slices.Clone(k.cfg.CertificateFiles)
	keys := slices.Clone(k.cfg.Signers)
	for _, file := range files {
		file = input.ExpandHome(file)
		key, err := k.readKey(file, held)
		switch {
		case err == nil:
			keys, certificates = append(keys, key), append(certificates, file+"-cert.pub")
		case k.hasOwnKeys() || !errors.Is(err, fs.ErrNotExist):
			k.problems = append(k.problems, err.Error())
		}
	}
	switch {
	case k.cfg.IdentitiesOnly:
	case k.hasOwnKeys():
		keys = append(keys, held...)
	default:
		keys = append(held, keys...)
	}

	var offered []ssh.Signer
	for _, key := range slices.Concat(k.certified(keys, certificates), keys) {
		if signerFor(offered, key.PublicKey()) == nil {
			offered = append(offered, key)
		}
	}
	if len(offered) > 0 {
		k.tried = append(k.tried, text.Count(len(offered), "key"))
	}
	return offered, nil
}

func (k *keyring) agentKeys() []ssh.Signer {
	socket := cmp.Or(k.cfg.AgentSocket, os.Getenv("SSH_AUTH_SOCK"))
	if socket == "" || socket == "none" {
		return nil
	}
	k.close()
	conn, err := new(net.Dialer).DialContext(k.ctx, "unix", input.ExpandHome(socket))
	var keys []ssh.Signer
	if err == nil {
		k.agent = conn
		context.AfterFunc(k.ctx, func() { _ = conn.Close() })
		keys, err = agent.NewClient(conn).Signers()
	}
	if err != nil {
		k.problems = append(k.problems, "the SSH agent: "+err.Error())
	}
	return keys
}

func (k *keyring) readKey(file string, held []ssh.Signer) (ssh.Signer, error) {
	pem, err := k.files.ReadFile(k.ctx, file)
	if err != nil {
		return nil, err
	}
	key, err := ssh.ParsePrivateKey(pem)
	if err == nil {
		return key, nil
	}
	// The agent may hold a key that is encrypted, or in hardware, or named by its public half.
	encrypted, isEncrypted := errors.AsType[*ssh.PassphraseMissingError](err)
	public := cmp.Or(k.readPublicKey(file+".pub"), k.readPublicKey(file))
	if isEncrypted && encrypted.PublicKey != nil {
		public = encrypted.PublicKey
	}
	if key := signerFor(held, public); key != nil {
		return key, nil
	}
	switch {
	case !isEncrypted:
		return nil, fmt.Errorf("%s: %w", file, err)
	case k.cfg.Passphrase == nil:
		return nil, fmt.Errorf("%s needs a passphrase: add it to an SSH agent", file)
	case public == nil:
		return k.unlock(file, pem)
	}
	return lockedKey{public, func() (ssh.Signer, error) {
		key, err := k.unlock(file, pem)
		if err != nil {
			k.problems = append(k.problems, err.Error())
		}
		return key, err
	}}, nil
}

func (k *keyring) unlock(file string, pem []byte) (key ssh.Signer, err error) {
	defer k.suspend()()
	passphrase, err := k.cfg.Passphrase(k.ctx, file)
	if err == nil {
		key, err = ssh.ParsePrivateKeyWithPassphrase(pem, []byte(passphrase))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return key, nil
}

func (k *keyring) explain() string {
	s := "there is no key or password that the host accepts"
	if len(k.tried) > 0 {
		s = "the host refused " + strings.Join(slices.Compact(k.tried), " and ")
	}
	if len(k.problems) > 0 {
		s += " (" + strings.Join(k.problems, "; ") + ")"
	}
	return text.Line(s + ": check the user name, and give a key or password that works for it")
}

// lockedKey is decrypted only once the host has said that it would accept the key.
type lockedKey struct {
	public ssh.PublicKey
	unlock func() (ssh.Signer, error)
}

func (l lockedKey) PublicKey() ssh.PublicKey { return l.public }

func (l lockedKey) Sign(rand io.Reader, data []byte) (*ssh.Signature, error) {
	return l.SignWithAlgorithm(rand, data, "")
}

func (l lockedKey) SignWithAlgorithm(rand io.Reader, data []byte, algorithm string) (*ssh.Signature, error) {
	key, err := l.unlock()
	if err != nil {
		return nil, err
	}
	if key, ok := key.(ssh.AlgorithmSigner); ok {
		return key.SignWithAlgorithm(rand, data, algorithm)
	}
	return key.Sign(rand, data)
}

// certified pairs each certificate with its key.
func (k *keyring) certified(keys []ssh.Signer, files []string) (signers []ssh.Signer) {
	for _, file := range files {
		cert, ok := k.readPublicKey(input.ExpandHome(file)).(*ssh.Certificate)
		if !ok {
			continue
		}
		if key := signerFor(keys, cert.Key); key != nil {
			if signer, err := ssh.NewCertSigner(cert, key); err == nil {
				signers = append(signers, signer)
			}
		}
	}
	return signers
}

// readPublicKey returns nil if the file holds none.
func (k *keyring) readPublicKey(file string) ssh.PublicKey {
	line, err := k.files.ReadFile(k.ctx, file)
	if errors.Is(err, input.ErrBudget) {
		k.problems = append(k.problems, err.Error())
	}
	key, _, _, _, _ := ssh.ParseAuthorizedKey(line)
	return key
}

func signerFor(signers []ssh.Signer, public ssh.PublicKey) ssh.Signer {
	for _, signer := range signers {
		if public != nil && sameKey(signer.PublicKey(), public) {
			return signer
		}
	}
	return nil
}

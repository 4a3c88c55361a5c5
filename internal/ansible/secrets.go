package ansible

import (
	"context"
	"errors"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/ansible/vault"
)

// ErrLocked means that something is encrypted and no vault password was given.
var ErrLocked = errors.New("encrypted with Ansible Vault; give --vault-password-file or --ask-vault-pass")

type secrets struct {
	passwords []string
	ask       func() (string, error)
	askErr    error
	// opened saves deriving a group's key again for each of its hosts.
	opened map[string]opened
}

type opened struct {
	content []byte
	err     error
}

// open returns a file's clean text, decrypted if it is a vault.
func (s *secrets) open(file string, raw []byte) (string, error) {
	text, err := data.Clean(file, raw)
	if err != nil || !vault.Is(text) {
		return text, err
	}
	if raw, err = s.decrypt(text); err != nil {
		return "", data.Pos{File: file}.Errorf("%w", err)
	}
	return data.Clean(file, raw)
}

func (s *secrets) decrypt(text string) ([]byte, error) {
	o, done := s.opened[text]
	if !done {
		if o.content, o.err = s.tryPasswords(text); s.opened == nil {
			s.opened = map[string]opened{}
		}
		s.opened[text] = o
	}
	return o.content, o.err
}

func (s *secrets) tryPasswords(text string) ([]byte, error) {
	failure := ErrLocked
	for _, password := range s.passwords {
		content, err := vault.Decrypt(text, password)
		if failure = err; !errors.Is(err, vault.ErrPassword) {
			return content, err
		}
	}
	if s.ask != nil {
		password, err := s.ask()
		if s.ask, s.askErr = nil, err; err == nil {
			s.passwords = append(s.passwords, strings.TrimSpace(password))
			return s.tryPasswords(text)
		}
	}
	if s.askErr != nil {
		return nil, s.askErr
	}
	return nil, failure
}

// ReadPassword returns a file's content or, if the file is a program, its output.
func ReadPassword(ctx context.Context, path string) (string, error) {
	path = data.ExpandHome(path)
	raw, err := []byte(nil), errNotProgram
	if isExecutable(path) {
		raw, err = runScript(ctx, path)
	}
	if errors.Is(err, errNotProgram) {
		raw, err = data.ReadFile(path)
	}
	if err != nil {
		return "", err
	}
	// A password may be random bytes, so it is not decoded as text.
	password := strings.Trim(strings.TrimPrefix(string(raw), "\ufeff"), " \t\r\n\v\f")
	if password == "" {
		return "", data.Pos{File: path}.Errorf("holds no password")
	}
	return password, nil
}

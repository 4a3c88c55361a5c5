package ansible

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/ansible/vault"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
)

// ErrLocked means that something is encrypted and no vault password was given.
var ErrLocked = errors.New("encrypted with Ansible Vault; give --vault-password-file or --ask-vault-pass")

// ErrSOPS means that a value that is needed is encrypted with SOPS.
var ErrSOPS = errors.New("encrypted with SOPS, which this program cannot decrypt")

func isSOPS(value string) bool { return strings.HasPrefix(value, "ENC[AES256_GCM,") }

type secrets struct {
	budget    *input.Budget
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

func (inv *Inventory) readDecrypted(ctx context.Context, path string) (string, error) {
	raw, err := data.ReadFile(ctx, inv.budget, path)
	if err != nil {
		return "", err
	}
	return inv.secrets.open(path, raw)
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
		if err := s.budget.Produce(len(text)); err != nil {
			return nil, err
		}
		content, err := vault.Decrypt(text, password)
		if failure = err; !errors.Is(err, vault.ErrPassword) {
			return content, err
		}
	}
	if s.ask != nil {
		resume := s.budget.Pause()
		password, err := s.ask()
		resume()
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

// VaultID says where one vault password comes from.
type VaultID struct {
	// Label may be empty.
	Label string
	// Source is a file, a program, or "prompt".
	Source string
}

// ParseVaultID reads SOURCE or LABEL@SOURCE.
func ParseVaultID(id string) VaultID {
	if label, source, labelled := strings.Cut(id, "@"); labelled {
		return VaultID{label, source}
	}
	return VaultID{Source: id}
}

// IsPrompt reports whether the password is to be asked for.
func (id VaultID) IsPrompt() bool { return id.Source == "prompt" }

// readVaultPasswords, as Ansible does, goes on without a source that fails if another works. A
// team's ansible.cfg may list identities that not every member has.
func (inv *Inventory) readVaultPasswords(ctx context.Context, o Options) error {
	s := inv.secrets
	s.ask = o.AskVaultPassword
	var ids []VaultID
	for _, id := range o.VaultIDs {
		ids = append(ids, ParseVaultID(id))
	}
	for _, file := range o.VaultPasswordFiles {
		ids = append(ids, VaultID{"default", file})
	}
	var failure error
	for i, id := range ids {
		var password string
		var err error
		switch prompt := id.IsPrompt() && i < len(o.VaultIDs); {
		case prompt && o.AskVaultID == nil:
			continue
		case prompt:
			resume := s.budget.Pause()
			password, err = o.AskVaultID(id.Label)
			resume()
		default:
			password, err = id.read(ctx, s.budget)
		}
		switch {
		case err == nil:
			s.passwords = append(s.passwords, strings.Trim(password, blanks))
		case ctx.Err() != nil || errors.Is(err, input.ErrBudget):
			return err
		default:
			failure = cmp.Or(failure, err)
			inv.warnings = append(inv.warnings, fmt.Sprintf("a vault password was skipped: %v", err))
		}
	}
	if len(s.passwords) > 0 {
		return nil
	}
	return failure
}

// ReadOrRun returns a file's content or, if the file is a program, its output.
func ReadOrRun(ctx context.Context, b *input.Budget, path string, args ...string) ([]byte, error) {
	if isExecutable(path) {
		if raw, err := runScript(ctx, b, path, args...); !errors.Is(err, errNotProgram) {
			return raw, err
		}
	}
	return data.ReadFile(ctx, b, path)
}

const blanks = " \t\r\n\v\f"

func (id VaultID) read(ctx context.Context, b *input.Budget) (string, error) {
	path := data.ExpandHome(id.Source)
	var args []string
	// A client script holds several passwords, and is told which one is wanted.
	if id.Label != "" && strings.HasSuffix(strings.TrimSuffix(path, filepath.Ext(path)), "-client") {
		args = []string{"--vault-id", id.Label}
	}
	raw, err := ReadOrRun(ctx, b, path, args...)
	if err != nil {
		return "", err
	}
	// A password may be random bytes, so it is not decoded as text.
	password := strings.Trim(strings.TrimPrefix(string(raw), "\ufeff"), blanks)
	if password == "" {
		return "", data.Pos{File: path}.Errorf("contains no password")
	}
	return password, nil
}

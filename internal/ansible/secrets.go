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

// readDecrypted returns a file's clean text, decrypted if it is a vault.
func (inv *Inventory) readDecrypted(ctx context.Context, path string) (string, error) {
	text, err := data.ReadText(ctx, inv.budget, path)
	if err != nil || !vault.Is(text) {
		return text, err
	}
	content, err := inv.decrypt(text)
	if err != nil {
		return "", data.FileError(path, err)
	}
	return data.Clean(path, []byte(content))
}

// decrypt remembers its results, to save deriving a group's key again for each of its hosts.
func (inv *Inventory) decrypt(text string) (string, error) {
	r, done := inv.decrypted[text]
	if !done {
		content, err := inv.tryPasswords(text)
		r = textResult{string(content), err}
		inv.decrypted[text] = r
	}
	return r.text, r.err
}

func (inv *Inventory) tryPasswords(text string) ([]byte, error) {
	failure := ErrLocked
	for _, password := range inv.vaultPasswords {
		if err := inv.budget.Produce(len(text)); err != nil {
			return nil, err
		}
		content, err := vault.Decrypt(text, strings.Trim(password, blanks))
		if !errors.Is(err, vault.ErrPassword) {
			return content, err
		}
		failure = err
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
func (inv *Inventory) readVaultPasswords(ctx context.Context, s Settings) error {
	var ids []VaultID
	for _, given := range s.VaultIDs {
		if id := ParseVaultID(given); !id.IsPrompt() {
			ids = append(ids, id)
		}
	}
	for _, file := range s.VaultPasswordFiles {
		ids = append(ids, VaultID{"default", file})
	}
	var failure error
	for _, id := range ids {
		switch password, err := id.read(ctx, inv.budget); {
		case err == nil:
			inv.vaultPasswords = append(inv.vaultPasswords, password)
		case ctx.Err() != nil || errors.Is(err, input.ErrBudget):
			return err
		default:
			failure = cmp.Or(failure, err)
			inv.warnings = append(inv.warnings, fmt.Sprintf("a vault password was skipped: %v", err))
		}
	}
	if len(inv.vaultPasswords) > 0 {
		return nil
	}
	return failure
}

// ReadOrRun returns a file's content or, if the file is a program, its output.
func ReadOrRun(ctx context.Context, b *input.Budget, path string, args ...string) ([]byte, error) {
	if raw, err := runScript(ctx, b, path, args...); !errors.Is(err, errNotProgram) {
		return raw, err
	}
	return data.ReadFile(ctx, b, path)
}

const blanks = " \t\r\n\v\f"

func (id VaultID) read(ctx context.Context, b *input.Budget) (string, error) {
	path := input.ExpandHome(id.Source)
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

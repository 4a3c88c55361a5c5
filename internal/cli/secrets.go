package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// takeSettings lets ansible.cfg and the environment stand in for the flags about passwords.
func (f *flags) takeSettings(s ansible.Settings) {
	if !f.askPass && f.passwordFile == "" {
		f.askPass, f.passwordFile = s.AskPass, s.ConnectionPasswordFile
	}
	if !f.askBecomePass && f.becomePasswordFile == "" {
		f.askBecomePass, f.becomePasswordFile = s.AskBecomePass, s.BecomePasswordFile
	}
	f.askVaultPass = f.askVaultPass || s.AskVaultPass && len(f.cfg.VaultPasswordFiles)+len(f.cfg.VaultIDs) == 0
}

func (a *app) askVaultPasswords(ctx context.Context, ids []string) error {
	var questions []string
	for _, given := range ids {
		if id := ansible.ParseVaultID(given); id.IsPrompt() {
			questions = append(questions, "Vault password ("+text.Line(cmp.Or(id.Label, "default"))+"): ")
		}
	}
	if a.askVaultPass {
		questions = append(questions, "Vault password: ")
	}
	for _, question := range ansible.Unique(questions) {
		password, err := a.asker.secret(ctx, question)
		if err != nil {
			return err
		}
		a.cfg.VaultPasswords = append(a.cfg.VaultPasswords, password)
	}
	return nil
}

// gatherSecrets asks for the passwords that flags and ansible.cfg call for, and says how to ask for the rest.
func (a *app) gatherSecrets(ctx context.Context) error {
	settings, err := readInput(ctx, a.console, "ansible.cfg", func(ctx context.Context) (ansible.Settings, error) {
		return ansible.ReadSettings(ctx, input.From(ctx))
	})
	if err != nil {
		return usagef("%w", err)
	}
	a.takeSettings(settings)
	a.inventories = settings.Inventories
	if err := a.askVaultPasswords(ctx, slices.Concat(settings.VaultIDs, a.cfg.VaultIDs)); err != nil {
		return usagef("the vault password: %w", err)
	}
	if a.listHosts {
		return nil
	}
	if a.cfg.Password, err = a.password(ctx, a.askPass, a.passwordFile, "SSH password: "); err != nil {
		return usagef("the SSH password: %w", err)
	}
	question := "sudo password: "
	if a.askPass {
		question = "sudo password (empty for the SSH password): "
	}
	if a.cfg.BecomePassword, err = a.password(ctx, a.askBecomePass, a.becomePasswordFile, question); err != nil {
		return usagef("the sudo password: %w", err)
	}
	if a.askPass && a.askBecomePass && a.cfg.BecomePassword == "" {
		a.cfg.BecomePassword = a.cfg.Password
	}
	if a.asker.terminal {
		keys := &keyQuestions{asker: a.asker, command: ctx, answers: map[string]string{}}
		a.cfg.Passphrase = keys.passphrase
		if a.hostKeyChecking != "strict" {
			a.cfg.ConfirmHostKey = keys.confirmHostKey
		}
	}
	return nil
}

func (a *app) password(ctx context.Context, ask bool, file, question string) (string, error) {
	switch {
	case ask || file == "-":
		return a.asker.secret(ctx, question)
	case file == "":
		return "", nil
	}
	return readInput(ctx, a.console, file, func(ctx context.Context) (string, error) { return readPassword(ctx, file) })
}

func readPassword(ctx context.Context, file string) (string, error) {
	content, err := ansible.ReadOrRun(ctx, input.From(ctx), file)
	password := strings.TrimRight(strings.TrimPrefix(string(content), "\ufeff"), "\r\n")
	if err == nil && (password == "" || strings.ContainsAny(password, "\n\x00")) {
		err = fmt.Errorf("%s must contain one line of UTF-8 text, the password", file)
	}
	return password, err
}

// keyQuestions asks about each key once, however many connections need it.
type keyQuestions struct {
	asker *asker
	// A question lasts as long as the command, not the connection that raised it: a read from the
	// terminal cannot be taken back, and would swallow the next answer.
	command context.Context
	mu      sync.Mutex
	answers map[string]string
}

func (k *keyQuestions) once(connection context.Context, question string, ask func() (string, error)) (string, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if answer, ok := k.answers[question]; ok {
		return answer, nil
	}
	if err := connection.Err(); err != nil {
		return "", err
	}
	answer, err := ask()
	if err == nil {
		k.answers[question] = answer
	}
	return answer, err
}

func (k *keyQuestions) confirmHostKey(ctx context.Context, host string, key ssh.PublicKey) (bool, error) {
	question := fmt.Sprintf("The host %s is not known. Its %s key is\n  %s\nType 'yes' to trust it: ",
		text.Line(host), key.Type(), ssh.FingerprintSHA256(key))
	answer, err := k.once(ctx, question, func() (string, error) {
		answer, err := k.asker.line(k.command, question)
		if answer = strings.TrimSpace(answer); answer == "yes" {
			k.asker.unlocked.Add(1)
		}
		return answer, err
	})
	return answer == "yes", err
}

func (k *keyQuestions) passphrase(ctx context.Context, file string) (string, error) {
	question := fmt.Sprintf("Passphrase for %s: ", text.Line(file))
	return k.once(ctx, question, func() (passphrase string, err error) {
		pem, err := readInput(ctx, k.asker.console, file, func(ctx context.Context) ([]byte, error) {
			return input.From(ctx).ReadFile(ctx, file)
		})
		for tries := 0; err == nil && tries < 3; tries++ {
			if passphrase, err = k.asker.secret(k.command, question); passphrase == "" {
				break
			}
			if _, wrong := ssh.ParseRawPrivateKeyWithPassphrase(pem, []byte(passphrase)); wrong == nil {
				k.asker.unlocked.Add(1)
				break
			}
		}
		return passphrase, err
	})
}

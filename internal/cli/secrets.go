package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/kubenoderemove/kube-noderemove/internal/text"
)

// gatherSecrets asks for the passwords that flags call for, and says how to ask for the rest.
func (a *app) gatherSecrets(ctx context.Context) (err error) {
	if a.askVaultPass {
		password, err := a.asker.secret(ctx, "Vault password: ")
		if err != nil {
			return usagef("the vault password: %w", err)
		}
		a.cfg.VaultPassword = func() (string, error) { return password, nil }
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
		if a.hostKeyChecking.value != "strict" {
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
	return readInput(ctx, a.console, file, func(context.Context) (string, error) { return readPassword(file) })
}

func readPassword(file string) (string, error) {
	f, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer f.Close()
	const most = 4096
	content, err := io.ReadAll(io.LimitReader(f, most+1))
	password := strings.TrimRight(strings.TrimPrefix(string(content), "\ufeff"), "\r\n")
	if err == nil && (password == "" || len(content) > most || strings.ContainsAny(password, "\n\x00")) {
		err = fmt.Errorf("%s must hold one line of UTF-8 text, the password", file)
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
		pem, err := readInput(ctx, k.asker.console, file, func(context.Context) ([]byte, error) { return os.ReadFile(file) })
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

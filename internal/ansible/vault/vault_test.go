package vault

import (
	"errors"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/ansibletest"
)

const content = "bin_dir: /opt/sealed\n"

func TestDecrypt(t *testing.T) {
	file := ansibletest.VaultFile
	for name, c := range map[string]struct {
		text, password, want string
		err                  error
	}{
		"a file":             {file, "pw", content, nil},
		"a labelled value":   {strings.TrimPrefix(ansibletest.VaultValue, "!vault |"), "pw", "hunter2", nil},
		"CRLF":               {strings.ReplaceAll(file, "\n", "\r\n"), "pw", content, nil},
		"the wrong password": {file, "px", "", ErrPassword},
		"a changed byte":     {strings.Replace(file, "\n633730", "\n633731", 1), "pw", "", ErrPassword},
		"cut short":          {file[:120], "pw", "", ErrDamaged},
		"another cipher":     {strings.Replace(file, "AES256", "AES", 1), "pw", "", ErrDamaged},
	} {
		if got, err := Decrypt(c.text, c.password); string(got) != c.want || !errors.Is(err, c.err) {
			t.Errorf("%s: got %q, %v; want %q, %v", name, got, err, c.want, c.err)
		}
	}
}

func FuzzDecrypt(f *testing.F) {
	f.Add(ansibletest.VaultFile)
	f.Add("$ANSIBLE_VAULT;1.1;AES256\n0a0a")
	f.Add("$ANSIBLE_VAULT;")
	f.Fuzz(func(t *testing.T, text string) {
		ansibletest.WithinBudget(t, func(*input.Budget) {
			if got, err := Decrypt(text, "pw"); err == nil && string(got) != content {
				t.Errorf("a forged envelope opened as %q", got)
			}
		})
	})
}

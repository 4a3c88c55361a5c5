// Package ansibletest sets up inventories for tests.
package ansibletest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
)

// These two were written by ansible-vault, with the password VaultPassword.
const (
	VaultPassword = "pw"
	// VaultFile is in format 1.1, and holds the line "bin_dir: /opt/sealed".
	VaultFile = `$ANSIBLE_VAULT;1.1;AES256
38316234383939633863336462303033303334633538373635393439393730333938656337383433
6535636337656232356432663065366332646233313137660a636638316630313434366462636530
32333331316363323935306635303631646262653632636435333734363532303331373234653230
3665356566333439390a616534373934646237386262613465613338333832376262626132343833
63373066343261613933336235646165626630353233616265323733316265623265
`
	// VaultValue is an inline value in format 1.2, for a key that is not indented. It holds "hunter2".
	VaultValue = `!vault |
  $ANSIBLE_VAULT;1.2;AES256;prod
  63333532333032383231383365343832346632323939376366623235663935376665613739356130
  6631613439346633313664646336663663626631366630340a663661663339343264323162393235
  32326335626465633936383137316164666566346431393366653137393933346233633261313337
  3430353063343133350a653462633739653065333434643839343365346437363037343661386361
  3161
`
)

// Enter makes a directory of the files in a txtar archive the working and the home directory, and
// hides the user's own Ansible settings. A file that starts with #! is made executable.
func Enter(t testing.TB, archive string) {
	t.Helper()
	dir := t.TempDir()
	t.Chdir(dir)
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "ANSIBLE_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HOME", dir)
	t.Setenv("USERPROFILE", dir)
	// These two keep /etc/ansible and /etc/ssh from being read.
	const home = "-- .ansible.cfg --\n[ssh_connection]\nssh_args = -F ~/.ssh/config\n-- .ssh/config --\n"
	for _, f := range txtar.Parse([]byte(home + archive)).Files {
		mode := os.FileMode(0o600)
		if strings.HasPrefix(string(f.Data), "#!") {
			mode = 0o700
		}
		if err := os.MkdirAll(filepath.Dir(f.Name), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(f.Name, f.Data, mode); err != nil {
			t.Fatal(err)
		}
	}
}

// WantError fails the test unless there is an error that holds each of the parts.
func WantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

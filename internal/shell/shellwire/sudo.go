package shellwire

import "al.essio.dev/pkg/shellescape"

// SudoBanner is what the script of [Program.Sudo] prints to standard error before all else.
const SudoBanner = "noderemove: changing user\n"

// SudoMissing is its exit status on a host without sudo.
const SudoMissing = 127

// The password is tried alone first: after a wrong one, sudo would take the lines of the program for
// further tries, and lock the account. Whether or not sudo then reads it, the shell behind sudo skips
// to the blank line that follows it.
const sudoLogin = `
printf '` + SudoBanner + `' >&2
unset password; IFS= read -r password
set --
if [ "$(id -u)" != "$(id -u -- "$user" 2>/dev/null)" ]; then
  command -v sudo >/dev/null || exit 127
  if [ -n "$password" ]; then
    set -- sudo -H -S -p '' -u "$user" --
    printf '%s\n' "$password" | "$@" /bin/sh -c : || exit 1
  else
    set -- sudo -H -n -u "$user" --
  fi
fi
`

const sudoShell = `"$@" /bin/sh -c 'while IFS= read -r l && [ -n "$l" ]; do :; done; ` + Shell + `'`

// The login user may not signal what sudo starts. So a sleep holds the program's input open, and
// the program stops its script when that input ends.
const sudoScript = sudoLogin + `{ sleep 2147483647 & echo $!; printf '%s\n\n' "$password"; cat; wait; } 2>/dev/null | {
  read -r holder
  ` + sudoShell + `
  status=$?
  kill "$holder" 2>/dev/null
  exit "$status"
}
`

// sudo's secure_path often lacks /usr/local/bin, and a user's own PATH the sbin directories.
const widenPath = `export PATH="${PATH:+$PATH:}/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"`

// Sudo returns a script and its input that run p as user. The password must be a single line.
func (p Program) Sudo(user, password string) (script string, stdin []byte) {
	script, header := sudoScript, password+"\n"
	if p.Streams {
		script, header = sudoLogin+sudoShell, header+header+"\n"
	}
	return "user=" + shellescape.Quote(user) + script, append([]byte(header), p.encode(widenPath, "read -r _")...)
}

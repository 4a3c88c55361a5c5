// Package shellwire carries a script and its input to a POSIX shell over that shell's standard
// input, and tells the script's output from whatever else the login prints. Nothing travels in a
// command line, so neither the login shell's quoting rules nor the process list come into it.
package shellwire

import (
	"crypto/rand"
	"fmt"
	"strings"
)

// Shell starts the shell that reads a [Program]. It means the same in sh, csh and fish.
const Shell = "exec /bin/sh -s"

// Program is a script with its input.
type Program struct {
	Name   string
	Script string
	Stdin  []byte
	// Mark frames the script's output.
	Mark Mark
	// Streams makes the script read the shell's own input, in place of Stdin. Send that input only after
	// the script has begun, because the shell reads ahead. Only the end of the input stops such a script.
	Streams bool
}

// New returns a program with a mark of its own.
func New(name, script string, stdin []byte) Program {
	return Program{Name: name, Script: script, Stdin: stdin, Mark: Mark(rand.Text())}
}

// Encode returns the text for [Shell]. A line that is sent after it stops the script and its
// children. The end of input does not: a command must not die half way because a connection did.
func (p Program) Encode() []byte { return p.encode("", "read -r _ || exit") }

// The braces make the shell read all of the program before it runs any.
//
// The watcher freezes the script's descendants as it finds them, so that none can fork out of
// sight, and follows parents rather than the process group, which timeout(1) leaves. The group is
// signalled as well, for orphans, but only if this shell leads it.
//
// The trap comes after the watcher has started. A child has its parent's handler until it first runs,
// so the watcher of a short script would lose the signal that ends it.
const layout = `{
# '%s'
# '%s'
_script() { printf '%s'; }
_stdin() { printf '%s'; }
%s
_freeze() {
  for _child in $(grep -ls "^PPid:[[:space:]]*$1\$" /proc/[0-9]*/status); do
    _child=${_child#/proc/}; _child=${_child%%/status}
    [ "$_child" = "$_self" ] || { kill -s STOP "$_child"; echo "$_child"; _freeze "$_child"; }
  done
}
exec 3<&0
{
  %s
  trap '' TERM
  read -r _self _ </proc/self/stat
  _all="$(_freeze $$) -$$"
  kill -s TERM -- $_all; kill -s CONT -- $_all
  sleep 2
  kill -s KILL -- $(_freeze $$) $_all
} <&3 >/dev/null 2>&1 &
_watcher=$!
trap : TERM
exec 3<&-
echo %[7]s; echo %[7]s >&2
_stdin 2>/dev/null | (eval "$(_script)")
_status=$?
kill "$_watcher" 2>/dev/null
echo "%[8]s$_status"; echo "%[8]s$_status" >&2
exit "$_status"
} # end
`

const streamingLayout = `{
_script() { printf '%s'; }
%s
echo %[3]s; echo %[3]s >&2
(eval "$(_script)")
_status=$?
echo "%[4]s$_status"; echo "%[4]s$_status" >&2
exit "$_status"
} # end
`

func (p Program) encode(setup, awaitStop string) []byte {
	if p.Streams {
		return fmt.Appendf(nil, streamingLayout, escape(p.Script), setup, p.Mark.begin(), p.Mark.end())
	}
	return fmt.Appendf(nil, layout, p.Mark, escape(p.Name), escape(p.Script), escape(string(p.Stdin)),
		setup, awaitStop, p.Mark.begin(), p.Mark.end())
}

// escape writes s as a format for printf that fits on one line between single quotes.
func escape(s string) []byte {
	out := make([]byte, 0, len(s)+len(s)/4)
	for i, c := range []byte(s) {
		if c < ' ' || c > '~' || strings.IndexByte(`'"\%`, c) >= 0 || (i == 0 && c == '-') {
			out = append(out, '\\', '0'+c>>6, '0'+c>>3&7, '0'+c&7)
		} else {
			out = append(out, c)
		}
	}
	return out
}

package reset

import (
	"embed"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
)

//go:embed scripts/*.sh
var scripts embed.FS

// lockWait is how long a command waits for one that an earlier run left behind.
const lockWait = 2 * time.Minute

// environment comes before every script. A login's PATH often lacks sbin, a proxy must not catch
// calls to local sockets, and a working directory could keep a mount busy.
const environment = `export LC_ALL=C PATH="/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:$PATH:/opt/bin"
export http_proxy= https_proxy= all_proxy= no_proxy= HTTP_PROXY= HTTPS_PROXY= ALL_PROXY= NO_PROXY=
unset CDPATH
cd /
`

// call is a function of the scripts, with its arguments. It is the only way for text to reach them.
type call []string

func (c call) String() string { return shellescape.QuoteCommand(c) }

// section is a list of calls, with the file that defines their functions.
type section struct {
	// file, in scripts/, defines the functions that common.sh does not.
	file  string
	calls []call
	// wrapper, if set, is a command that runs the calls in a shell of their own.
	wrapper call
}

// script is one round trip to the host. An action's script ends by reading what the next action
// needs to know, which saves that action a round trip.
type script struct {
	sections []section
	// lock takes the host's lock. It is nil for a script that must leave no trace.
	lock  call
	limit time.Duration
	input []byte
	// impatient scripts get no time on top of limit to wait for the lock.
	impatient bool
}

func library(file string) string {
	source, err := scripts.ReadFile("scripts/" + file)
	if err != nil {
		panic(err) // the names are constants
	}
	// A checkout on Windows may have turned the line ends.
	return strings.ReplaceAll(string(source), "\r\n", "\n")
}

func (s script) String() string {
	common := "set -eu\n" + library("common.sh")
	var b strings.Builder
	b.WriteString(environment + common)
	if s.lock != nil {
		b.WriteString(s.lock.String() + "\n")
	}
	for _, section := range s.sections {
		body := section.body()
		if section.wrapper != nil {
			// A pipe, because one argument of a command holds no more than 128 KiB.
			body = fmt.Sprintf("%s | %s %s\n", call{"printf", "%s", common + body}, section.wrapper, call{"sh", "-c", `eval "$(cat)"`})
		}
		b.WriteString(body)
	}
	return b.String()
}

func (s section) body() string {
	var b strings.Builder
	b.WriteString(library(s.file) + "# calls\n")
	for _, c := range s.calls {
		b.WriteString(c.String() + "\n")
	}
	return b.String() + "say end\n"
}

func seconds(d time.Duration) string { return strconv.Itoa(int((d + time.Second - 1) / time.Second)) }

// record is what one call of say printed.
type record struct {
	kind   string
	fields []string
}

func (r record) field(i int) string {
	if i < len(r.fields) {
		return r.fields[i]
	}
	return ""
}

func (r record) from(i int) []string { return r.fields[min(i, len(r.fields)):] }

// parseRecords returns the whole records. Each section that was not cut short ends with "end".
func parseRecords(output []byte) []record {
	words := strings.Split(string(output), "\x00")
	words = words[:len(words)-1]
	var records []record
	for len(words) > 0 {
		n, err := strconv.Atoi(words[0])
		if err != nil || n < 1 || n >= len(words) {
			break
		}
		records = append(records, record{words[1], words[2 : n+1]})
		words = words[n+1:]
	}
	return records
}

// failure is the error that a record stands for, if it came from fail.
func (r record) failure() error {
	switch r.kind {
	case "problem":
		return errors.New(r.field(0))
	case "locked":
		return fmt.Errorf("waited %s for a command of an earlier run, which is still running on the host: %s", lockWait, r.field(0))
	case "mount-hung":
		return &MountError{Paths: r.fields, Hung: true}
	case "mount-present":
		return &MountError{Paths: []string{unescapeMount(r.field(0))}}
	}
	return nil
}

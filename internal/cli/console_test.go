package cli

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// screen is a terminal that knows the console's way of erasing lines.
type screen struct {
	strings.Builder
	*console
}

func newScreen(width, height int, coloured bool) *screen {
	s := &screen{}
	out := stream{Writer: &s.Builder, box: &outbox{}, terminal: true, smart: true, coloured: coloured, size: func() (int, int) { return width, height }}
	s.console = &console{out: out, err: out}
	return s
}

var erase = regexp.MustCompile("\r\x1b\\[([0-9]+)A\x1b\\[J")

func (s *screen) shown() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := strings.NewReplacer("\x1b[?7l", "", "\x1b[?7h", "").Replace(s.String())
	for {
		at := erase.FindStringSubmatchIndex(all)
		if at == nil {
			return all
		}
		n, _ := strconv.Atoi(all[at[2]:at[3]])
		lines := strings.SplitAfter(all[:at[0]], "\n")
		all = strings.Join(lines[:len(lines)-1-n], "") + all[at[1]:]
	}
}

func TestLiveViewShowsWhatIsAwaitedAndLeavesOnlyWhatEnded(t *testing.T) {
	for _, coloured := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			s := newScreen(80, 24, coloured)
			show := startBoard(s.console, []noderemove.Target{{Name: "w1"}})
			send := func(e noderemove.Event) {
				e.Time, e.Node, e.Step = time.Now(), "w1", noderemove.StepDrain
				show.handle(e)
			}
			send(noderemove.Event{Kind: noderemove.EventStarted})
			send(noderemove.Event{Kind: noderemove.EventProgress, Progress: &drain.Progress{Left: 1, Total: 4, Blockers: []drain.Blocker{
				{Pod: drain.Pod{Namespace: "a", Name: "db"}, Cause: drain.CauseAdmission, Detail: "no\x1b[2J"},
			}}})
			time.Sleep(2050 * time.Millisecond)
			if got := s.shown(); !strings.Contains(got, "2.0s  1 of 4 pods left\n    - ") || !strings.Contains(got, `no\x1b[2J`) {
				t.Errorf("while waiting:\n%s", got)
			}
			send(noderemove.Event{Kind: noderemove.EventFinished, Status: noderemove.StatusDone, Duration: 2 * time.Second, Message: "4 pods evicted"})
			show.stop()
			got := s.shown()
			if want := "\n✓ w1 drain          2.0s  4 pods evicted\n"; text.Unpainted(got) != want || (got != want) != coloured {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestFooterFitsTheTerminal(t *testing.T) {
	s := newScreen(20, 5, false)
	s.setFooter([]string{"one", strings.Repeat("long ", 9), "three", "four", "five"})
	if got, want := s.shown(), "one\nlong long long lo...\n  and 3 more lines\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOutputWaitsForAnOpenQuestion(t *testing.T) {
	s := newScreen(80, 24, false)
	s.setFooter([]string{"busy"})
	resume := s.pauseFor("Sure? ")
	s.print(s.out, "news")
	s.setFooter([]string{"still busy"})
	asking := s.shown()
	resume(false)
	if got, want := fmt.Sprint(asking, "|", s.shown()), "Sure? |Sure? \nnews\nstill busy\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

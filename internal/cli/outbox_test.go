package cli

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

func TestAStoppedReaderCostsBoundedMemoryAndStillGetsTheEnd(t *testing.T) {
	for _, view := range []string{"plain", "live", "log"} {
		synctest.Test(t, func(t *testing.T) {
			r, w := io.Pipe()
			box := &outbox{}
			s := stream{Writer: queued{box, w}, box: box, smart: view == "live", size: func() (int, int) { return 0, 0 }}
			a := &app{console: &console{out: s, err: s}}
			show, log := a.newProgress(&noderemove.Plan{}), slog.New(slog.NewTextHandler(logWriter{a.console}, nil))
			show.handle(noderemove.Event{Kind: noderemove.EventStarted, Step: noderemove.StepDrain})
			for i := range 1000 {
				message := strconv.Itoa(i) + strings.Repeat("x", 4000)
				if time.Sleep(time.Second); view == "log" {
					log.Info(message)
				} else {
					show.handle(noderemove.Event{Kind: noderemove.EventWarning, Step: noderemove.StepDrain, Message: message})
				}
			}
			show.stop()
			if box.backlog() > maxBacklog+8000 {
				t.Errorf("%s: %d bytes are held", view, box.backlog())
			}
			go func() {
				a.finish(exitFailed, errors.New("the last word"))
				a.console.flush()
				w.Close()
			}()
			time.Sleep(time.Hour)
			if all, _ := io.ReadAll(r); !strings.Contains(string(all), "the last word") || !strings.Contains(string(all), "read too slowly") {
				t.Errorf("%s: the output ends with %q", view, all[max(0, len(all)-200):])
			}
		})
	}
}

func TestInputThatNeverComesHasADeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		defer w.Close()
		s, start := newScreen(80, 24, false), time.Now()
		a := &asker{console: s.console, lines: bufio.NewScanner(r)}
		for range 2 {
			if _, err := a.line(t.Context(), "Sure? "); !errors.Is(err, errNoInput) || time.Since(start) != inputTimeout {
				t.Errorf("a question: %v after %s", err, time.Since(start))
			}
		}
		_, err := readInput(t.Context(), s.console, "a pipe", func(context.Context) ([]byte, error) { return io.ReadAll(r) })
		if err == nil || !strings.Contains(err.Error(), "a pipe") || !strings.Contains(s.shown(), "Waiting to read a pipe.") {
			t.Errorf("a file: %v, after %q", err, s.shown())
		}
	})
}

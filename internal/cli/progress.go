package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// progress shows a run's events.
type progress struct {
	handle func(noderemove.Event)
	stop   func()
}

// live is false under -vv, whose logs would break into the footer.
func (a *app) live() bool { return a.console.out.smart && !a.json() && a.verbosity < 2 }

func (a *app) newProgress(plan *noderemove.Plan) progress {
	if a.json() {
		return progress{func(e noderemove.Event) {
			if a.console.hasRoom(a.console.out) {
				a.writeLine(e)
			}
		}, func() {}}
	}
	view := plainLines(a.console)
	if a.live() {
		view = startBoard(a.console, plan.Targets)
	}
	return progress{func(e noderemove.Event) {
		switch blocked, isBlocked := errors.AsType[*drain.BlockedError](e.Err); {
		case e.Finding != nil && slices.ContainsFunc(plan.Findings, e.Finding.IsSameAs):
			return
		case e.Finding != nil:
			a.newCodes = append(a.newCodes, e.Finding.Code)
			e.Message = "[" + e.Finding.Code + "] " + e.Message
		case e.Status == noderemove.StatusFailed:
			e.Message = "" // The error follows the summary, where it is not scrolled away.
		case isBlocked && a.verbosity == 0: // The progress has said what it waits for.
			e.Message = strings.Replace(e.Message, blocked.Error(), "the time is up", 1)
		}
		view.handle(e)
	}, view.stop}
}

// plainLines is the view for a pipe. It leaves out the steps that the plan has shown to be skipped.
func plainLines(c *console) progress {
	last := map[string]string{}
	return progress{func(e noderemove.Event) {
		if line := e.String(); line != last[e.Node] && e.Status != noderemove.StatusSkipped && c.hasRoom(c.out) {
			last[e.Node] = line
			c.write(c.out, e.Time.Format(time.TimeOnly)+" "+line+"\n")
		}
	}, func() {}}
}

// board is the live view: a line that stays for each step that has ended, and below them what each
// node is doing now.
type board struct {
	console   *console
	mu        sync.Mutex
	running   []activity
	nameWidth int
	begun     bool
}

type activity struct {
	since  time.Time
	latest noderemove.Event
}

func startBoard(c *console, targets []noderemove.Target) progress {
	b := &board{console: c}
	for _, target := range targets {
		b.nameWidth = max(b.nameWidth, text.Columns(text.Line(target.Name)))
	}
	done := make(chan struct{})
	var ticking sync.WaitGroup
	ticking.Go(func() {
		for tick := time.Tick(100 * time.Millisecond); ; {
			select {
			case <-done:
				c.setFooter(nil)
				return
			case now := <-tick:
				b.mu.Lock()
				if b.begun {
					c.setFooter(b.footer(now))
				}
				b.mu.Unlock()
			}
		}
	})
	return progress{b.handle, func() { close(done); ticking.Wait() }}
}

func (b *board) handle(e noderemove.Event) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.begun {
		b.begun = true
		b.console.write(b.console.out, "\n")
	}
	i := slices.IndexFunc(b.running, func(a activity) bool { return a.latest.Node == e.Node && a.latest.Step == e.Step })
	switch {
	case e.Kind == noderemove.EventWarning:
	case e.Kind == noderemove.EventFinished && i >= 0:
		b.running = slices.Delete(b.running, i, i+1)
		b.console.setFooter(b.footer(e.Time))
	case i >= 0:
		b.running[i].latest = e
	case e.Kind == noderemove.EventStarted:
		b.running = append(b.running, activity{e.Time, e})
	}
	if line := b.permanentLine(e); line != "" && b.console.hasRoom(b.console.out) {
		b.console.print(b.console.out, line)
	}
}

// permanentLine returns the line that an event leaves on the screen, if any.
func (b *board) permanentLine(e noderemove.Event) string {
	out := b.console.out
	switch {
	case e.Kind == noderemove.EventWarning || e.Kind == noderemove.EventRetrying:
		return b.row(out.paint(yellow, "!"), e, "", e.Message)
	case e.Status == noderemove.StatusDone:
		return b.row(out.paint(green, "✓"), e, seconds(e.Duration), e.Message)
	case e.Status == noderemove.StatusFailed:
		return b.row(out.paint(red, "✗"), e, seconds(e.Duration), "failed")
	case e.Status == noderemove.StatusAlreadyDone:
		return b.row(out.paint(faint, "✓"), e, "", cmp.Or(e.Message, "already done"))
	}
	return ""
}

func (b *board) row(sign string, e noderemove.Event, took, message string) string {
	row := fmt.Sprintf("%s %-*s %-12s %6s  %s", sign, b.nameWidth, text.Line(e.Node), e.Step, took, text.Line(message))
	return strings.TrimRight(row, " ")
}

const mostBlockers = 3

func (b *board) footer(now time.Time) (lines []string) {
	spinner := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
	sign := string(spinner[now.UnixMilli()/100%int64(len(spinner))])
	width, _ := b.console.out.size()
	for _, a := range b.running {
		e, took := a.latest, seconds(now.Sub(a.since))
		if e.Progress == nil || len(e.Progress.Blockers) == 0 {
			lines = append(lines, b.row(sign, e, took, e.Message))
			continue
		}
		noun := "pod"
		if e.Step == noderemove.StepVolumes {
			noun = "volume"
		}
		lines = append(lines, b.row(sign, e, took, fmt.Sprintf("%d of %s left", e.Progress.Left, text.Count(e.Progress.Total, noun))))
		for _, blocker := range e.Progress.Blockers[:min(len(e.Progress.Blockers), mostBlockers)] {
			lines = append(lines, strings.Split(text.Wrap("    - "+text.Line(blocker.String()), width), "\n")...)
		}
	}
	return lines
}

func seconds(d time.Duration) string {
	if d < time.Minute {
		return fmt.Sprintf("%.1fs", max(d, 0).Seconds())
	}
	return d.Round(time.Second).String()
}

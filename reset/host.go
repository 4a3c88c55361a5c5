package reset

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/text"
)

const (
	// surveyLimit ends a survey that has met a dead mount.
	surveyLimit = 10 * time.Second
	// killedStatus is how a script ends when its time is up.
	killedStatus = 137
)

// host carries one call of Inspect or Reset.
type host struct {
	req Request
	// action names the commands that are sent.
	action string
	// readOnly is set for Inspect, which must not even make the lock's file.
	readOnly bool
	warnings []string
}

// run is the only place where a command is sent.
func (h *host) run(ctx context.Context, s script) ([]record, error) {
	s.name, s.readOnly = h.action, h.readOnly
	if !s.readOnly && !s.impatient {
		s.limit += lockWait
	}
	limited, cancel := context.WithTimeout(ctx, s.limit)
	defer cancel()
	result, err := h.req.Executor.Run(limited, executor.Command{Name: s.name, Script: s.String(), Stdin: []byte(s.stdin)})
	records := parseRecords(result.Stdout)
	for _, r := range records {
		if r.kind == "warning" {
			h.warnings = append(h.warnings, text.Line(r.field(0)))
		}
		if failure := r.failure(); failure != nil {
			return records, failure
		}
	}
	switch {
	case err != nil && ctx.Err() == nil && limited.Err() != nil:
		return records, fmt.Errorf("no answer within %s: %w", s.limit, context.DeadlineExceeded)
	case err == nil && (len(records) == 0 || records[len(records)-1].kind != "end"):
		return records, errors.New("the host did not run the script to its end")
	}
	return records, err
}

// read runs a script for the facts that it prints.
func (h *host) read(ctx context.Context, s script) (*facts, error) {
	records, err := h.run(ctx, s)
	if err != nil {
		return nil, err
	}
	f := newFacts()
	return f, f.add(records)
}

// survey asks until the plan has no question left. One round does, unless the host's settings name
// other paths than the usual ones, or something is kept inside a directory that goes.
func (h *host) survey(ctx context.Context, upTo stage) (*plan, error) {
	const mostRounds = 100 // a kept path costs one for each directory on the way to it
	f := newFacts()
	draft := newPlan(h.req, f, upTo)
	// The mounts come first and the paths next, so that a survey that hangs can say where.
	calls := slices.Concat([]call{{"show_mounts"}}, draft.questions, draft.hostQueries())
	for range mostRounds {
		records, err := h.run(ctx, script{
			file: "survey.sh", calls: calls, wrapper: call{"within", seconds(surveyLimit)}, limit: surveyLimit + time.Minute,
		})
		if unreadable := f.add(records); unreadable != nil {
			return nil, unreadable
		}
		if err != nil {
			return nil, explainSurvey(err, records, f.mounts)
		}
		if draft = newPlan(h.req, f, upTo); len(draft.questions) == 0 {
			return draft, nil
		}
		calls = draft.questions
	}
	return nil, fmt.Errorf("the host does not answer %s", text.Line(calls[0].String()))
}

// hostQueries ask for all the facts but those about paths.
func (p *plan) hostQueries() []call {
	l := p.layout
	units := slices.Concat(call{"show_units", kubeletUnit}, etcdUnits, installedUnits, runtimes[l.ContainerManager].units, networkUnits)
	calls := slices.Concat(settingsQueries(l), callEach("tool", requiredTools), []call{
		{"tool", "kubeadm", l.BinDir}, {"tool", "crictl", l.BinDir}, {"tool", docker, l.DockerBinDir},
		units, {"show_host"}, {"show_firewall"},
	})
	if p.takes(partDocker) {
		calls = append(calls, call{"show_docker_packages"})
	}
	return calls
}

// explainSurvey names the mount on which a survey hung.
func explainSurvey(err error, records []record, mounts *mountTable) error {
	exit, exited := errors.AsType[*executor.ExitError](err)
	if !exited || exit.Status != killedStatus {
		return err
	}
	if len(records) == 0 || records[len(records)-1].kind != "reading" {
		return fmt.Errorf("the host did not describe itself within %s: %w", surveyLimit, err)
	}
	at := records[len(records)-1].field(0)
	if point := mounts.holder(at).point; len(point) > 1 {
		at = point
	}
	return &MountError{Paths: []string{at}, Hung: true}
}

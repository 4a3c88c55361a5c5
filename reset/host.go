package reset

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

const (
	surveyFile = "survey.sh"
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
	facts    *facts
	// plan is made anew whenever the paths have been read again.
	plan     *plan
	findings findingList
}

func newHost(req Request) *host {
	return &host{req: req, facts: newFacts(), findings: findingList{node: req.Host}}
}

// run is the only place where a command is sent. Whatever the script reads becomes a fact.
func (h *host) run(ctx context.Context, s script) error {
	if !h.readOnly {
		if s.lock = (call{"lock", seconds(lockWait)}); h.action != inspectAction {
			s.lock = append(s.lock, h.action)
		}
		if !s.impatient {
			s.limit += lockWait
		}
	}
	limited, cancel := context.WithTimeout(ctx, s.limit)
	defer cancel()
	result, err := h.req.Executor.Run(limited, executor.Command{Name: h.action, Script: s.String()})
	records, ended := parseRecords(result.Stdout), 0
	for _, r := range records {
		switch r.kind {
		case "warning":
			h.findings.add(Finding{Code: r.field(0), Object: r.field(1), Message: r.field(2), Remedy: r.field(3)})
		case "end":
			ended++
		}
		if failure := r.failure(); failure != nil {
			return failure
		}
	}
	switch unreadable := h.facts.add(records); {
	case err != nil && ctx.Err() == nil && limited.Err() != nil:
		return fmt.Errorf("no answer within %s: %w", s.limit, context.DeadlineExceeded)
	case err != nil && ended == len(s.sections)-1 && s.sections[ended].file == surveyFile:
		return explainSurvey(err, records, h.facts.mounts)
	case err != nil:
		return err
	case ended != len(s.sections):
		return errors.New("the host did not finish the script")
	default:
		return unreadable
	}
}

// survey runs a script, then the queries, and makes a new plan from the answers. It asks until the
// plan has no question left. One round does, unless the host's settings name other paths than the
// usual ones, or something is kept inside a directory that goes.
func (h *host) survey(ctx context.Context, s script, queries []call, upTo stage) error {
	const mostRounds = 100 // a kept path costs one for each directory on the way to it
	questions := h.plan.consulted
	// Nothing that an older plan read about a path may count for the new one.
	clear(h.facts.paths)
	clear(h.facts.entries)
	clear(h.facts.traces)
	// The mounts come first and the paths next, so that a survey that hangs can say where.
	calls := []call{{"show_mounts"}}
	for range mostRounds {
		if slices.ContainsFunc(questions, func(c call) bool { return c[0] == "trace" }) {
			calls = append(calls, call{"find_remote_mounts", strings.Join(localFileSystems, " ")})
		}
		calls = slices.Concat(calls, questions, queries)
		limit := surveyLimit + time.Duration(len(calls)/1000)*time.Second
		s.sections = append(s.sections, section{file: surveyFile, calls: calls, wrapper: call{"within", seconds(limit)}})
		s.limit += limit + time.Minute
		if err := h.run(ctx, s); err != nil {
			return err
		}
		draft := newPlan(h.req, h.facts, upTo)
		if questions = draft.questions; len(questions) == 0 {
			h.plan = draft
			return nil
		}
		s, calls, queries = script{}, nil, nil
	}
	return fmt.Errorf("the host did not answer the query %s", text.Line(questions[0].String()))
}

// settledQueries ask for the facts that are read once.
func (p *plan) settledQueries() []call {
	l := p.layout
	packaged := append(call{"show_packaged"}, p.likelyPlaces()...)
	for _, t := range p.targets {
		packaged = append(packaged, t.path)
	}
	calls := slices.Concat(settingsQueries(l), callEach("tool", append([]string{"podman", "nomad"}, requiredTools...)), []call{
		{"tool", "kubeadm", l.BinDir}, {"tool", "crictl", l.BinDir}, {"tool", docker, l.DockerBinDir}, {"show_users"}, packaged,
	})
	if l.ContainerManager == docker && p.mayRemoveRuntime() {
		calls = append(calls, call{"show_docker_containers", l.DockerBinDir})
	}
	return calls
}

// stateQueries ask for the facts that a reset changes, apart from those about paths.
func (p *plan) stateQueries() []call {
	units := slices.Concat(call{"show_units", kubeletUnit}, etcdUnits, installedUnits, runtimes[p.layout.ContainerManager].units)
	if p.options.kubespray() {
		units = slices.Concat(units, networkUnits, switchUnits, call{"docker.service"})
	}
	calls := []call{units, {"show_daemons"}, {"show_pods"}, {"show_devices"}, {"show_addresses"}, {"show_firewall"}}
	if p.removesPart(partDNS) {
		for _, file := range sharedFiles {
			calls = append(calls, call{"text", file.path, file.pattern})
		}
	}
	if p.removesPart(partDocker) {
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
		return fmt.Errorf("the inspection of the host did not finish within %s: %w", surveyLimit, err)
	}
	at := records[len(records)-1].field(0)
	if point := mounts.holder(at).point; len(point) > 1 {
		at = point
	}
	return &MountError{Paths: []string{at}, Hung: true}
}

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
	// surveyLimit ends a survey that has met a dead mount. A host that is only slow gets slowHostLimit more.
	surveyLimit   = 10 * time.Second
	slowHostLimit = 30 * time.Second
	// searchLimit is added for each user who has a .kube directory.
	searchLimit = 100 * time.Millisecond
	// killedStatus is how a script ends when its time is up.
	killedStatus = 137
)

var errSlowHost = errors.New("the inspection of the host did not finish in time")

// host carries one call of Inspect or Reset.
type host struct {
	req Request
	// action names the commands that are sent.
	action string
	// readOnly is set for Inspect, which must not even make the lock's file.
	readOnly bool
	// patience is added to the limit of a survey, once one has run out of time.
	patience time.Duration
	facts    *facts
	// plan is made anew whenever the paths have been read again.
	plan     *plan
	findings []Finding
	deleted  []string
}

// run is the only place where a command is sent. Whatever the script reads becomes a fact.
func (h *host) run(ctx context.Context, s script) error {
	if !h.readOnly {
		s.lock = call{"lock", seconds(lockWait)}
		if h.action != inspectAction {
			s.lock = append(s.lock, h.action)
		}
		if !s.impatient {
			s.limit += lockWait
		}
	}
	limited, cancel := context.WithTimeout(ctx, s.limit)
	defer cancel()
	result, err := h.req.Executor.Run(limited, executor.Command{Name: h.action, Script: s.String(), Stdin: s.input})
	records, ended := parseRecords(result.Stdout), 0
	for _, r := range records {
		switch r.kind {
		case "warning":
			h.report(Finding{Code: r.field(0), Object: r.field(1), Message: r.field(2), Remedy: r.field(3)})
		case "end":
			ended++
		}
		if failure := r.failure(); failure != nil {
			return failure
		}
	}
	exit, exited := errors.AsType[*executor.ExitError](err)
	if exited && exit.Status == killedStatus && ended == len(s.sections)-1 && s.sections[ended].file == surveyFile {
		return h.explainSurvey(records)
	}
	switch {
	case err != nil && ctx.Err() == nil && limited.Err() != nil:
		return fmt.Errorf("no answer within %s: %w", s.limit, context.DeadlineExceeded)
	case err != nil:
		return err
	case ended != len(s.sections):
		return errors.New("the host did not finish the script")
	}
	return h.facts.add(records)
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
	clear(h.facts.searched)
	clear(h.facts.found)
	clear(h.facts.dockerContainers)
	// The mounts come first and the paths next, so that a survey that hangs can say where.
	calls := []call{{"show_mounts"}}
	for range mostRounds {
		calls = slices.Concat(calls, []call{{"find_remote_mounts", strings.Join(localFileSystems, " ")}}, questions, queries)
		err := h.run(ctx, h.withSurvey(s, calls))
		if errors.Is(err, errSlowHost) && h.patience == 0 {
			h.patience = slowHostLimit
			err = h.run(ctx, h.withSurvey(script{}, calls))
		}
		if err != nil {
			return err
		}
		draft := newPlan(h.req, h.facts, upTo)
		questions = draft.questions
		if len(questions) == 0 {
			h.plan = draft
			return nil
		}
		s, calls, queries = script{}, nil, nil
	}
	return fmt.Errorf("the host did not answer the query %s", text.Line(questions[0].String()))
}

func (h *host) withSurvey(s script, calls []call) script {
	limit := surveyLimit + h.patience + time.Duration(len(calls))*time.Millisecond + time.Duration(len(h.facts.kubeDirs))*searchLimit
	s.sections = append(s.sections, section{file: surveyFile, calls: calls, wrapper: call{"within", seconds(limit)}})
	s.limit += limit + time.Minute
	return s
}

// settledQueries ask for the facts that are read once.
func (p *plan) settledQueries() []call {
	l := p.layout
	packaged := append(call{"show_packaged"}, p.likelyPlaces()...)
	for _, t := range p.targets {
		packaged = append(packaged, t.path)
	}
	return slices.Concat(settingsQueries(l), callEach("tool", append([]string{"podman", "nomad"}, requiredTools...)), []call{
		{"tool", "kubeadm", l.BinDir}, {"tool", "crictl", l.BinDir}, {"tool", docker, l.DockerBinDir}, {"show_users"}, packaged,
		{"show_kube_dirs"},
	})
}

// stateQueries ask for the facts that a reset changes, apart from those about paths.
func (p *plan) stateQueries() []call {
	units := slices.Concat(call{"show_units", kubeletUnit}, etcdUnits, installedUnits, runtimes[p.layout.ContainerManager].units)
	if p.Options.kubespray() {
		units = slices.Concat(units, networkUnits, call{switchUnit, "docker.service"})
	}
	calls := []call{units, {"show_daemons"}, {"show_pods"}, {"show_devices"}, {"show_addresses"}, {"show_firewall"}}
	if p.removes[partDNS] {
		for _, file := range sharedFiles {
			calls = append(calls, call{"text", file.path, file.pattern})
		}
	}
	if p.removes[partDocker] {
		calls = append(calls, call{"show_docker_packages"})
	}
	return calls
}

// explainSurvey names the mount on which a survey hung, if there is one.
func (h *host) explainSurvey(records []record) error {
	seen := newFacts()
	seen.mounts = h.facts.mounts
	if len(records) == 0 || records[len(records)-1].kind != "reading" || seen.add(records) != nil {
		return errSlowHost
	}
	at := records[len(records)-1].field(0)
	if holder := seen.mounts.holder(at); holder.isShared() {
		return &MountError{Paths: []string{holder.point}, Hung: true}
	}
	return fmt.Errorf("%w; it was reading %s", errSlowHost, text.Line(at))
}

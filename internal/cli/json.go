package cli

import (
	"encoding/json"
	"errors"

	"github.com/hashicorp/go-multierror"

	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// outcome is the last line of a run, and all that a command prints which ends before it has a plan.
type outcome struct {
	Kind string `json:"kind"`
	noderemove.Report
	ExitCode int       `json:"exitCode"`
	Errors   []problem `json:"errors,omitempty"`
}

type problem struct {
	Node    string          `json:"node,omitempty"`
	Step    noderemove.Step `json:"step,omitempty"`
	Code    string          `json:"code"`
	Message string          `json:"message"`
	// Losses are those that nobody has accepted, and Accept are the items of accept_losses that name them.
	Losses []noderemove.Finding `json:"losses,omitempty"`
	Accept []string             `json:"accept,omitempty"`

	err error
}

func (a *app) problemsOf(err error) (problems []problem) {
	var errs []error
	if several, ok := errors.AsType[*multierror.Error](err); ok {
		errs = several.Errors
	} else if err != nil {
		errs = []error{err}
	}
	for _, err := range errs {
		p := problem{Code: noderemove.ErrorCode(err), Message: a.cluster.nameIn(err.Error()), err: err}
		if at, ok := errors.AsType[*noderemove.StepError](err); ok {
			p.Node, p.Step = at.Node, at.Step
		}
		if refused, ok := errors.AsType[*noderemove.LossError](err); ok {
			a.cluster.nameInFindings(refused.Losses)
			p.Losses, p.Accept = refused.Losses, finding.Names(refused.Losses)
		}
		problems = append(problems, p)
	}
	return problems
}

// writeLine takes events and outcomes, which always marshal.
func (a *app) writeLine(value any) {
	line, _ := json.Marshal(value)
	a.console.write(a.console.out, string(line)+"\n")
}

func (a *app) writeDocument(value any) error {
	encoder := json.NewEncoder(a.console.out)
	encoder.SetIndent("", "  ")
	return errors.Join(encoder.Encode(value), a.console.out.box.flush())
}

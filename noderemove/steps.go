package noderemove

import (
	"context"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// steps is the order of a removal. The plan, the run, the tags, the rights, the report and the undo
// are all read from it.
var steps = []step{
	{
		name: StepCordon, tag: tagPreRemove, onNode: true, allTargetsFirst: true,
		decide: decideCordon, guard: guardNode, act: cordon,
		undo: reversal{decide: decideUncordon, act: uncordon},
	}, {
		name: StepWait, tag: tagPreRemove, onNode: true, applies: waitsForPods,
		decide: decideWait, guard: guardNode, act: waitForPods,
	}, {
		name: StepDrain, tag: tagPreRemove, onNode: true, rights: drainRights,
		decide: decideDrain, guard: guardDrain, act: drainNode,
		undo: reversal{decide: decideUndoDrain, rights: undoDrainRights, act: undoDrain},
	}, {
		name: StepVolumes, tag: tagPreRemove, onNode: true,
		decide: decideVolumes, guard: guardNode, act: waitForVolumes,
	}, {
		name: StepReplacements, tag: tagPreRemove, onNode: true, applies: waitsForReplacements,
		decide: decideReplacements, guard: guardNode, act: waitForReplacements,
	}, {
		name: StepLoadBalancers, tag: tagPreRemove, onNode: true, applies: delaysForLoadBalancers,
		decide: decideLoadBalancers, guard: guardNode, act: waitForLoadBalancers,
	}, {
		name: StepRedirect, tag: tagEtcd, applies: hasRedirects, recorded: true,
		decide: decideRedirect, guard: guardNode, act: redirect,
	}, {
		name: StepAPIServer, tag: tagReset, applies: isControlPlane, recorded: true,
		decide: decideAPIServer, guard: guardAPIServer, act: stopAPIServer, leftToDo: stoppedAPIServer,
		undo: reversal{decide: decideStartAPIServer, act: startAPIServer},
	}, {
		name: StepEtcd, tag: tagEtcd, applies: runsEtcd, recorded: true, irreversible: true, passed: hasLeftEtcd,
		decide: decideEtcd, guard: guardAfterDrain, act: leaveEtcd, leftToDo: evenEtcdHosts,
	}, {
		name: StepReferences, tag: tagEtcd, applies: isControlPlaneOrEtcd, rights: referenceRights, recorded: true, irreversible: true,
		decide: decideReferences, guard: guardAfterDrain, act: correctReferences,
	}, {
		name: StepReset, tag: tagReset, rights: resetRights, recorded: true, irreversible: true, passed: resetHasBegun,
		decide: decideReset, guard: guardReset, act: resetHost,
	}, {
		name: StepDelete, tag: tagPostRemove, onNode: true, rights: deleteRights, irreversible: true, passed: nodeIsDeleted,
		decide: decideDelete, guard: guardAfterDrain, act: deleteNode,
	},
}

// step is a row of the table. It needs a name, a tag, decide, a guard and act.
type step struct {
	name Step
	tag  string
	// goesWith is the built-in step with which the tags choose a custom one, and empty for a built-in step.
	goesWith Step
	// onNode steps have nothing to do for a host without a Node.
	onNode bool
	// allTargetsFirst steps end on every target before a later step starts on any.
	allTargetsFirst bool
	// recorded steps are noted on the Node before they act, because an undo must know of them.
	recorded bool
	// irreversible steps end the time in which uncordon_on_failure applies.
	irreversible bool
	// applies says whether the step is listed for a target at all.
	applies func(*survey, *target) bool
	rights  func(*survey) []kube.Right
	// decide says whether there is work to do, and describes it.
	decide func(*survey, *target) (Status, string)
	// guard looks again at the facts on which the step rests, before any hook and just before act.
	guard func(context.Context, *run, *target) error
	// act does the work, and says in a few words what came of it.
	act  func(context.Context, *run, *target) (string, error)
	undo reversal
	// passed says how this step has taken a target past the point of no return, or returns "".
	passed func(*survey, *target) string
	// leftToDo returns a sentence for the report if the step has left something for a person to do.
	leftToDo func(*survey, *target) string
}

func (v *survey) decideSteps(t *target) (states []StepState) {
	for _, s := range v.cfg.steps {
		state := StepState{Step: s.name, Status: StatusSkipped}
		switch {
		case s.applies != nil && !s.applies(v, t):
			continue
		case !v.cfg.chooses(s):
			state.Detail = "skipped by tags"
		case t.machine.Missing:
			state.Status, state.Detail = StatusAlreadyDone, "it is gone"
		case !s.onNode || t.machine.Node != nil:
			state.Status, state.Detail = s.decide(v, t)
		case slices.Equal(t.machine.Roles, []string{topology.Etcd}):
			state.Detail = "the host is not a Node"
		default:
			state.Status, state.Detail = StatusAlreadyDone, "there is no Node "+t.machine.WantedNodeName()
		}
		states = append(states, state)
	}
	return states
}

package noderemove

import (
	"context"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// steps is the order of a removal. The plan, the run, the tags, the rights, the report and the undo
// are all read from it.
var steps = []stepRow{
	{name: StepGate, tag: tagPreRemove, goesWith: StepCordon, new: stepOf[gateStep], traits: onNode | allTargetsFirst | onlyWaits},
	{name: StepCordon, tag: tagPreRemove, new: stepOf[cordonStep], traits: onNode | allTargetsFirst, undoName: "uncordon"},
	{name: StepWait, tag: tagPreRemove, new: stepOf[waitStep], traits: onNode | needsCordon},
	{
		name: StepMove, tag: tagPreRemove, new: stepOf[moveStep], traits: onNode | needsCordon | movesVolumes,
		rights: moveRights, undoRights: moveRights,
	},
	{
		name: StepDrain, tag: tagPreRemove, new: stepOf[drainStep], traits: onNode | needsCordon | evicts, rights: drainRights,
		undoName: "restore-pods", undoRights: restorePodsRights,
	},
	{name: StepVolumes, tag: tagPreRemove, new: stepOf[volumesStep], traits: onNode | awaitsVolumes},
	{name: StepReplacements, tag: tagPreRemove, new: stepOf[replacementsStep], traits: onNode},
	{name: StepLoadBalancers, tag: tagPreRemove, new: stepOf[loadBalancersStep], traits: onNode | needsCordon},
	{name: StepLeadership, tag: tagPreRemove, new: stepOf[leadershipStep]},
	{name: StepRedirect, tag: tagEtcd, new: stepOf[redirectStep], traits: recorded | redirects},
	{name: StepLastGate, tag: tagGate, new: stepOf[lastGateStep], traits: onlyWaits},
	{
		name: StepAPIServer, tag: tagReset, new: stepOf[apiServerStep], traits: recorded | afterDrain | logsIn | endsService,
		undoName: "start-api-server",
	},
	{name: StepEtcd, tag: tagEtcd, new: stepOf[etcdStep], traits: recorded | afterDrain | endsService | leavesEtcd},
	{
		name: StepReferences, tag: tagEtcd, new: stepOf[referencesStep], rights: referenceRights,
		traits: recorded | afterDrain | needsNoMember,
	},
	{
		name: StepReset, tag: tagReset, new: stepOf[resetStep], rights: resetRights,
		traits: recorded | afterDrain | logsIn | endsService | needsNoMember | wipesHost,
	},
	{
		name: StepDelete, tag: tagPostRemove, new: stepOf[deleteStep], rights: deleteRights,
		traits: onNode | afterDrain | endsService | deletesNode,
	},
}

// The steps of each node, in their order.
const (
	StepGate          Step = "gate"
	StepCordon        Step = "cordon"
	StepWait          Step = "wait"
	StepMove          Step = "move"
	StepDrain         Step = "drain"
	StepVolumes       Step = "volumes"
	StepReplacements  Step = "replacements"
	StepLoadBalancers Step = "load-balancers"
	StepLeadership    Step = "leadership"
	StepRedirect      Step = "redirect"
	StepLastGate      Step = "last-gate"
	StepAPIServer     Step = "api-server"
	StepEtcd          Step = "etcd"
	StepReferences    Step = "references"
	StepReset         Step = "reset"
	StepDelete        Step = "delete"
)

// stepRow is a row of the table. It needs a name, a tag and new.
type stepRow struct {
	name   Step
	tag    string
	new    func() step
	traits trait
	// undoName is what an undo calls the step. Empty means "undo-" and its name.
	undoName           Step
	rights, undoRights func(*survey) []kube.Right
	// goesWith is the built-in step with which the tags choose this one, if it is not chosen by its own name.
	goesWith Step
}

// trait is a set of a step's properties. The runner, the checks and other steps ask for these, and
// never for a step by its name.
type trait int

// How the runner treats a step.
const (
	// onNode steps have nothing to do for a host without a Node.
	onNode trait = 1 << iota
	// allTargetsFirst steps end on every target of a batch before a later step starts on any.
	allTargetsFirst
	// recorded steps are noted on the Node before they act, because an undo must know of them.
	recorded
	// afterDrain steps act only if the cluster can still do without the target, and nothing new would be lost.
	afterDrain
	// onlyWaits steps leave no trace, not even an Event.
	onlyWaits
	// undoes marks the steps of an undo.
	undoes

	// What a step needs.
	needsCordon
	needsNoMember
	logsIn

	// What a step does to its target.
	movesVolumes
	evicts
	awaitsVolumes
	redirects
	endsService
	leavesEtcd
	wipesHost
	deletesNode
)

// has reports whether the row has one of the traits.
func (row stepRow) has(traits trait) bool { return row.traits&traits != 0 }

// step is one step of one target, with all that it knows and has done. A step embeds [baseStep], which
// has a default for every method but decide and act.
type step interface {
	base() *baseStep

	// applies says whether the step is listed for the target at all.
	applies() bool
	// decide says from the facts whether there is work to do, and describes it.
	decide() (Status, string)
	// inspect asks a component what the step would do. It changes nothing.
	inspect(context.Context) error
	// check refuses or warns. It is also called for a step that the tags skip.
	check(*verdict)
	// show adds to the target in the plan.
	show(*Target)

	// prepare is called just after the cordon, for what must be done before the first eviction.
	prepare(context.Context) error
	// guard looks again at the facts on which the step rests, before any hook and just before act. It only reads.
	guard(context.Context) error
	// act does the work, and says in a few words what came of it.
	act(context.Context) (string, error)
	// summarize adds to the target in the report.
	summarize(*summary)

	// passed says how the step has taken the target past the point of no return, or returns "".
	passed() string
	// decideUndo, checkUndo and undo are decide, check and act for an undo. They go by the Node's record
	// and the facts, since another process may have done the work.
	decideUndo() (Status, string)
	checkUndo(*verdict)
	undo(context.Context) (string, error)
}

// stepOf makes the zero value of a type of step.
func stepOf[Value any, Pointer interface {
	*Value
	step
}]() step {
	return Pointer(new(Value))
}

// unlisted is the status of a step that is no part of the plan.
const unlisted Status = ""

type baseStep struct {
	*target
	row   stepRow
	state StepState
	// begun means that this run has called act.
	begun bool
}

func (s *baseStep) base() *baseStep                    { return s }
func (*baseStep) applies() bool                        { return true }
func (*baseStep) inspect(context.Context) error        { return nil }
func (*baseStep) check(*verdict)                       {}
func (*baseStep) show(*Target)                         {}
func (*baseStep) prepare(context.Context) error        { return nil }
func (*baseStep) guard(context.Context) error          { return nil }
func (*baseStep) summarize(*summary)                   {}
func (*baseStep) passed() string                       { return "" }
func (*baseStep) decideUndo() (Status, string)         { return unlisted, "" }
func (*baseStep) checkUndo(*verdict)                   {}
func (*baseStep) undo(context.Context) (string, error) { return "", nil }

func (s *baseStep) is(statuses ...Status) bool { return slices.Contains(statuses, s.state.Status) }
func (s *baseStep) isPending() bool            { return s.is(StatusPending) }

// holds reports whether the step's end state holds, by this run or an earlier one.
func (s *baseStep) holds() bool { return s.is(StatusDone, StatusAlreadyDone) }

// isOnRecord reports whether any run has noted on the Node that it began this step.
func (s *baseStep) isOnRecord() bool { return s.node.Record().HasBegun(string(s.row.name)) }

// decideStep answers for a step in the cases that are the same for all of them.
func decideStep(s step) StepState {
	b := s.base()
	state := StepState{Step: b.row.name, Status: StatusSkipped}
	switch {
	case !s.applies():
		state.Status = unlisted
	case !b.cfg.chooses(b.row):
		state.Detail = "skipped by tags"
	case b.machine.Missing:
		state.Status, state.Detail = StatusAlreadyDone, "it is gone"
	case !b.row.has(onNode) || b.machine.Node != nil:
		state.Status, state.Detail = s.decide()
	case slices.Equal(b.machine.Roles, []string{topology.Etcd}):
		state.Detail = "the host is not a Node"
	default:
		state.Status, state.Detail = StatusAlreadyDone, "there is no Node "+b.machine.WantedNodeName()
	}
	return state
}

package noderemove

import "slices"

// check reads a survey and gives a verdict. It sets no state, so the order of the checks decides
// only the order of the messages.
type check struct {
	// Either cluster is called once, or target is called for each target.
	cluster func(*survey, *verdict)
	target  func(*survey, *target, *verdict)
	// early checks also run on a survey that is not whole.
	early bool
	// only names the operations that make the check. Nil means all.
	only []Operation
}

var (
	onRemoval  = []Operation{OperationRemove}
	onEviction = []Operation{OperationRemove, OperationDrain}
)

// checks are made by Build, and again by Run before any change.
var checks = []check{
	{cluster: checkNames, early: true},
	{target: checkDistribution, early: true},
	{target: checkNodeIsTheExpectedOne, early: true},
	{target: checkTargetIsKnown, early: true, only: onEviction},
	{cluster: checkRights, early: true},
	{cluster: checkCallersWarnings},
	{cluster: checkNothingWasLeftOut},
	{cluster: checkDependentsAreKnown, only: onRemoval},
	{cluster: checkSameCluster},
	{cluster: checkEtcdAnswered, only: onRemoval},
	{cluster: checkAnotherAPIServerRemains, only: onRemoval},
	{cluster: checkQuorum, only: onRemoval},
	{cluster: checkRebootKeepsQuorum, only: []Operation{OperationDrain}},
	{cluster: checkNobodyIsCutOff, only: onRemoval},
	{target: checkIsNoJumpHost, only: onRemoval},
	{target: checkDoesNotRunTheCaller, only: onEviction},
	{target: checkIsReallyOff, only: onEviction},
	{target: checkDrainCanSucceed, only: onEviction},
	{target: checkMembership, only: onRemoval},
	{target: checkAPIServerLeavesQuietly, only: onRemoval},
	{target: checkHarmfulOptions, only: onEviction},
	{target: checkCanUndo, only: []Operation{OperationUndo}},
	{target: checkWhatIsLeftBehind},
}

// verdict collects what the checks say about one target, or about the run as a whole.
type verdict struct {
	node     string
	refusals *problems
	findings []Finding
}

func (out *verdict) refuse(err error) { out.refusals.refuse(out.node, err) }

func (out *verdict) warn(f Finding) {
	f.Node = out.node
	out.findings = append(out.findings, f)
}

func (v *survey) check(refusals *problems) []Finding {
	out := &verdict{refusals: refusals}
	for _, c := range checks {
		switch out.node = ""; {
		case !c.early && !v.isWhole(), c.only != nil && !slices.Contains(c.only, v.cfg.operation()):
		case c.cluster != nil:
			c.cluster(v, out)
		default:
			for _, t := range v.targets {
				out.node = t.name
				c.target(v, t, out)
			}
		}
	}
	return out.findings
}

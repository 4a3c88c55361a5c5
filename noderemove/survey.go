package noderemove

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/address"
	"github.com/kubenoderemove/kube-noderemove/internal/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/text"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// survey is one look at the cluster and its hosts, with all that follows from it. Build takes one,
// and Run takes another before it acts. Nothing that a survey does changes anything.
type survey struct {
	*session
	problems
	// thorough adds what only the plan needs: permissions, and the preview of each drain.
	thorough bool

	cluster  *clusterfacts.Facts
	machines []*machine
	targets  []*target
	etcd     []*etcdCluster

	apiServers []string
	apiAvoid   address.Set
	// successor is the host:port of an API server that stays.
	successor string
	warnings  []string
}

// take learns the facts and makes the checks. It goes on after a problem wherever it can, so that
// all are told at once.
func (v *survey) take(ctx context.Context) {
	cluster, readErr := clusterfacts.Read(ctx, v.client)
	v.cluster, v.machines = cluster, v.cfg.roster(cluster)
	if readErr != nil && !apierrors.IsForbidden(readErr) {
		v.refuse("", v.explainByEtcd(ctx, readErr))
		return
	}
	if cluster.Nodes != nil {
		if v.resolveNames(ctx); v.err() != nil {
			return
		}
	}
	v.identifyTargets(ctx)
	if v.checkPermissions(ctx, readErr); readErr != nil {
		return
	}
	v.probeSurvivors(ctx)
	v.checkSameCluster(ctx)
	v.findMembers(ctx)
	orderTargets(v.targets)
	v.checkAnotherControlPlaneServes(ctx)
	v.checkQuorum()
	v.checkSurvivorsAreIndependent(ctx)
	v.checkNoTargetIsAJumpHost()
	for _, t := range v.targets {
		t.steps = v.stepsFor(t)
		v.refuse(t.Name, v.checkIsReallyOff(t))
		v.refuse(t.Name, v.checkDrainCanSucceed(t))
		v.refuse(t.Name, v.checkNoMemberIsReset(t))
		v.addWarnings(t)
	}
	if v.err() == nil {
		v.lookAhead(ctx)
		v.checkNoTargetRunsTheCaller()
	}
}

func (v *survey) warn(format string, args ...any) {
	v.warnings = append(v.warnings, text.Line(fmt.Sprintf(format, args...)))
}

func (v *survey) survivors() []*machine {
	return slices.DeleteFunc(slices.Clone(v.machines), func(m *machine) bool { return m.isTarget })
}

// pillars are the surviving control-plane and etcd hosts.
func (v *survey) pillars() []*machine {
	return slices.DeleteFunc(v.survivors(), func(m *machine) bool { return !m.holdsClusterUp() })
}

func (v *survey) anyTarget(is func(Host) bool) bool {
	return slices.ContainsFunc(v.targets, func(t *target) bool { return is(t.Host) })
}

// sideBySide calls do for each item, at most limit at a time.
func sideBySide[T any](limit int, items []T, do func(T)) {
	var group errgroup.Group
	group.SetLimit(limit)
	for _, item := range items {
		group.Go(func() error { do(item); return nil })
	}
	_ = group.Wait()
}

// lookAhead asks the drainer and the resetter what they would do.
func (v *survey) lookAhead(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	if v.thorough {
		wg.Go(func() { v.refuse("", v.previewDrains(ctx)) })
	}
	sideBySide(v.cfg.forks, v.targets, func(t *target) {
		if t.pending(StepReset) {
			v.refuse(t.Name, v.previewReset(ctx, t))
		}
	})
}

func (v *survey) previewDrains(ctx context.Context) error {
	var drained []*target
	var reqs []drain.Request
	for _, t := range v.targets {
		if t.node != nil && v.cfg.chooses(tagPreRemove) && !t.wasDrained() {
			drained, reqs = append(drained, t), append(reqs, v.drainRequest(t))
		}
	}
	if len(reqs) == 0 {
		return nil
	}
	previews, err := within(ctx, callTimeout, func(ctx context.Context) ([]drain.Preview, error) { return v.pods.Preview(ctx, reqs...) })
	for i, preview := range previews {
		drained[i].preview = preview
	}
	return err
}

func (v *survey) previewReset(ctx context.Context, t *target) (err error) {
	if t.inspection, err = v.inspect(ctx, t); err != nil {
		return err
	}
	// With no host to ask, the resetter's word is all there is.
	if t.node == nil && v.cfg.connector == nil && len(t.inspection.Leftovers) == 0 {
		*t.state(StepReset) = StepState{Step: StepReset, Status: StatusAlreadyDone}
	}
	return nil
}

func (v *survey) inspect(ctx context.Context, t *target) (reset.Inspection, error) {
	req, err := v.resetRequest(t)
	if err != nil {
		return reset.Inspection{}, err
	}
	return within(ctx, callTimeout, func(ctx context.Context) (reset.Inspection, error) { return v.resetter.Inspect(ctx, req) })
}

func (v *survey) resetRequest(t *target) (req reset.Request, err error) {
	var host executor.Executor
	if v.cfg.connector != nil {
		host, err = v.hosts.executor(t.Host)
	}
	return reset.Request{Host: t.Name, Executor: host, Options: v.cfg.resetOptions(t.Host), WipeEtcd: !t.foreignEtcd}, err
}

// Package move moves local and hostPath PersistentVolumes to another Node.
//
// The PersistentVolume itself says which copy is current, so no run has to trust another's memory:
//
//   - It names the old Node: the original is current. Any copy is unfinished, and is made anew.
//   - It is missing: the original is current, and no pod can start. A run first creates it again from the record.
//   - It names the new Node: the copy is current, and nothing points it back.
//
// A run creates the third state only from the second, after it has seen that no pod has the volume and
// that both sides are equal. Nothing writes to the original. On the new host, only a directory that has
// this move's marker is written to, and the marker is put only into an empty one.
//
// The caller holds the cluster's lock, so that no two runs work on one move.
package move

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// Volume is a PersistentVolume that moves, or has moved. The original stays at Path on From.
type Volume struct {
	Name string `json:"name"`
	// Claim is a namespace and a name.
	Claim string `json:"claim"`
	Path  string `json:"path"`
	// From and To are the names of Nodes.
	From string `json:"from"`
	To   string `json:"to"`
	// Bytes and Files are what the plan measured. They are zero if an earlier run made the copy.
	Bytes int64 `json:"bytes,omitempty"`
	Files int64 `json:"files,omitempty"`
}

// Login returns an executor that runs commands as root on a Node's machine, and on no other.
type Login func(ctx context.Context, node string) (executor.Executor, error)

// Request names volumes that pods use together. They all have the same From and To.
type Request struct {
	Volumes []Volume
	Login   Login
	// Evict returns when these pods have left the old Node, which is cordoned.
	Evict func(ctx context.Context, pods []*corev1.Pod) error
	// ReadyTimeout limits the wait for the pods on the new Node. With zero, there is no wait.
	ReadyTimeout time.Duration
	// Progress gets what the move is doing, in a few words. Calls never overlap.
	Progress func(string)
}

// Mover moves volumes. Both calls can be repeated, also by another process.
type Mover interface {
	// Move returns when the PersistentVolumes name the new Node, and their pods are ready there.
	Move(ctx context.Context, req Request) error
	// Undo ends an unfinished move. Volumes that name the old Node stay there, and lose their partial
	// copy. But once one of them names the new Node, the others follow it.
	Undo(ctx context.Context, req Request) error
}

// ErrCopyLeft means that an undo has done everything but remove a partial copy.
var ErrCopyLeft = errors.New("a partial copy could not be removed")

// New returns the mover that copies with tar.
func New(client kubernetes.Interface) Mover { return mover{cluster{client}} }

type mover struct{ cluster }

// attempt is the state of one call.
type attempt struct {
	cluster
	Request
	intent
	from *corev1.Node
	// to is nil if that Node has been deleted.
	to *corev1.Node
}

// restoreTimeout is how long a cancelled move may take to give the claims their volumes back.
const restoreTimeout = 15 * time.Second

func (m mover) Move(ctx context.Context, req Request) error {
	a, err := m.load(ctx, req)
	if err == nil && a.intent.Volumes == nil {
		err = a.begin(ctx)
	}
	if err != nil {
		return err
	}
	if err := a.transfer(ctx); err != nil {
		return a.retreat(ctx, err)
	}
	return a.finish(ctx)
}

func (m mover) Undo(ctx context.Context, req Request) error {
	a, err := m.load(ctx, req)
	if err != nil || a.intent.Volumes == nil {
		return err
	}
	unmoved, err := a.restoreAll(ctx)
	if err != nil {
		return err
	}
	if len(unmoved) < len(a.intent.Volumes) && a.to != nil {
		req.ReadyTimeout = 0
		return m.Move(ctx, req)
	}
	err = a.abandon(ctx)
	if errors.Is(err, ErrCopyLeft) {
		if err := a.forget(ctx, a, a.from); err != nil {
			return err
		}
	}
	return err
}

func (m mover) load(ctx context.Context, req Request) (*attempt, error) {
	if len(req.Volumes) == 0 {
		return nil, errors.New("the request has no volumes")
	}
	if req.Progress == nil {
		req.Progress = func(string) {}
	}
	a, first := &attempt{cluster: m.cluster, Request: req}, req.Volumes[0]
	var err error
	if a.from, err = find(ctx, a.CoreV1().Nodes().Get, first.From); err != nil {
		return nil, err
	}
	if a.from == nil {
		return nil, fmt.Errorf("there is no Node %s", first.From)
	}
	records, err := recordsOn(a.from)
	if err != nil {
		return nil, err
	}
	a.To = first.To
	if i := slices.IndexFunc(records, func(r intent) bool { return r.Volumes[0].Name == first.Name }); i >= 0 {
		a.intent = records[i]
	}
	a.to, err = find(ctx, a.CoreV1().Nodes().Get, a.To)
	return a, err
}

// begin writes the record, before anything else changes.
func (a *attempt) begin(ctx context.Context) error {
	for _, v := range a.Request.Volumes {
		pv, err := a.volume(ctx, v.Name)
		if err != nil {
			return err
		}
		if pv == nil || pv.DeletionTimestamp != nil || claimOf(pv) != v.Claim || pathOf(pv) != v.Path {
			return fmt.Errorf("PersistentVolume %s has changed since the plan was made; run the command again", v.Name)
		}
		a.intent.Volumes = append(a.intent.Volumes, savedFrom(pv, a.from))
	}
	users, err := a.users(ctx, a.intent.Volumes)
	if err != nil {
		return err
	}
	for _, pod := range users {
		comesBack := metav1.GetControllerOf(pod) != nil && pod.Spec.RestartPolicy != corev1.RestartPolicyNever
		if comesBack && (isReady(pod) || pod.Spec.NodeName == "") { // An earlier run may have evicted it.
			a.Ready++
		}
	}
	return a.save(ctx, a, a.from)
}

// restoreAll makes every volume exist, and returns those that have not left the old Node.
func (a *attempt) restoreAll(ctx context.Context) (unmoved []*corev1.PersistentVolume, err error) {
	for _, saved := range a.intent.Volumes {
		pv, err := a.restore(ctx, saved)
		if err != nil {
			return nil, err
		}
		if !hasLeft(pv, a.from) {
			unmoved = append(unmoved, saved)
		}
	}
	return unmoved, nil
}

// transfer takes the volumes that have not left the old Node to the new one.
func (a *attempt) transfer(ctx context.Context) error {
	volumes, err := a.restoreAll(ctx)
	if err != nil || len(volumes) == 0 {
		return err
	}
	if err := a.checkNewNode(ctx); err != nil {
		return err
	}
	var copiers []*copier
	for _, saved := range volumes {
		c, err := a.prepare(ctx, saved)
		if err != nil {
			return err
		}
		copiers = append(copiers, c)
	}
	each := func(do func(*copier, context.Context) error) func(context.Context) error {
		return func(ctx context.Context) error {
			for _, c := range copiers {
				if err := do(c, ctx); err != nil {
					return err
				}
			}
			return nil
		}
	}
	// Much changes during a long pass, so another one shortens the pause.
	for range 3 {
		start := time.Now()
		if err := each((*copier).copyLive)(ctx); err != nil {
			return err
		}
		if time.Since(start) < time.Minute {
			break
		}
	}
	if err := a.stopUsers(ctx, volumes); err != nil {
		return err
	}
	if err := each((*copier).copyLast)(ctx); err != nil {
		return err
	}
	a.Progress("pointing the volumes at " + a.To)
	for i, saved := range volumes {
		if err := a.repoint(ctx, saved, copiers[i]); err != nil {
			return err
		}
	}
	return nil
}

func (a *attempt) checkNewNode(ctx context.Context) error {
	now, err := find(ctx, a.CoreV1().Nodes().Get, a.To)
	if err == nil && (now == nil || a.to == nil || now.UID != a.to.UID || !isUp(now) || now.Spec.Unschedulable) {
		return fmt.Errorf("the Node %s is no longer Ready and schedulable", a.To)
	}
	return err
}

// hold pins the volume to the old Node and makes it retain its data. It fails unless the volume is
// still the one that was saved.
func (a *attempt) hold(ctx context.Context, saved *corev1.PersistentVolume) (held *corev1.PersistentVolume, err error) {
	claim, err := a.claim(ctx, saved)
	if err != nil {
		return nil, err
	}
	err = a.edit(ctx, saved.Name, func(pv *corev1.PersistentVolume) bool {
		held = nil
		if claim == nil || !a.isOriginal(pv, saved) {
			return false
		}
		if !hasAffinity(pv) {
			pv.Spec.NodeAffinity = saved.Spec.NodeAffinity
		}
		held, pv.Spec.PersistentVolumeReclaimPolicy = pv, corev1.PersistentVolumeReclaimRetain
		return true
	})
	if err == nil && held == nil {
		err = fmt.Errorf("PersistentVolume %s or its claim %s was changed or deleted during the move", saved.Name, claimOf(saved))
	}
	return held, err
}

// isOriginal accepts a volume without a claim: the static provisioner offers the directory again, under
// the same name, when it finds the volume missing.
func (a *attempt) isOriginal(pv, saved *corev1.PersistentVolume) bool {
	return pathOf(pv) == pathOf(saved) && admits(pv, a.from) && (pv.Spec.ClaimRef == nil || claimOf(pv) == claimOf(saved))
}

func (a *attempt) directory(ctx context.Context, node string, pv *corev1.PersistentVolume) (directory, error) {
	host, err := a.Login(ctx, node)
	return directory{host: host, node: node, path: pathOf(pv), marker: markerOf(pv, a.from)}, err
}

// onCopy calls a function of host.sh on the new host.
func (a *attempt) onCopy(ctx context.Context, pv *corev1.PersistentVolume, function string) error {
	to, err := a.directory(ctx, a.To, pv)
	if err != nil {
		return err
	}
	return to.do(ctx, function)
}

func (a *attempt) prepare(ctx context.Context, saved *corev1.PersistentVolume) (c *copier, err error) {
	c = &copier{settle: settleTime, equal: map[string][2]uint64{}, progress: func(s string) { a.Progress(claimOf(saved) + ": " + s) }}
	if c.from, err = a.directory(ctx, a.from.Name, saved); err != nil {
		return nil, err
	}
	if c.to, err = a.directory(ctx, a.To, saved); err != nil {
		return nil, err
	}
	if _, err := a.hold(ctx, saved); err != nil {
		return nil, err
	}
	if err := a.reserveSpare(ctx, saved, a.to); err != nil {
		return nil, err
	}
	return c, c.to.do(ctx, "claim")
}

// placedUsers returns the pods that use the volumes and have a node.
func (a *attempt) placedUsers(ctx context.Context, volumes ...*corev1.PersistentVolume) ([]*corev1.Pod, error) {
	users, err := a.users(ctx, volumes)
	return slices.DeleteFunc(users, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" }), err
}

func (a *attempt) stopUsers(ctx context.Context, volumes []*corev1.PersistentVolume) error {
	if err := a.checkNewNode(ctx); err != nil {
		return err
	}
	users, err := a.placedUsers(ctx, volumes...)
	if err != nil || len(users) == 0 {
		return err
	}
	if i := slices.IndexFunc(users, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != a.from.Name }); i >= 0 {
		return fmt.Errorf("the pod %s uses the volume on %s, which has other files; delete that pod", nameOf(users[i]), users[i].Spec.NodeName)
	}
	a.Progress("evicting " + text.Count(len(users), "pod"))
	if err := a.Evict(ctx, users); err != nil {
		return err
	}
	return a.checkUnused(ctx, volumes...)
}

// repoint replaces the volume, because its node affinity cannot be changed. No pod can start while it
// is missing, so what is checked then still holds when the new one is created.
func (a *attempt) repoint(ctx context.Context, saved *corev1.PersistentVolume, c *copier) error {
	moved := relocated(saved, a.from, a.to)
	for range 3 { // The old Node's static provisioner may take the name first.
		held, err := a.hold(ctx, saved)
		if err != nil {
			return err
		}
		if err := a.delete(ctx, held); err != nil {
			return err
		}
		if err := a.checkUnused(ctx, saved); err != nil {
			return err
		}
		if err := c.checkUnchanged(ctx); err != nil {
			return err
		}
		if pv, err := a.create(ctx, moved); err != nil || hasLeft(pv, a.from) {
			return err
		}
	}
	return fmt.Errorf("something else keeps creating PersistentVolume %s; pause it", saved.Name)
}

func (a *attempt) checkUnused(ctx context.Context, volumes ...*corev1.PersistentVolume) error {
	users, err := a.placedUsers(ctx, volumes...)
	if err == nil && len(users) > 0 {
		return fmt.Errorf("the pod %s has been placed on %s again; scale its workload to 0 for the move",
			nameOf(users[0]), users[0].Spec.NodeName)
	}
	return err
}

// finish follows the creation of the moved volumes.
func (a *attempt) finish(ctx context.Context) error {
	if a.to == nil {
		return fmt.Errorf("the volumes have moved to %s, and that Node has been deleted", a.To)
	}
	for i, saved := range a.intent.Volumes {
		if !hasLeft(saved, a.from) {
			a.intent.Volumes[i] = relocated(saved, a.from, a.to)
		}
	}
	if err := a.save(ctx, a, a.from); err != nil {
		return err
	}
	for _, moved := range a.intent.Volumes {
		if err := a.onCopy(ctx, moved, "release"); err != nil {
			return err
		}
		if err := a.bind(ctx, moved, a.To); err != nil {
			return err
		}
		if err := a.endReservation(ctx, moved, true); err != nil {
			return err
		}
	}
	if a.ReadyTimeout > 0 {
		if err := a.awaitReady(ctx); err != nil {
			return fmt.Errorf("the volumes have moved to %s, but their pods are not ready: %w", a.To, err)
		}
	}
	return a.forget(ctx, a, a.from)
}

func (a *attempt) awaitReady(ctx context.Context) error {
	// A controller creates a pod in a moment, unless its workload has been scaled down or has ended.
	const creationTime = 30 * time.Second
	start, reported := time.Now(), time.Time{}
	return wait.Until(ctx, a.ReadyTimeout, 2*wait.Pause, func(ctx context.Context) error {
		users, err := a.users(ctx, a.intent.Volumes)
		waiting := slices.DeleteFunc(slices.Clone(users), isReady)
		switch ready := len(users) - len(waiting); {
		case err != nil:
			return err
		case ready >= a.Ready || len(waiting) == 0 && time.Since(start) > creationTime:
			return nil
		case len(waiting) == 0:
			err = errors.New("no pod has been created yet")
		default:
			err = fmt.Errorf("%s is %s", nameOf(waiting[0]), whyNotReady(waiting[0]))
		}
		if time.Since(reported) >= reportEvery {
			a.Progress(fmt.Sprintf("waiting for the pods to be ready on %s: %v", a.To, err))
			reported = time.Now()
		}
		return err
	})
}

// retreat follows a failure. It always gives the claims their volumes back. A cancelled run may have
// lost the lock, so only one that has failed by itself removes its copies.
func (a *attempt) retreat(ctx context.Context, cause error) error {
	brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), restoreTimeout)
	defer cancel()
	unmoved, err := a.restoreAll(brief)
	switch {
	case err != nil:
		return fmt.Errorf("%w; a claim may be Lost until you run the command again, or with --undo: %w", cause, err)
	case ctx.Err() != nil || len(unmoved) < len(a.intent.Volumes):
		return cause
	}
	if err := a.abandon(ctx); err != nil {
		cause = fmt.Errorf("%w; %s", cause, err.Error())
	}
	return fmt.Errorf("%w; the data is still on %s, where its pods start again after --undo", cause, a.from.Name)
}

// abandon ends a move whose volumes exist. A spare volume is offered again only once it is empty.
func (a *attempt) abandon(ctx context.Context) error {
	var left error
	for _, saved := range a.intent.Volumes {
		pv, err := a.volume(ctx, saved.Name)
		if err != nil {
			return err
		}
		if pv == nil || !a.isOriginal(pv, saved) { // The copy may be the current one.
			continue
		}
		if err := a.bind(ctx, saved, a.from.Name); err != nil {
			return err
		}
		if err := a.onCopy(ctx, saved, "discard"); err != nil {
			left = errors.Join(left, fmt.Errorf("%w from %s on %s: %w", ErrCopyLeft, pathOf(saved), a.To, err))
		} else if err := a.endReservation(ctx, saved, false); err != nil {
			return err
		}
	}
	if left != nil {
		return left
	}
	return a.forget(ctx, a, a.from)
}

func isUp(node *corev1.Node) bool { return kube.Readiness(node).Status == corev1.ConditionTrue }

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func whyNotReady(pod *corev1.Pod) string {
	for _, container := range pod.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil {
			return text.Line("in " + waiting.Reason)
		}
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			return "not scheduled: " + text.Cut(text.Line(c.Message), 200)
		}
	}
	return "not ready"
}

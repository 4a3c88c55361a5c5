package noderemove

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/draining"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/kube/lease"
	"github.com/kubenoderemove/kube-noderemove/internal/move"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
)

type (
	// VolumeMover moves local volumes to the Node that the plan has chosen. It has two methods, which a
	// later run may repeat. Move(ctx, req) returns when the PersistentVolumes name the new Node and their
	// pods are ready. Undo(ctx, req) ends a move that the built-in mover has left unfinished.
	VolumeMover = move.Mover
	// MoveRequest names volumes that pods use together, and has the means to reach hosts and evict pods.
	MoveRequest = move.Request
	// VolumeMove is a PersistentVolume that moves, or has moved.
	VolumeMove = move.Volume
)

// NewVolumeMover returns the mover that a plan uses by default. A custom mover can wrap it.
func NewVolumeMover(client kubernetes.Interface) VolumeMover { return move.New(client) }

// WithVolumeMover replaces the component that moves volumes.
func (b *Builder) WithVolumeMover(m VolumeMover) *Builder {
	b.cfg.mover = m
	return b
}

// WrapVolumeMover is [Builder.WrapDrainer] for the component that moves volumes.
func (b *Builder) WrapVolumeMover(wrap func(VolumeMover) VolumeMover) *Builder {
	b.cfg.wrapMover = append(b.cfg.wrapMover, wrap)
	return b
}

// MoveVolumes moves each bound local or hostPath PersistentVolume whose only copy is on a target to a
// remaining Node. It logs in to both hosts.
func (b *Builder) MoveVolumes(on bool) *Builder { return b.set(option.MoveVolumes, fmt.Sprint(on)) }

// MoveVolumesTo is a label selector for the Nodes that volumes may move to.
func (b *Builder) MoveVolumesTo(selector string) *Builder {
	return b.set(option.MoveVolumesTo, selector)
}

type moveStep struct {
	baseStep
	// plan is nil until planMoves has been called.
	plan      *move.Plan
	evictions draining.Evictions
}

func moveRights(v *survey) []kube.Right {
	unfinished := slices.ContainsFunc(v.targets, func(t *target) bool { return len(t.unfinishedMoves()) > 0 })
	if v.cfg.undo && !unfinished || !v.cfg.undo && !v.cfg.On(option.MoveVolumes) {
		return nil
	}
	// The caller's mover has its own connection. The plan still looks ahead and reads back.
	rights := slices.DeleteFunc(move.Rights(), func(r kube.Right) bool { return v.cfg.mover != nil && r.Verb != "get" && r.Verb != "list" })
	return append(rights, lease.Rights()...)
}

// unfinishedMoves leaves a damaged record to check.
func (t *target) unfinishedMoves() [][]VolumeMove {
	groups, _ := move.Unfinished(t.node.Node())
	return groups
}

func (v *survey) login(ctx context.Context, node string) (executor.Executor, error) {
	return v.session.LogIn(ctx, v.facts, node)
}

// planMoves decides for all the targets together, because their volumes compete for room.
func (v *survey) planMoves(ctx context.Context, refusals *problems) {
	planner := move.NewPlanner(v.session.Client, v.login, v.facts.Machines)
	planner.To, planner.Skip = v.cfg.Selector(option.MoveVolumesTo), v.cfg.Selector(option.DrainSkipSelector)
	for _, t := range slices.SortedFunc(slices.Values(v.targets), func(a, b *target) int { return cmp.Compare(a.name, b.name) }) {
		for _, step := range t.steps() {
			if s, ok := step.(*moveStep); ok && s.isPending() && t.machine.Problem == nil {
				plan, err := planner.Plan(ctx, t.machine.Node)
				refusals.refuse(t.name, reason.Mark(err, ErrCannotMove))
				s.plan, t.moves = &plan, plan.Outcomes
				s.state = decideStep(s)
			}
		}
	}
}

func (s *moveStep) applies() bool { return s.cfg.On(option.MoveVolumes) }

func (s *moveStep) decide() (Status, string) {
	switch {
	case s.plan == nil:
		return StatusPending, ""
	case len(s.plan.Groups) > 0:
		return StatusPending, s.plan.String()
	case len(s.plan.Moved) > 0:
		return StatusAlreadyDone, "by an earlier run"
	}
	return StatusSkipped, "it has no volume that can move"
}

// checkMovesAreFinished keeps a removal from overlooking a volume that exists only in the Node's record.
func checkMovesAreFinished(t *target, out *verdict) {
	groups, err := move.Unfinished(t.node.Node())
	if err == nil && len(groups) > 0 && !t.cfg.undo {
		err = fmt.Errorf("an earlier run has not finished moving %s; finish that with --move-volumes, or run --undo", groups[0][0].Claim)
	}
	if !t.will(movesVolumes) {
		out.refuse(reason.Mark(err, ErrCannotMove))
	}
}

func (s *moveStep) show(out *Target) {
	switch {
	case s.cfg.undo:
		out.Moves = slices.Concat(s.unfinishedMoves()...)
	case s.plan != nil:
		out.Moves = slices.Concat(s.plan.Groups...)
	}
}

func (s *moveStep) guard(ctx context.Context) error { return s.guardLosses(ctx) }

func (s *moveStep) request(volumes []VolumeMove) MoveRequest {
	return MoveRequest{
		Volumes: volumes, Login: s.login, Guard: s.run.held.Check, ReadyTimeout: s.cfg.Time(option.DrainTimeout),
		Evict:    func(ctx context.Context, pods []*corev1.Pod) error { return s.evictions.Evict(ctx, s.draining(), pods) },
		Progress: func(message string) { s.progress("%s", message) },
	}
}

func (s *moveStep) act(ctx context.Context) (string, error) {
	before := len(s.plan.Moved)
	err := s.plan.Run(ctx, s.node.Refresh, func(group []VolumeMove) error { return s.mover.Move(ctx, s.request(group)) })
	return text.Count(len(s.plan.Moved)-before, "volume") + " moved", err
}

func (s *moveStep) summarize(out *summary) {
	if s.plan == nil {
		return
	}
	out.MovedVolumes, out.Evicted = s.plan.Moved, append(out.Evicted, s.evictions.Stopped...)
	for _, v := range s.plan.Moved {
		out.leave("The volume of %s has moved to %s. Its original is still in %s on %s, and no longer changes. "+
			"Delete it when you no longer need it.", v.Claim, v.To, v.Path, v.From)
	}
	if len(s.plan.Unfinished) > 0 && !s.isUndone() {
		out.leave("The move of %s is unfinished. Its pods may be down until you finish it or undo it.", text.And(s.plan.Unfinished))
	}
}

func (s *moveStep) decideUndo() (Status, string) {
	if len(s.unfinishedMoves()) == 0 {
		return unlisted, ""
	}
	return StatusPending, "end the unfinished move and remove its partial copies; a volume that has moved does not move back"
}

func (s *moveStep) undo(ctx context.Context) (string, error) {
	if s.run.held == nil {
		return "", reason.Outdated("another run has begun to move its volumes")
	}
	for _, group := range s.unfinishedMoves() {
		if err := s.run.held.Check(ctx); err != nil {
			return "", err
		}
		err := wait.WithoutPanic(func() error { return s.mover.Undo(ctx, s.request(group)) })
		if errors.Is(err, move.ErrCopyLeft) {
			s.warn(finding.New(finding.CopyLeft, "%v", err).WithRemedy("empty that directory yourself; the next move to it does that too"))
		} else if err != nil {
			return "", err
		}
	}
	return "", nil
}

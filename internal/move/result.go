package move

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

// Plan is what becomes of one Node's volumes.
type Plan struct {
	// Groups move one after the other. The volumes of a group have pods in common.
	Groups [][]Volume
	// Moved are the volumes whose move an earlier run has finished.
	Moved []Volume
	// Unfinished has the first claim of each group whose move has begun, in any run, and has not ended.
	Unfinished []string
	// Outcomes has, by a volume's name, nil if it moves, and otherwise the reason why it cannot.
	Outcomes map[string]error

	planner *Planner
}

// String says where each volume goes.
func (p *Plan) String() string {
	var volumes []string
	for _, v := range slices.Concat(p.Groups...) {
		size := "copied already"
		if v.Files > 0 {
			size = formatSize(v.Bytes)
		}
		volumes = append(volumes, fmt.Sprintf("%s (%s) to %s:%s", v.Claim, size, v.To, v.Path))
	}
	return strings.Join(volumes, "; ")
}

// Run waits until no other plan of its planner runs, and then calls guard and move for each group.
func (p *Plan) Run(ctx context.Context, guard func(context.Context) error, move func([]Volume) error) error {
	select {
	case p.planner.turn <- struct{}{}:
		defer func() { <-p.planner.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	for _, group := range p.Groups {
		if err := guard(ctx); err != nil {
			return err
		}
		p.Unfinished = slices.DeleteFunc(p.Unfinished, func(claim string) bool { return claim == group[0].Claim })
		err := wait.WithoutPanic(func() error { return move(group) })
		// A move that has failed may still have moved its volumes.
		if err := cmp.Or(err, p.readBack(ctx, group)); err != nil {
			p.Unfinished = append(p.Unfinished, group[0].Claim)
			return err
		}
	}
	return nil
}

// readBack adds to Moved those volumes of a group that are bound on their new Node, and not on their
// old one. It fails unless all are.
func (p *Plan) readBack(ctx context.Context, group []Volume) (missing error) {
	client := p.planner.Client
	from, fromErr := find(ctx, client.CoreV1().Nodes().Get, group[0].From)
	to, toErr := find(ctx, client.CoreV1().Nodes().Get, group[0].To)
	if err := cmp.Or(fromErr, toErr); err != nil {
		return err
	}
	for _, v := range group {
		pv, err := cluster{client}.volume(ctx, v.Name)
		if err != nil {
			return err
		}
		bound := pv != nil && pv.Status.Phase == corev1.VolumeBound && claimOf(pv) == v.Claim
		if bound && from != nil && to != nil && admits(pv, to) && !admits(pv, from) {
			p.Moved = append(p.Moved, v)
		} else {
			missing = cmp.Or(missing, fmt.Errorf("the mover reported success, but %s is not bound on %s", v.Claim, v.To))
		}
	}
	return missing
}

package move

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

var errCopyMayBeNewer = errors.New("the run cannot tell which copy is current")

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

// restore returns the volume, and creates it if a run was stopped while it replaced it.
func (a *attempt) restore(ctx context.Context, saved *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
	pv, err := a.volume(ctx, saved.Name)
	if err != nil {
		return nil, err
	}
	leadsToOriginal := pv == nil && !hasLeft(saved, a.from) || pv != nil && admits(pv, a.from)
	inDoubt := leadsToOriginal && slices.Contains(a.Switched, saved.Name)
	if inDoubt {
		if err := a.checkCopyIsUnused(ctx, saved); err != nil {
			return nil, a.explainDoubt(saved, err)
		}
	}
	if pv == nil || pv.DeletionTimestamp != nil {
		pv, err = a.createAgain(ctx, saved, pv)
	}
	if err == nil && inDoubt && admits(pv, a.from) {
		err = a.clearSwitch(ctx, saved.Name)
	}
	return pv, err
}

// createAgain first completes the deletion of what is left of the volume, if anything is.
func (c cluster) createAgain(ctx context.Context, saved, left *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
	if left == nil {
		return c.create(ctx, saved)
	}
	if hasAffinity(left) { // The record may not know yet that it has moved.
		saved = saved.DeepCopy()
		saved.Spec.NodeAffinity, saved.Annotations = left.Spec.NodeAffinity, left.Annotations
	}
	if err := c.delete(ctx, left); err != nil {
		return nil, err
	}
	return c.create(ctx, saved)
}

// checkCopyIsUnused fails unless no pod has the copy, and the copy still equals the original.
func (a *attempt) checkCopyIsUnused(ctx context.Context, saved *corev1.PersistentVolume) error {
	if hasLeft(saved, a.from) {
		return errors.New("the copy has been handed over to its pods")
	}
	users, err := a.placedUsers(ctx, saved)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(users, a.isElsewhere); i >= 0 {
		return fmt.Errorf("the pod %s is on %s", nameOf(users[i]), users[i].Spec.NodeName)
	}
	// This attempt has compared them a moment ago. Reading both again could keep the claim Lost for hours.
	if a.switching == saved.Name && a.Guard(ctx) == nil {
		return nil
	}
	c, err := a.copier(ctx, saved)
	if err != nil {
		return err
	}
	original, err := c.from.list(ctx, "list", 0)
	if err != nil {
		return err
	}
	differing, err := c.compare(ctx, original, slices.Collect(maps.Keys(original)))
	if err == nil && len(differing) > 0 {
		return fmt.Errorf("they differ at %s", some(differing))
	}
	return err
}

// clearSwitch comes before the copy is changed again, since the two sides could not be compared afterwards.
func (a *attempt) clearSwitch(ctx context.Context, name string) error {
	cleared := a.intent
	cleared.Switched = slices.DeleteFunc(slices.Clone(a.Switched), func(other string) bool { return other == name })
	err := a.save(ctx, cleared)
	if err == nil {
		a.intent = cleared
	}
	return err
}

func (a *attempt) explainDoubt(saved *corev1.PersistentVolume, cause error) error {
	return fmt.Errorf("PersistentVolume %s may have pointed at %s for a while, and %w: %w; "+
		"the original is in %[5]s on %[6]s, and the copy is in %[5]s on %[2]s; if a host is down, start it and run again; "+
		"otherwise make the PersistentVolume name the node with the current data (the annotation %[7]s of Node %[6]s has it), "+
		"delete the other copy if you do not need it, and run: kubectl annotate node %[6]s %[7]s-",
		saved.Name, a.To, errCopyMayBeNewer, cause, pathOf(saved), a.from.Name, recordName(a.intent.Volumes[0].Name))
}

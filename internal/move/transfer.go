package move

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// transfer takes the volumes that have not left the old Node to the new one.
func (a *attempt) transfer(ctx context.Context) error {
	volumes, err := a.restoreAll(ctx)
	if err != nil || len(volumes) == 0 {
		return err
	}
	if err := a.checkDestination(ctx, volumes); err != nil {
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
	// Much changes during a long pass, so another one shortens the pause.
	for range 3 {
		start := time.Now()
		for _, c := range copiers {
			if err := c.copyLive(ctx); err != nil {
				return err
			}
		}
		if time.Since(start) < time.Minute {
			break
		}
	}
	if err := a.stopUsers(ctx, volumes); err != nil {
		return err
	}
	for _, c := range copiers {
		if err := c.copyLast(ctx); err != nil {
			return err
		}
	}
	a.Progress("pointing the volumes at " + a.To)
	for i, saved := range volumes {
		if err := a.repoint(ctx, saved, copiers[i]); err != nil {
			return err
		}
	}
	return nil
}

// checkDestination comes before the copy, and again before the evictions. A move deletes each volume, so
// an admission policy that refused to create it on either Node could leave its claim without one.
func (a *attempt) checkDestination(ctx context.Context, volumes []*corev1.PersistentVolume) error {
	now, err := find(ctx, a.CoreV1().Nodes().Get, a.To)
	if err != nil {
		return err
	}
	if now == nil || a.to == nil || now.UID != a.to.UID || !kube.IsReady(now) || now.Spec.Unschedulable {
		return fmt.Errorf("the Node %s is no longer Ready and schedulable", a.To)
	}
	for _, saved := range volumes {
		if err := cmp.Or(a.checkCreatable(ctx, saved), a.checkCreatable(ctx, relocated(saved, a.from, a.to))); err != nil {
			return err
		}
	}
	return nil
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

// onCopy calls a function of host.sh on the new host.
func (a *attempt) onCopy(ctx context.Context, pv *corev1.PersistentVolume, function string) error {
	to, err := logInTo(ctx, a.Login, a.To, pv, a.from)
	if err := cmp.Or(err, a.Guard(ctx)); err != nil {
		return err
	}
	return to.do(ctx, function)
}

func (a *attempt) copier(ctx context.Context, saved *corev1.PersistentVolume) (c *copier, err error) {
	c = &copier{settle: settleTime, equal: map[string][2]uint64{}, progress: func(s string) { a.Progress(claimOf(saved) + ": " + s) }}
	if c.from, err = logInTo(ctx, a.Login, a.from.Name, saved, a.from); err != nil {
		return nil, err
	}
	c.to, err = logInTo(ctx, a.Login, a.To, saved, a.from)
	return c, err
}

func (a *attempt) prepare(ctx context.Context, saved *corev1.PersistentVolume) (*copier, error) {
	c, err := a.copier(ctx, saved)
	if err != nil {
		return nil, err
	}
	if _, err := a.hold(ctx, saved); err != nil {
		return nil, err
	}
	if err := a.reserveSpare(ctx, saved, a.to); err != nil {
		return nil, err
	}
	return c, a.onCopy(ctx, saved, "claim")
}

// placedUsers returns the pods that use the volumes and have a node.
func (a *attempt) placedUsers(ctx context.Context, volumes ...*corev1.PersistentVolume) ([]*corev1.Pod, error) {
	users, err := a.users(ctx, volumes)
	return slices.DeleteFunc(users, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" }), err
}

func (a *attempt) isElsewhere(pod *corev1.Pod) bool { return pod.Spec.NodeName != a.from.Name }

func (a *attempt) stopUsers(ctx context.Context, volumes []*corev1.PersistentVolume) error {
	if err := a.checkDestination(ctx, volumes); err != nil {
		return err
	}
	users, err := a.placedUsers(ctx, volumes...)
	if err != nil || len(users) == 0 {
		return err
	}
	if i := slices.IndexFunc(users, a.isElsewhere); i >= 0 {
		return fmt.Errorf("the pod %s uses the volume on %s, which has other files; delete that pod",
			nameOf(users[i]), users[i].Spec.NodeName)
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
		if err := cmp.Or(a.checkUnused(ctx, saved), c.checkUnchanged(ctx), a.Guard(ctx)); err != nil {
			return err
		}
		a.switching, a.Switched = saved.Name, append(a.Switched, saved.Name)
		if err := cmp.Or(a.save(ctx, a.intent), a.Guard(ctx)); err != nil {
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

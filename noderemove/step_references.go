package noderemove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/references"
	"github.com/kubenoderemove/kube-noderemove/internal/retry"
	"github.com/kubenoderemove/kube-noderemove/internal/text"
)

// correctReferences finds what still points at t, corrects what it may, and reports the rest.
func (r *run) correctReferences(ctx context.Context, t *target) (string, error) {
	for _, ref := range r.referencesTo(t.own, nil) {
		if err := r.settle(t, ref, func() (bool, error) { return true, r.correctSetting(ctx, t, ref.setting) }); err != nil {
			return "", err
		}
	}
	hosts := r.survivors()
	if !t.isControlPlane() { // workers do not know where etcd is
		hosts = r.pillars()
	}
	r.probeAgain(ctx, t, hosts)
	for _, m := range hosts {
		for _, ref := range r.referencesOn(m, t.own) {
			if err := r.settle(t, ref, func() (bool, error) { return r.correctOnHost(ctx, t, StepReferences, ref) }); err != nil {
				return "", err
			}
		}
	}
	var corrected, left int
	for _, ref := range r.references {
		if ref.Target == t.Name && ref.Corrected {
			corrected++
		} else if ref.Target == t.Name {
			left++
		}
	}
	return fmt.Sprintf("%d corrected, %d left", corrected, left), ctx.Err()
}

// settle corrects a reference if the run is to, and notes it for the report either way.
func (r *run) settle(t *target, ref reference, correct func() (bool, error)) (err error) {
	corrected := false
	if r.corrects(ref) {
		corrected, err = correct()
	}
	r.references = append(r.references, ref.public(t, corrected && err == nil))
	if err != nil {
		return fmt.Errorf("%s: %w", ref, err)
	}
	return nil
}

// correctSetting ends only with a read that shows the ConfigMap without t.
func (r *run) correctSetting(ctx context.Context, t *target, s clusterfacts.Setting) error {
	configMaps := r.client.CoreV1().ConfigMaps(s.Namespace)
	return retry.API(ctx, func(ctx context.Context) error {
		cm, err := configMaps.Get(ctx, s.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		} else if err != nil {
			return err
		}
		change, _ := references.Rewrite(settingFile(s, cm.Data[s.Key]), t.own, r.successor)
		if r.cluster.Values[s] = change.Content; change.New == change.Content {
			return nil
		}
		// The bootstrap signer signs cluster-info anew by itself.
		cm.Data[s.Key] = change.New
		if _, err := configMaps.Update(ctx, cm, metav1.UpdateOptions{}); err != nil {
			return err
		}
		return errors.New("it names the target again after it was corrected")
	})
}

// probeAgain reads the hosts' settings as they are now. A host that is down stops nothing.
func (r *run) probeAgain(ctx context.Context, t *target, hosts []*machine) {
	var mu sync.Mutex
	var unchecked []string
	if r.cfg.connector != nil {
		r.progress(t.Name, StepReferences, "reading the settings of %s", text.Count(len(hosts), "host"))
	}
	sideBySide(maxProbes, hosts, func(m *machine) {
		err := errors.New("not asked")
		facts := m.facts
		if r.cfg.connector != nil && !m.isUnreachable() {
			facts, err = r.hosts.freshFacts(ctx, m.Host)
		}
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			err = r.checkSurvivor(m, facts)
		}
		if m.facts = facts; err != nil {
			m.facts = nil
			unchecked = append(unchecked, m.Name)
		}
	})
	if slices.Sort(unchecked); len(unchecked) > 0 {
		r.followUps = append(r.followUps, fmt.Sprintf("The files of %s could not be read: look there for %s, in /etc/kubernetes, "+
			"/etc/etcd.env and the local API proxy's settings.", text.Some(unchecked, 10), text.Some(t.own, 3)))
	}
}

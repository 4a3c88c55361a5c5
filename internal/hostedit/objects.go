package hostedit

import (
	"cmp"
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/references"
)

var errNamedAgain = errors.New("it refers to the target again, although it was corrected")

// correctConfigMap ends only with a read that shows the ConfigMap without the target.
func (e Editor) correctConfigMap(ctx context.Context, s clusterfacts.Setting) error {
	configMaps := e.Session.Client.CoreV1().ConfigMaps(s.Namespace)
	return kube.Retry(ctx, func(ctx context.Context) error {
		cm, err := configMaps.Get(ctx, s.Name, metav1.GetOptions{})
		if kube.IsGone(err) {
			return nil
		} else if err != nil {
			return err
		}
		change, _ := references.Rewrite(topology.SettingFile(s, cm.Data[s.Key]), e.Gone, e.Facts.Successor)
		if e.Facts.Cluster.Values[s] = change.Content; change.New == change.Content {
			return nil
		}
		// The bootstrap signer signs cluster-info anew by itself.
		cm.Data[s.Key] = change.New
		_, err = configMaps.Update(ctx, cm, metav1.UpdateOptions{})
		return cmp.Or(err, errNamedAgain)
	})
}

// correctDeployment leaves the edit to the operator if the user may not make it.
func (e Editor) correctDeployment(ctx context.Context, s clusterfacts.Setting) (corrected bool, err error) {
	deployments := e.Session.Client.AppsV1().Deployments(s.Namespace)
	err = kube.Retry(ctx, func(ctx context.Context) error {
		deployment, err := deployments.Get(ctx, s.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		pod, changed := deployment.Spec.Template.Spec, false
		for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
			for i, variable := range container.Env {
				if variable.Name == s.Key && e.Gone.Has(variable.Value) {
					container.Env[i].Value, changed = address.Host(e.Facts.Successor), true
				}
			}
		}
		if !changed {
			e.Facts.Cluster.Values[s] = address.Host(e.Facts.Successor)
			return nil
		}
		_, err = deployments.Update(ctx, deployment, metav1.UpdateOptions{})
		return cmp.Or(err, errNamedAgain)
	})
	if apierrors.IsForbidden(err) || kube.IsGone(err) {
		return false, nil
	}
	return err == nil, err
}

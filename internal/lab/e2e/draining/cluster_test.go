//go:build e2e

// Package draining tests the drain against the lab's API server and controllers. Its Nodes have no
// machine behind them: the tests play their kubelets, and leave the lab as they found it.
package draining

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/kubenoderemove/kube-noderemove/internal/lab"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/e2e/draining/scenario"
)

type labCluster struct {
	lab    *lab.Lab
	client kubernetes.Interface
}

func clusterOf(l *lab.Lab) scenario.Cluster {
	c := labCluster{l, l.Client("cp1")}
	return scenario.Cluster{
		Client: c.client, RunKubelet: c.runKubelet, RefuseEvictions: c.refuseEvictions, Restricted: c.restricted, RunsDaemonSets: true,
	}
}

func (c labCluster) runKubelet(tb testing.TB, node string) (hang func()) {
	ctx, cancel := context.WithCancel(tb.Context())
	check := func(err error) {
		if err != nil && ctx.Err() == nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			tb.Errorf("the kubelet of %s: %v", node, err)
		}
	}
	var running sync.WaitGroup
	running.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) { check(c.heartbeat(ctx, node)) }, 10*time.Second)
	})
	act := func(obj any) { running.Go(func() { check(c.startOrStop(ctx, obj.(*corev1.Pod))) }) }
	// The server ends a watch that falls behind in a burst. An informer picks it up again.
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(c.client.CoreV1().RESTClient(), "pods", "", fields.OneTermEqualSelector("spec.nodeName", node)),
		ObjectType:    &corev1.Pod{},
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: act, UpdateFunc: func(_, obj any) { act(obj) }},
	})
	running.Go(func() { informer.RunWithContext(ctx) })
	hang = func() { cancel(); running.Wait() }
	tb.Cleanup(hang)
	return hang
}

var podsStarted atomic.Uint32

func (c labCluster) startOrStop(ctx context.Context, pod *corev1.Pod) (err error) {
	pods := c.client.CoreV1().Pods(pod.Namespace)
	switch grace := pod.DeletionGracePeriodSeconds; {
	case grace != nil && *grace > 0:
		err = pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
	case grace == nil && pod.Status.Phase == corev1.PodPending:
		// Only a pod with an address becomes an endpoint. These are reserved for documentation, and get no traffic.
		ip := fmt.Sprint("192.0.2.", 1+podsStarted.Add(1)%254)
		running := `{"metadata":{"resourceVersion":%q},"status":{"phase":"Running","podIP":%[2]q,"podIPs":[{"ip":%[2]q}],"conditions":[{"type":"Ready","status":"True","lastTransitionTime":%[3]q}]}}`
		_, err = pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, fmt.Appendf(nil, running, pod.ResourceVersion, ip, time.Now().Format(time.RFC3339)), metav1.PatchOptions{}, "status")
	}
	return err
}

func (c labCluster) heartbeat(ctx context.Context, name string) error {
	node, err := c.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	// An update creates a Lease that is not there. The Lease goes with the Node that owns it.
	leases := c.client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease, err := leases.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	lease.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: name, UID: node.UID}}
	lease.Spec.RenewTime = new(metav1.NowMicro())
	_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	return err
}

// apply keeps a manifest's objects until the test ends.
func (c labCluster) apply(s *scenario.Stage, manifest string) {
	_, err := c.lab.Try(manifest, "kubectl", "create", "--validate=false", "-f", "-")
	s.Must(err)
	s.Cleanup(func() {
		_, err := c.lab.Try(manifest, "kubectl", "delete", "-f", "-")
		s.Must(err)
	})
}

func (c labCluster) refuseEvictions(s *scenario.Stage, pod, message string) {
	c.apply(s, fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}]
  validations: [{expression: "false", reason: Forbidden, message: %[2]q}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`, s.Namespace, message))
	s.Eventually("the policy holds", func() error {
		err := s.Pods().EvictV1(s.Context(), &policyv1.Eviction{
			ObjectMeta: metav1.ObjectMeta{Name: pod}, DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}},
		})
		if apierrors.IsForbidden(err) {
			return nil
		}
		return errors.Join(errors.New("a trial eviction is not refused"), err)
	})
}

func (c labCluster) restricted(s *scenario.Stage, allowed []authorizationv1.ResourceAttributes) kubernetes.Interface {
	rbac, user := c.client.RbacV1(), s.Namespace
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: user}}
	for _, a := range allowed {
		resource := strings.TrimSuffix(a.Resource+"/"+a.Subresource, "/")
		role.Rules = append(role.Rules, rbacv1.PolicyRule{Verbs: []string{a.Verb}, APIGroups: []string{a.Group}, Resources: []string{resource}})
	}
	s.Made(rbac.ClusterRoles().Create(s.Context(), role, metav1.CreateOptions{}))
	s.Cleanup(func() { s.Must(rbac.ClusterRoles().Delete(context.Background(), user, metav1.DeleteOptions{})) })
	s.Made(rbac.ClusterRoleBindings().Create(s.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: role.ObjectMeta,
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: user},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
	}, metav1.CreateOptions{}))
	s.Cleanup(func() { s.Must(rbac.ClusterRoleBindings().Delete(context.Background(), user, metav1.DeleteOptions{})) })

	cfg := c.lab.RESTConfig("cp1")
	cfg.Impersonate.UserName, cfg.QPS = user, -1
	client := kubernetes.NewForConfigOrDie(cfg)
	s.Eventually("the role holds", func() error {
		_, err := client.CoreV1().Nodes().Get(s.Context(), s.Node.Name, metav1.GetOptions{})
		return err
	})
	return client
}

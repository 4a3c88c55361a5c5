package drain

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/surge"
)

// Client is the [Drainer] that talks to an API server. Use one for all the
// nodes of a cluster: its drains share their watches and one limit on
// concurrent requests, and take turns where their nodes share a workload.
type Client struct {
	cluster     *pods.Cluster
	budgets     *api.Pool[*pods.Budget]
	attachments *api.Pool[attachment]
	replicas    *api.Pool[*pods.Replica]

	mu         sync.Mutex
	surgeTurns map[pods.Controller]*semaphore.Weighted
	lastOut    map[pods.Controller]lastOut
}

var _ Drainer = (*Client)(nil)

// New returns a Client. The rate limits of client apply to it.
func New(client kubernetes.Interface) *Client {
	cluster := &pods.Cluster{Client: api.New(client)}
	return &Client{
		cluster: cluster, budgets: api.NewPool(cluster.BudgetsIn),
		replicas: api.NewPool(func(namespace string) api.Source[*pods.Replica] {
			return cluster.ReplicasIn(namespace).GroupedBy(func(r *pods.Replica) string { return r.Owner.String() })
		}),
		attachments: api.NewPool(func(string) api.Source[attachment] {
			return attachmentsOf(cluster).GroupedBy(func(a attachment) string { return a.node })
		}),
		surgeTurns: map[pods.Controller]*semaphore.Weighted{}, lastOut: map[pods.Controller]lastOut{},
	}
}

// KeepWatches lets calls that follow each other closely share their watches of pods, as calls that
// overlap always do. Call its result after the last of them.
func (c *Client) KeepWatches() (stop func()) { return c.replicas.Hold() }

// Permissions lists what a [Client] must be allowed to do, in all namespaces.
// [Request.BypassBudgets] also needs "delete" on pods, and [Request.Surge] needs [SurgePermissions].
func Permissions() []authorizationv1.ResourceAttributes {
	all := []authorizationv1.ResourceAttributes{{Verb: "create", Resource: "pods", Subresource: "eviction"}}
	add := func(group, resource string, verbs ...string) {
		for _, verb := range verbs {
			all = append(all, authorizationv1.ResourceAttributes{Verb: verb, Group: group, Resource: resource})
		}
	}
	add("", "nodes", "get", "list", "watch", "patch")
	add("", "pods", "list", "watch")
	add("", "persistentvolumeclaims", "get")
	add("", "persistentvolumes", "get", "list")
	add("apps", "daemonsets", "list")
	add("policy", "poddisruptionbudgets", "list", "watch")
	add("storage.k8s.io", "volumeattachments", "list", "watch")
	return all
}

// SurgePermissions lists what a surge needs in addition to [Permissions], in all namespaces.
func SurgePermissions() []authorizationv1.ResourceAttributes { return surge.Permissions() }

// Pods returns the pods that a drain would evict now, including terminating
// ones. It changes nothing.
func (c *Client) Pods(ctx context.Context, req Request) ([]Pod, error) {
	found, err := c.survey(ctx, req)
	if err != nil {
		return nil, err
	}
	return pods.Names(found.Leaving), nil
}

// HoldsLocalTraffic reports whether a Service with externalTrafficPolicy: Local may have ready pods on the node
// and on no node that stays. Its load balancer then has no other node to send traffic to. It changes nothing.
func (c *Client) HoldsLocalTraffic(ctx context.Context, req Request) (bool, error) {
	found, err := c.survey(ctx, req)
	if err != nil {
		return false, err
	}
	servedElsewhere := func(e pods.Endpoint) bool { return e.Ready && !found.reader.Leaving.Has(e.Node) }
	for _, pod := range pods.Where(found.Leaving, func(p pods.Pod) bool { return pods.IsServing(p.Pod) }) {
		services, err := found.reader.ServicesOf(ctx, pod.Pod)
		for _, service := range services {
			if service.IsLocal {
				endpoints, err := c.cluster.Endpoints(ctx, pod.Namespace, service.Name)
				if err != nil || !slices.ContainsFunc(endpoints, servedElsewhere) {
					return true, err
				}
			}
		}
		if err != nil {
			return true, err
		}
	}
	return false, nil
}

// nodeSurvey is a Node with its classified pods.
type nodeSurvey struct {
	*pods.Survey
	reader *pods.Reader
	node   *corev1.Node // nil if it has gone
}

func (c *Client) survey(ctx context.Context, req Request) (found nodeSurvey, err error) {
	if req.Node.Name == "" {
		return found, errNoNode
	}
	found.reader = c.readerFor(req)
	if found.Survey, err = found.reader.Survey(ctx, req.policy()); err != nil {
		return found, err
	}
	// The Node is read second, so its UID confirms that the listed pods are its own.
	found.node, err = c.getNode(ctx, req.Node)
	return found, err
}

// surveyToEvict fails where a preview would only say that it could not read the Jobs, so that a passing
// fault does not make a drain wait for a Job that can retry.
func (c *Client) surveyToEvict(ctx context.Context, req Request) (nodeSurvey, error) {
	found, err := c.survey(ctx, req)
	if err == nil && !apierrors.IsForbidden(found.JobsErr) {
		err = found.JobsErr
	}
	return found, err
}

func (c *Client) readerFor(reqs ...Request) *pods.Reader {
	var leaving []string
	for _, req := range reqs {
		leaving = append(append(leaving, req.Node.Name), req.AlsoLeaving...)
	}
	return c.cluster.NewReader(leaving...)
}

func (r Request) policy() pods.Policy {
	return pods.Policy{
		Node: r.Node.Name, Skip: r.Skip, WaitFor: r.WaitFor, HonorMarks: r.HonorMarks, Accepts: r.Accepts,
		GracePeriod: r.GracePeriod, MinGracePeriod: r.MinGracePeriod, NoWait: r.NoWait,
		Surge: r.Surge, SafeSurge: r.SafeSurge, Stranded: r.Stranded, Temporary: r.Temporary, Only: r.Only, Moves: r.Moves,
	}
}

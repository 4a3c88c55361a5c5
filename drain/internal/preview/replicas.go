package preview

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

const (
	listPods           = "list pods"
	listEndpointSlices = "list endpointslices.discovery.k8s.io"
)

// checkReplicas warns of controllers and Services that will have no ready pod for a while.
func checkReplicas(f *facts, reads *optionalReads) func(*Target) {
	serves := func(p pods.Pod) bool { return pods.IsServing(p.Pod) && !p.ServesItsNode() }
	reads.start("the replicas on other nodes", optionalTimeout, func(ctx context.Context) (err error) {
		f.covers, err = f.Covers(ctx, f.evicted(serves))
		return err
	}, listPods)
	// EndpointSlices show a Service's pods without the permission to read Services.
	var endpoints map[string][]pods.Endpoint
	readyIn := func(ctx context.Context, namespace string) ([]pods.Endpoint, error) {
		found, err := f.Endpoints(ctx, namespace, "")
		return slices.DeleteFunc(found, func(e pods.Endpoint) bool { return !e.Ready }), err
	}
	reads.start("the endpoints of Services", optionalTimeout, func(ctx context.Context) (err error) {
		endpoints, err = pods.ByNamespace(ctx, f.evicted(serves), readyIn)
		return err
	}, listEndpointSlices)
	return func(t *Target) {
		for _, p := range pods.Where(t.Evicted, serves) {
			if t.Surges(p) || f.takesTurns(t, p) && f.covers[p.Owner] == pods.Uncovered {
				continue
			}
			services := f.servicesGoingDown(p, endpoints[p.Namespace])
			remedy := "run another replica on a remaining node"
			if p.Owner.Kind == pods.Deployment && !t.Surge && !t.SafeSurge {
				remedy = "set drain_surge=true, or " + remedy
			}
			switch {
			case f.covers[p.Owner] == pods.Uncovered:
				nor := ""
				if len(services) > 0 {
					nor = ", and neither will " + strings.Join(services, " or ")
				}
				t.notice(finding.New(finding.AllReplicas,
					"%s will have no ready pod until a replacement starts%s%s", p.Owner, nor, t.whyNoSurge(p)).
					About(p.Object()).WithRemedy("%s", remedy), p)
			case len(services) > 0:
				t.notice(finding.New(finding.AllReplicas, "%s will have no ready endpoint after the eviction", text.And(services)).
					About(services[0]).WithRemedy("run a pod that it selects on a remaining node"), p)
			}
		}
	}
}

// servicesGoingDown returns the pod's Services whose ready endpoints all leave without a surge.
func (f *facts) servicesGoingDown(p pods.Pod, ready []pods.Endpoint) []string {
	stays := func(e pods.Endpoint) bool {
		return !f.Leaving.Has(e.Node) || slices.ContainsFunc(f.targets, func(t *Target) bool {
			other := t.Listing.Get(p.Namespace, e.Pod)
			return other != nil && t.surge.Pods.Has(pods.NameOf(other))
		})
	}
	down := sets.New[string]()
	for _, own := range ready {
		if own.Pod == p.Name && !slices.ContainsFunc(ready, func(e pods.Endpoint) bool { return e.Service == own.Service && stays(e) }) {
			down.Insert("Service " + p.Namespace + "/" + own.Service)
		}
	}
	return sets.List(down)
}

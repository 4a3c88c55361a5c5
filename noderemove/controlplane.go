package noderemove

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/address"
	"github.com/kubenoderemove/kube-noderemove/internal/apiroute"
	"github.com/kubenoderemove/kube-noderemove/internal/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/race"
	"github.com/kubenoderemove/kube-noderemove/internal/retry"
)

const lookupTimeout = 2 * time.Second

// checkAnotherControlPlaneServes also moves the client off the targets.
func (v *survey) checkAnotherControlPlaneServes(ctx context.Context) {
	for _, m := range v.survivingControlPlanes() {
		if m.apiEndpoint != "" {
			v.apiServers = append(v.apiServers, m.apiEndpoint)
		}
	}
	for _, t := range v.targets {
		v.apiAvoid = v.apiAvoid.With(t.own...)
	}
	if v.anyTarget(Host.isControlPlane) {
		if server := v.server(); v.apiAvoid.HasAll(lookUp(ctx, server)...) {
			v.apiAvoid = v.apiAvoid.With(server)
		}
		survivor, err := v.servingControlPlane(ctx, v.survivingControlPlanes())
		if v.refuse("", err); err != nil {
			return
		}
		v.successor = survivor.apiEndpoint
	}
	aimedAtTarget := v.apiAvoid.Has(v.server())
	if v.route == nil {
		if aimedAtTarget {
			v.refuse("", fmt.Errorf("%w: the client talks to %s, a target; call WithRESTConfig, which moves to a survivor", ErrDependedOn, v.server()))
		}
	} else if err := v.route.Use(ctx, v.apiServers, v.apiAvoid); err != nil && aimedAtTarget {
		v.refuse("", fmt.Errorf("%w: %s is a target, and no other API server can be reached from here: %w", ErrDependedOn, v.server(), err))
	}
}

// lookUp returns nothing for what is no name, or cannot be resolved.
func lookUp(ctx context.Context, server string) []string {
	if server == "" || address.IsIP(server) || address.IsLocal(server) {
		return nil
	}
	ips, _ := within(ctx, lookupTimeout, func(ctx context.Context) ([]string, error) {
		return net.DefaultResolver.LookupHost(ctx, address.Host(server))
	})
	return ips
}

// survivingControlPlanes leaves out those that another run has half removed, or removed without a
// reset: their API servers may still answer, but not for long.
func (v *survey) survivingControlPlanes() []*machine {
	return slices.DeleteFunc(v.survivors(), func(m *machine) bool { return !m.isControlPlane() || m.node == nil || m.wasMarked() })
}

// servingControlPlane returns one of the candidates whose API server is serving now.
func (v *survey) servingControlPlane(ctx context.Context, candidates []*machine) (*machine, error) {
	if len(candidates) == 0 {
		return nil, fmt.Errorf("%w: no control plane would remain", ErrLastControlPlane)
	}
	m, err := race.First(ctx, candidates, headStart, func(ctx context.Context, m *machine) (*machine, error) {
		if err := v.serves(ctx, m); err != nil {
			return nil, fmt.Errorf("%s: %w", m.Name, err)
		}
		return m, nil
	}, nil)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrLastControlPlane, err)
	}
	return m, nil
}

// serves asks the API server itself. Behind a load balancer or a public address its own may be out
// of reach, and a caller's client cannot be pointed at it; then the cluster's word has to do.
func (v *survey) serves(ctx context.Context, m *machine) error {
	if v.route != nil && m.apiEndpoint != "" {
		err := v.route.Serving(ctx, m.apiEndpoint)
		direct := v.tunnelled || slices.ContainsFunc(v.machines, func(m *machine) bool { return address.Host(m.apiEndpoint) == address.Host(v.route.Current()) })
		if err == nil || direct || errors.Is(err, apiroute.ErrNotReady) {
			return err
		}
	}
	return retry.API(ctx, func(ctx context.Context) error {
		node, err := v.client.CoreV1().Nodes().Get(ctx, m.node.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		announced, err := clusterfacts.APIEndpoints(ctx, v.client)
		switch {
		case err != nil:
			return err
		case !(&machine{node: node}).isReady():
			return retry.Final(errors.New("its Node is not Ready"))
		case len(announced) > 0 && !m.own.HasAny(announced...):
			return retry.Final(errors.New("it is not among the endpoints of the Service kubernetes"))
		}
		return nil
	})
}

package simcluster

import (
	"fmt"
	"slices"
)

// Part is what a [Call] goes to.
type Part string

// The parts.
const (
	PartAPI  Part = "api"
	PartEtcd Part = "etcd"
	PartHost Part = "host"
)

// Call is a request to the API, to a model of etcd or to a host.
type Call struct {
	Part Part
	// To names the control plane, the etcd cluster or the host.
	To string
	// What is like "patch nodes w1", "remove cp1" or "stop the kubelet".
	What  string
	Write bool
}

func (c Call) String() string { return fmt.Sprintf("%s %s: %s", c.Part, c.To, c.What) }

// Hook stands between a call and its effect. If it returns an error, the caller gets that in place
// of the answer, whether or not do was called. For the API, an error that is no
// *apierrors.StatusError or [GatewayError] cuts the connection. Hooks run concurrently.
type Hook func(call Call, do func() error) error

// Intercept adds a hook. The latest runs first.
func (c *Cluster) Intercept(hook Hook) {
	c.locked(func() { c.hooks = append(c.hooks, hook) })
}

// Calls returns every call so far, oldest first.
func (c *Cluster) Calls() (calls []Call) {
	c.locked(func() { calls = slices.Clone(c.calls) })
	return calls
}

// pass takes a call through the hooks, and runs effect under the lock.
func (c *Cluster) pass(call Call, effect func() error) error {
	var hooks []Hook
	c.locked(func() { c.calls, hooks = append(c.calls, call), c.hooks })
	do := func() (err error) {
		c.locked(func() {
			err = effect()
			if call.Write {
				c.watchVolumes()
			}
		})
		return err
	}
	for _, hook := range hooks {
		next := do
		do = func() error { return hook(call, next) }
	}
	return do()
}

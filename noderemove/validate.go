package noderemove

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// validate finds what is wrong before any connection is made.
func (c *config) validate() error {
	var p problems
	if len(c.names) == 0 && !c.hasSelector || slices.ContainsFunc(c.names, func(name string) bool { return strings.TrimSpace(name) == "" }) {
		p.refuse("", reason.Invalid("the name of a node to remove is missing or blank"))
		return p.err()
	}
	stepErrs := append(c.addCustomSteps(), c.badTags(), c.badOperation())
	c.chooseSteps()
	for _, err := range slices.Concat(c.badNumbers(), c.badHosts(), c.badExpectations(), stepErrs, []error{c.badSelector(), c.badFailingCodes(), c.missingPart(), c.badSnapshotPath()}) {
		if err != nil {
			p.refuse("", reason.Invalid("%w", err))
		}
	}
	if _, err := labels.Parse(c.skipSelector); err != nil {
		p.refuse("", reason.Invalid("drain_skip_selector: %w", err))
	}
	if _, err := labels.Parse(c.waitSelector); err != nil {
		p.refuse("", reason.Invalid("drain_wait_selector: %w", err))
	}
	if err := c.reset.Validate(); err != nil {
		p.refuse("", reason.Invalid("%w", err))
	}
	return p.err()
}

func (c *config) badNumbers() (errs []error) {
	positive := map[string]bool{
		"drain_timeout": c.drainTimeout > 0, "volume_detach_timeout": c.volumeTimeout > 0, "forks": c.forks > 0,
		"drain_wait_timeout": c.waitTimeout > 0, "HookTimeout": c.hookTimeout > 0,
	}
	for _, name := range slices.Sorted(maps.Keys(positive)) {
		if !positive[name] {
			errs = append(errs, fmt.Errorf("%s must be more than zero", name))
		}
	}
	notNegative := map[string]bool{
		"drain_retries": c.drainRetries >= 0, "drain_retry_delay_seconds": c.drainRetryDelay >= 0,
		"delete_node_retries": c.deleteRetries >= 0, "delete_node_delay_seconds": c.deleteDelay >= 0,
		"load_balancer_delay": c.loadBalancerDelay >= 0, "lock_timeout": c.lockTimeout >= 0, "serial": c.serial >= 0,
	}
	for _, name := range slices.Sorted(maps.Keys(notNegative)) {
		if !notNegative[name] {
			errs = append(errs, fmt.Errorf("%s must not be negative", name))
		}
	}
	// DrainGracePeriod(300) is 300 ns, which would kill every pod at once.
	if c.gracePeriod > 0 && c.gracePeriod < time.Second {
		errs = append(errs, fmt.Errorf("drain_grace_period is %s, but it must be a whole number of seconds", c.gracePeriod))
	}
	return errs
}

// badExpectations refuses one that could never fail, since the caller relies on it.
func (c *config) badExpectations() (errs []error) {
	for _, name := range slices.Sorted(maps.Keys(c.expectedUIDs)) {
		described := c.described().Any(func(m *topology.Machine) bool { return m.IsAmong([]string{name}) && m.IsAmong(c.names) })
		if !described && !slices.ContainsFunc(c.names, func(target string) bool { return strings.EqualFold(target, name) }) {
			errs = append(errs, fmt.Errorf("ExpectNodeUID: %q is not a target", name))
		} else if c.expectedUIDs[name] == "" {
			errs = append(errs, fmt.Errorf("ExpectNodeUID: the UID of %q is empty", name))
		}
	}
	if c.expectsDigest && c.expectedDigest == "" {
		errs = append(errs, errors.New("ExpectDigest: the digest is empty"))
	}
	return errs
}

func hasNil[Func ~func(Part) Part, Part any](funcs []Func) bool {
	return slices.ContainsFunc(funcs, func(f Func) bool { return f == nil })
}

func (c *config) badHosts() (errs []error) {
	seen := map[string]bool{}
	for _, h := range c.hosts {
		if strings.TrimSpace(h.Name) == "" || seen[h.Name] {
			errs = append(errs, fmt.Errorf("WithHosts: the name %q is blank or given twice", h.Name))
		}
		seen[h.Name] = true
		for _, role := range h.Roles {
			if !slices.Contains(topology.Roles, string(role)) {
				errs = append(errs, fmt.Errorf("WithHosts: %s has the unknown role %q", h.Name, role))
			}
		}
		if c.resets() && h.machine().IsAmong(c.names) {
			if err := c.resetOptions(h.Layout).Validate(); err != nil && c.reset.Validate() == nil {
				errs = append(errs, fmt.Errorf("%s: %w", h.Name, err))
			}
		}
	}
	return errs
}

func (c *config) missingPart() error {
	switch {
	case c.client == nil && c.restConfig == nil && (c.connector == nil || len(c.hosts) == 0):
		return errors.New("there is no way to connect to the cluster: call WithRESTConfig or WithKubeClient, or WithSSH and WithHosts with a control plane")
	case c.client == nil && c.restConfig == nil && !c.described().Any((*topology.Machine).IsControlPlane):
		return errors.New("no host in the inventory is a control plane: add one to kube_control_plane, or give a kubeconfig (WithRESTConfig)")
	case c.resets() && c.connector == nil && c.resetter == nil:
		return errors.New("a reset needs a way to reach hosts: call WithSSH or WithConnector, or ResetNodes(false)")
	case c.removes() && c.updateSurvivors && c.connector == nil:
		return errors.New("update_survivors needs a way to reach hosts: call WithSSH or WithConnector")
	case len(c.memberships)+len(c.etcdConfigs) > len(gather.EtcdNames):
		return errors.New("give at most two etcd clusters: the main one, then the one for events")
	case hasNil(c.wrapDrainer) || hasNil(c.wrapEtcd) || hasNil(c.wrapResetter) || hasNil(c.wrapDeleter):
		return errors.New("a Wrap method was given nil")
	case slices.ContainsFunc(c.checks, func(check func(context.Context, Target) error) bool { return check == nil }):
		return errors.New("WithCheck was given nil")
	case slices.Contains(c.memberships, nil):
		return errors.New("WithEtcdMembership was given nil")
	}
	return nil
}

func (c *config) badSnapshotPath() error {
	if c.snapshotPath == "" {
		return nil
	}
	if info, err := os.Stat(c.snapshotPath); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("etcd_snapshot_path: %s is not a regular file", c.snapshotPath)
	}
	if info, err := os.Stat(filepath.Dir(c.snapshotPath)); err != nil || !info.IsDir() {
		return fmt.Errorf("etcd_snapshot_path: there is no directory %s", filepath.Dir(c.snapshotPath))
	}
	return nil
}

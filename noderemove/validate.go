package noderemove

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// complete adds the caller's steps to the table, and finds what is wrong before any connection is made.
func (c *config) complete() error {
	var p problems
	isBlank := func(name string) bool { return strings.TrimSpace(name) == "" }
	if len(c.names) == 0 && !c.hasSelector || slices.ContainsFunc(c.names, isBlank) {
		p.refuse("", reason.Invalid("the name of a node to remove is missing or blank"))
		return p.err()
	}
	errs := slices.Concat(c.badOptions(), c.badHosts(), c.badExpectations(), c.addCustomSteps())
	errs = append(errs, c.placeGates(), c.badTags(), c.badOperation(), c.badSelector(), c.missingPart())
	for _, err := range append(errs, gather.CheckSnapshotPath(c.Text(option.EtcdSnapshotPath))) {
		if err != nil {
			p.refuse("", reason.Invalid("%w", err))
		}
	}
	return p.err()
}

func (c *config) badOptions() []error {
	errs := c.Errors()
	if len(errs) == 0 {
		errs = append(errs, c.resetOptions(c.layout).Validate())
	}
	for _, name := range c.unknownOptions {
		errs = append(errs, fmt.Errorf("there is no option %q", name))
	}
	if c.forks <= 0 {
		errs = append(errs, errors.New("forks must be more than zero"))
	}
	if c.hookTimeout <= 0 {
		errs = append(errs, errors.New("HookTimeout must be more than zero"))
	}
	return errs
}

// Tags returns what [Builder.Tags] takes, apart from "all".
func Tags() []string {
	known := []string{tagPreRemove, tagEtcd, tagReset, tagPostRemove}
	for _, row := range steps {
		if !slices.Contains(known, string(row.name)) {
			known = append(known, string(row.name))
		}
	}
	return append(known, reset.Tags()...)
}

func (c *config) badTags() error {
	known := append(Tags(), tagAll)
	for _, tag := range slices.Concat(c.tags, c.skipTags) {
		if !slices.Contains(known, tag) {
			return fmt.Errorf("unknown tag %q; the tags are %s", tag, strings.Join(known, ", "))
		}
	}
	return nil
}

func (c *config) badOperation() error {
	switch {
	case c.undo && c.drainOnly:
		return errors.New("a plan cannot both drain and undo: choose one of the two")
	case !c.removes() && len(c.tags)+len(c.skipTags) > 0:
		return fmt.Errorf("tags select the steps of a removal; do not use them to %s", c.operation())
	}
	return nil
}

func (c *config) badSelector() error {
	if _, err := labels.Parse(c.nodeSelector); err != nil {
		return fmt.Errorf("the selector: %w", err)
	} else if c.hasSelector && c.nodeSelector == "" {
		return errors.New("the selector is blank, and would match every Node")
	}
	return nil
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
			if err := c.resetOptions(h.Layout).Validate(); err != nil && c.resetOptions(c.layout).Validate() == nil {
				errs = append(errs, fmt.Errorf("%s: %w", h.Name, err))
			}
		}
	}
	return errs
}

func (c *config) missingPart() error {
	switch {
	case c.client == nil && c.restConfig == nil && (c.connector == nil || len(c.hosts) == 0):
		return errors.New("there is no way to connect to the cluster: call WithRESTConfig or WithKubeClient, " +
			"or WithSSH and WithHosts with a control plane")
	case c.client == nil && c.restConfig == nil && !c.described().Any((*topology.Machine).IsControlPlane):
		return errors.New("no host in the inventory is a control plane: add one to kube_control_plane, " +
			"or give a kubeconfig (WithRESTConfig)")
	case c.resets() && c.connector == nil && c.resetter == nil:
		return errors.New("a reset needs a way to reach hosts: call WithSSH or WithConnector, or ResetNodes(false)")
	case c.removes() && c.On(option.UpdateSurvivors) && c.connector == nil:
		return errors.New("update_survivors needs a way to reach hosts: call WithSSH or WithConnector")
	case c.On(option.MoveVolumes) && c.connector == nil:
		return errors.New("move_volumes needs a way to reach hosts: call WithSSH or WithConnector")
	case len(c.memberships)+len(c.etcdConfigs) > len(gather.EtcdNames):
		return errors.New("give at most two etcd clusters: the main one, then the one for events")
	case hasNil(c.wrapDrainer) || hasNil(c.wrapEtcd) || hasNil(c.wrapResetter) || hasNil(c.wrapDeleter) || hasNil(c.wrapMover):
		return errors.New("a Wrap method was given nil")
	case slices.ContainsFunc(c.checks, func(check func(context.Context, Target) error) bool { return check == nil }):
		return errors.New("WithCheck was given nil")
	case slices.Contains(c.memberships, nil):
		return errors.New("WithEtcdMembership was given nil")
	}
	return nil
}

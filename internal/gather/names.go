package gather

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// Labelled are the machines whose Nodes a valid label selector matches.
func (f *Facts) Labelled(selector string) topology.Machines {
	parsed, _ := labels.Parse(selector)
	return f.Machines.Where(func(m *topology.Machine) bool { return m.Node != nil && parsed.Matches(labels.Set(m.Node.Labels)) })
}

// Match returns the names of the machines that a label selector chooses. If cfg has names, both must match.
func Match(ctx context.Context, cfg Config, selector string) ([]string, error) {
	names := cfg.Names
	cfg.Names, cfg.Purpose, cfg.LogInToTargets = nil, ToDrain, false
	session, err := Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer session.Close()
	f, err := session.Gather(ctx)
	if err != nil {
		return nil, err
	} else if f.Cluster.Nodes == nil {
		return nil, fmt.Errorf("%w: %w", reason.ErrPermission, f.Forbidden)
	}
	for _, name := range names {
		if !cfg.IgnoreMissing && !f.Machines.Any(func(m *topology.Machine) bool { return m.IsAmong([]string{name}) }) {
			return nil, f.WhyUnknown(name)
		}
	}
	matched := f.Labelled(selector).Where(func(m *topology.Machine) bool { return len(names) == 0 || m.IsAmong(names) })
	switch {
	case len(matched) > 0 || cfg.IgnoreMissing:
		return text.Strings(matched), nil
	case len(names) > 0:
		return nil, reason.Invalid("the selector %q matches none of the named Nodes; check their labels, or set ignore_missing", selector)
	}
	return nil, reason.Invalid("the selector %q matches none of the cluster's %s; check the labels, or set ignore_missing",
		selector, text.Count(len(f.Cluster.Nodes), "Node"))
}

// WhyUnknown says why a name is that of no machine.
func (f *Facts) WhyUnknown(name string) error {
	known := text.Strings(f.Machines)
	for _, member := range f.Members {
		if member.Name == name {
			host := f.Machines.Running(member)[0]
			return reason.Invalid("%s is the etcd member on %s; to remove that host, use the host's name", name, host)
		}
		known = append(known, member.Name)
	}
	var unknown error = &reason.UnknownNameError{Name: name, Near: text.Near(name, known)}
	if f.MembersErr == nil {
		return unknown
	}
	// The name may be that of a member, so it is not yet known to be bad input. But many users have
	// no login on the etcd hosts, and for them no later try would know more.
	if !errors.Is(f.MembersErr, executor.ErrDenied) {
		unknown = errors.New(unknown.Error())
	}
	return fmt.Errorf("%w (etcd could not be asked for its members: %w)", unknown, f.MembersErr)
}

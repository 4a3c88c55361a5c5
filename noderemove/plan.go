package noderemove

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/approval"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// Plan is a checked removal that has not run. It prints as a dry run and
// marshals to JSON. Its fields are for reading only: changing them does not
// change what Run does.
type Plan struct {
	Operation Operation `json:"operation"`
	// Server is the URL of the API server that was asked, if it is known.
	Server string `json:"server,omitempty"`
	// ClusterName is the name in kubeadm's configuration, if there is one.
	ClusterName string `json:"clusterName,omitempty"`
	// Nodes counts the cluster's Nodes before the removal.
	Nodes int `json:"nodes"`
	// Selector is the label selector that chose the targets, if any. Matched counts
	// the Nodes that match it.
	Selector string `json:"selector,omitempty"`
	Matched  int    `json:"matched,omitempty"`
	// Targets are in the order of removal.
	Targets []Target `json:"targets"`
	// Etcd has the clusters that lose a member.
	Etcd []EtcdChange `json:"etcd,omitempty"`
	// References are the settings, in the cluster and on the hosts that were read,
	// that refer to a target.
	References []Reference `json:"references,omitempty"`
	// Findings are the losses and the notices of the whole plan.
	Findings []Finding `json:"findings,omitempty"`
	// Digest is a hash of what this plan would do: the cluster, each target's
	// identity and steps, the options that allow or prevent disruption or data loss,
	// and the losses that it predicts. See [Builder.ExpectDigest].
	Digest string `json:"digest"`

	// The rest is what Run needs of Build, out of the caller's reach.
	cfg       config
	confirmed map[string]approval.Scope
	previews  map[string]drain.Preview
	hints     gather.Hints
	losses    []Finding
	unchecked []finding.Skipped
}

// Finding is a loss or a notice.
type Finding = finding.Finding

// Target is a machine to be removed.
type Target struct {
	Name string `json:"name"`
	// NodeName, NodeUID, ProviderID and Labels are those of its Node, and empty if it has none.
	NodeName   string            `json:"nodeName,omitempty"`
	NodeUID    types.UID         `json:"nodeUID,omitempty"`
	ProviderID string            `json:"providerID,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	Address    string            `json:"address,omitempty"`
	Roles      []Role            `json:"roles"`
	// InProgress is set if another run has begun to remove or drain it. That run may have ended since.
	InProgress *Origin `json:"inProgress,omitempty"`
	// Steps has every step that can apply to a host with these roles.
	Steps []StepState      `json:"steps"`
	Drain drain.Preview    `json:"drain,omitzero"`
	Reset reset.Inspection `json:"reset,omitzero"`
	// Moves are the volumes that will move. In an undo, they are those whose move is unfinished.
	Moves []VolumeMove `json:"moves,omitempty"`

	references []Reference
}

// EtcdChange is one etcd cluster before and after the removal.
type EtcdChange struct {
	// Name is "main" or "events".
	Name   string             `json:"name"`
	Before etcdmember.Cluster `json:"before"`
	After  etcdmember.Cluster `json:"after"`
}

// Build reads the cluster, runs every check and decides the steps. It changes
// nothing, and closes the connections that it opens. Its error contains every
// problem that it found.
func (b *Builder) Build(ctx context.Context) (*Plan, error) {
	cfg := b.cfg
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	var refusals problems
	v, err := cfg.survey(cfg.withLogger(ctx), &refusals)
	refusals.refuse("", err)
	if refusals.err() != nil {
		return nil, interrupted(ctx, refusals.err())
	}
	plan := v.plan()
	if cfg.expectsDigest && plan.Digest != cfg.expectedDigest {
		err := fmt.Errorf("%w: its digest is %s, not %s; review the new plan", ErrPlanOutdated, plan.Digest, cfg.expectedDigest)
		refusals.refuse("", reason.Mark(err, ErrPermanent))
		return nil, refusals.err()
	}
	return plan, nil
}

// Match returns the names of the targets that [Builder.Selector] chooses now. Build does this
// itself, so you need it only to set options that depend on the targets. Without a selector, it
// returns the names given to [NewPlan], and does not ask the cluster.
func (b *Builder) Match(ctx context.Context) ([]string, error) {
	cfg := b.cfg
	if err := cfg.complete(); err != nil || !cfg.hasSelector {
		return slices.Clone(cfg.names), err
	}
	return cfg.match(cfg.withLogger(ctx))
}

func (c *config) match(ctx context.Context) ([]string, error) {
	return gather.Match(ctx, c.gatherConfig(gather.Hints{}), c.nodeSelector)
}

func (c *config) survey(ctx context.Context, refusals *problems) (_ *survey, err error) {
	if c.hasSelector {
		if c.names, err = c.match(ctx); err != nil {
			return nil, err
		}
	}
	parts, err := c.open(ctx, gather.Hints{})
	if err != nil {
		return nil, err
	}
	defer parts.session.Close()
	return takeSurvey(ctx, c, parts, nil, refusals), nil
}

func (v *survey) plan() *Plan {
	p := &Plan{
		Operation: v.cfg.operation(), Server: v.session.Server(), ClusterName: v.facts.Cluster.Name, Nodes: len(v.facts.Cluster.Nodes),
		Targets: []Target{}, Findings: v.findings,
		cfg: *v.cfg, confirmed: map[string]approval.Scope{}, previews: map[string]drain.Preview{},
		hints: v.facts.Hints, unchecked: v.unchecked, losses: finding.Where(v.findings, Finding.IsLoss),
	}
	if v.cfg.hasSelector {
		p.Selector, p.Matched = v.cfg.nodeSelector, len(v.facts.Labelled(v.cfg.nodeSelector))
	}
	for _, t := range v.targets {
		public := t.public()
		p.Targets, p.References = append(p.Targets, public), append(p.References, public.references...)
		p.confirmed[t.name], p.previews[t.name] = t.scope(), t.preview
	}
	// Where the snapshot goes does not matter, and a pipeline may name it after the day.
	settings := fmt.Sprintf("%s %v %q %q", p.Operation, v.cfg.IsSet(option.EtcdSnapshotPath), v.cfg.tags, v.cfg.skipTags)
	p.Digest = approval.Digest(append(v.cfg.ForDigest(), settings), v.facts.Cluster, p.confirmed, p.losses)
	for _, c := range v.facts.Etcd {
		if after, _ := c.State.Without(v.leaving(c)...); len(after.Members) > 0 && len(after.Members) < len(c.State.Members) {
			p.Etcd = append(p.Etcd, EtcdChange{Name: c.Name, Before: c.State, After: after})
		}
	}
	return p
}

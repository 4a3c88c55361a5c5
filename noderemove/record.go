package noderemove

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// editRecord changes the Node's record, and whatever else edit puts into the same patch.
func (r *run) editRecord(ctx context.Context, t *target, edit func(*corev1.Node, *topology.Record, *nodePatch) error) error {
	return r.parts.patchNode(ctx, t, func(node *corev1.Node, patch *nodePatch) error {
		record, _ := topology.RecordOn(node)
		patch.Metadata.ResourceVersion, patch.Metadata.Annotations = node.ResourceVersion, map[string]*string{}
		if err := edit(node, &record, patch); err != nil {
			return err
		}
		stored, err := json.Marshal(record)
		patch.Metadata.Annotations[topology.RecordAnnotation] = new(string(stored))
		return err
	})
}

// recordStep comes before a step changes a host or etcd. A run that is killed in it leaves that note for the undo.
func (r *run) recordStep(ctx context.Context, t *target, name Step) error {
	if t.machine.Node == nil || t.nodeHasGone {
		return nil
	}
	err := r.editRecord(ctx, t, func(node *corev1.Node, record *topology.Record, _ *nodePatch) error {
		if !record.HasBegun(string(name)) {
			record.Began = append(record.Began, string(name))
		}
		return t.stillLeaving(node)
	})
	if kube.IsGone(err) {
		return nil
	}
	return err
}

// Origin says who began a removal or a drain, and why.
type Origin struct {
	// User is the Kubernetes user, with the login and the machine that ran the program.
	User    string    `json:"user,omitempty"`
	Reason  string    `json:"reason,omitempty"`
	Started time.Time `json:"started"`
}

// String returns words such as "by alice at 2026-01-02 15:04:05 UTC (reason: a new rack)".
func (o Origin) String() string {
	s := "by " + cmp.Or(o.User, "an unknown user") + " at " + o.Started.UTC().Format("2006-01-02 15:04:05 MST")
	if o.Reason != "" {
		s += " (reason: " + o.Reason + ")"
	}
	return text.Cut(text.Line(s), 2*maxReason)
}

// inProgress returns nil unless an earlier run, or one that is still going, has the Node cordoned.
func inProgress(m *topology.Machine) *Origin {
	if record := m.Record(); m.Node != nil && record.IsCurrent(m.Node) {
		return &Origin{User: record.User, Reason: record.Reason, Started: record.Started}
	}
	return nil
}

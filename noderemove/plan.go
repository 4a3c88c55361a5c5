package noderemove

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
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
	// Findings contain every warning of the plan, including those of its targets,
	// their drains and their resets.
	Findings []Finding `json:"findings,omitempty"`
	// Digest is a hash of what this plan would do: the cluster, each target's
	// identity and steps, the options that allow or prevent disruption or data loss,
	// and the losses that it predicts. See [Builder.ExpectDigest].
	Digest string `json:"digest"`

	cfg       config
	confirmed map[string]scope
}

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
}

// EtcdChange is one etcd cluster before and after the removal.
type EtcdChange struct {
	// Name is "main" or "events".
	Name   string             `json:"name"`
	Before etcdmember.Cluster `json:"before"`
	After  etcdmember.Cluster `json:"after"`
}

// Reference is a setting that points at a target.
type Reference struct {
	Target string `json:"target"`
	// Host is the host that has the file at Place. It is empty if Place is an
	// object of the cluster.
	Host  string `json:"host,omitempty"`
	Place string `json:"place"`
	// Edit tells people how to correct it.
	Edit string `json:"edit"`
	// Corrected says in a plan that the run will correct it, and in a report that
	// it has done so.
	Corrected bool `json:"corrected"`
}

// String returns the place and the edit.
func (r Reference) String() string {
	if r.Host == "" {
		return text.Line(r.Place + ": " + r.Edit)
	}
	return text.Line(r.Place + " on " + r.Host + ": " + r.Edit)
}

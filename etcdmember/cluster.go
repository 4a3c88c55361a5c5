package etcdmember

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// ID identifies a member. It is written in hexadecimal, as etcdctl writes it.
type ID uint64

func (id ID) String() string { return strconv.FormatUint(uint64(id), 16) }

// MarshalText keeps all 64 bits, which a JSON number would not.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads what MarshalText writes.
func (id *ID) UnmarshalText(b []byte) error {
	n, err := strconv.ParseUint(string(b), 16, 64)
	*id = ID(n)
	return err
}

// Member is one member of a cluster.
type Member struct {
	ID ID `json:"id"`
	// Name and ClientURLs are empty until the member has started once.
	Name       string   `json:"name,omitempty"`
	PeerURLs   []string `json:"peerURLs,omitempty"`
	ClientURLs []string `json:"clientURLs,omitempty"`
	Learner    bool     `json:"learner,omitempty"`
	Leader     bool     `json:"leader,omitempty"`
	// Healthy means that it answers, follows a leader, has caught up and has raised no alarm.
	Healthy bool `json:"healthy"`
	// Problem explains why the member is not healthy. It is meant for people, not
	// for programs.
	Problem string `json:"problem,omitempty"`
}

func (m Member) String() string {
	if m.Name == "" {
		return m.ID.String()
	}
	return text.Line(m.Name)
}

// Host identifies a machine, so that its member can be found.
type Host struct {
	// Addresses are its IP addresses and names. They match a peer URL with any port.
	Addresses []string
	// PeerURLs match a peer URL with the same host and port.
	PeerURLs []string
}

// Runs reports whether any peer URL of m is on this host. It compares whole
// addresses, not substrings.
func (h Host) Runs(m Member) bool {
	for _, peer := range m.PeerURLs {
		for _, own := range h.PeerURLs {
			if address.Endpoint(own) == address.Endpoint(peer) {
				return true
			}
		}
	}
	return address.Set{}.With(h.Addresses...).HasAny(m.PeerURLs...)
}

// Cluster is the state of a cluster at one moment.
type Cluster struct {
	Members []Member `json:"members"`
	// HasQuorum means that a linearizable read succeeded. Without it, Members may be out of date.
	HasQuorum bool `json:"hasQuorum"`
	// Alarms are etcd's alarms, as text for people. They include the alarms of
	// members that were removed.
	Alarms []string `json:"alarms,omitempty"`
}

// Find returns the member that runs on host. If several match, it returns
// [ErrAmbiguous].
func (c Cluster) Find(host Host) (member Member, found bool, err error) {
	for _, m := range c.Members {
		if !host.Runs(m) {
			continue
		}
		if found {
			return Member{}, false, fmt.Errorf("%w: %s and %s", ErrAmbiguous, member, m)
		}
		member, found = m, true
	}
	return member, found, nil
}

// Member returns the member with this ID.
func (c Cluster) Member(id ID) (member Member, found bool) {
	if i := slices.IndexFunc(c.Members, func(m Member) bool { return m.ID == id }); i >= 0 {
		return c.Members[i], true
	}
	return Member{}, false
}

// Voters counts the members that vote, and the healthy ones among them.
func (c Cluster) Voters() (all, healthy int) {
	for _, m := range c.Members {
		if !m.Learner {
			all++
			if m.Healthy {
				healthy++
			}
		}
	}
	return all, healthy
}

// Tolerates returns how many more voting members can fail without loss of
// quorum. A negative number means that the healthy ones are not a majority.
func (c Cluster) Tolerates() int {
	all, healthy := c.Voters()
	return healthy - (all/2 + 1)
}

// Without returns the cluster that remains when these members are removed in
// this order. It fails unless healthy voting members are a majority after each
// removal. IDs that are not in the cluster are ignored.
func (c Cluster) Without(ids ...ID) (Cluster, error) {
	if !c.HasQuorum {
		return Cluster{}, fmt.Errorf("%w%s", ErrQuorumLost, c.problems())
	}
	if !slices.ContainsFunc(c.Members, func(m Member) bool { return !m.Learner && !slices.Contains(ids, m.ID) }) {
		return Cluster{}, ErrLastVoter
	}
	for _, id := range ids {
		leaving, found := c.Member(id)
		if !found {
			continue
		}
		c.Members = slices.DeleteFunc(slices.Clone(c.Members), func(m Member) bool { return m.ID == id })
		if all, healthy := c.Voters(); c.Tolerates() < 0 {
			return Cluster{}, fmt.Errorf("%w: without %s, %d of %d voting members are healthy%s; "+
				"repair or remove the unhealthy members first",
				ErrWouldLoseQuorum, leaving, healthy, all, c.problems())
		}
	}
	return c, nil
}

func (c Cluster) problems() string {
	var problems []string
	for _, m := range c.Members {
		if !m.Healthy {
			problems = append(problems, fmt.Sprintf("%s: %s", m, text.Line(m.Problem)))
		}
	}
	if len(problems) == 0 {
		return ""
	}
	return " (" + strings.Join(problems, "; ") + ")"
}

package etcdmember

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

const (
	// maxLag is the gap at which etcd itself starts to refuse proposals.
	maxLag    = 5000
	headStart = 100 * time.Millisecond
)

// observation is a Cluster, and the endpoint at which each member answered.
type observation struct {
	Cluster
	id            uint64
	endpoints     map[ID]string
	statusTimeout time.Duration
	// leader is the leader of the latest term that has one, whether or not it answered.
	leader ID
}

// Status reads the member list from a remaining member, and then asks each
// member for its status, except for req.Unasked.
func (c *Client) Status(ctx context.Context, req Request) (Cluster, error) {
	req.Member = 0
	seen, err := c.observe(ctx, req)
	return seen.Cluster, err
}

func (c *Client) observe(ctx context.Context, req Request) (observation, error) {
	start := time.Now()
	seen, err := c.list(ctx, req)
	if err != nil {
		return observation{}, err
	}
	// Over a slow link, a member is not down for answering as late as the list came.
	if seen.statusTimeout = c.cfg.Timeout; seen.HasQuorum {
		seen.statusTimeout = max(c.cfg.Timeout, 2*time.Since(start))
	}
	answers := make([]answer, len(seen.Members))
	var wg sync.WaitGroup
	for i, m := range seen.Members {
		if !slices.Contains(req.Unasked, m.ID) {
			wg.Go(func() { answers[i] = c.ask(ctx, seen, m, req.leaves(m)) })
		}
	}
	wg.Wait()
	if err := ctx.Err(); err != nil {
		return observation{}, err
	}
	seen.leader = judgeHealth(seen.Members, answers)

	var learned []string
	for i, m := range seen.Members {
		seen.endpoints[m.ID] = answers[i].endpoint
		if answers[i].endpoint != "" && !req.leaves(m) {
			learned = append(learned, answers[i].endpoint)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.learned = learned
	return seen, nil
}

// list prefers a remaining member that has quorum, and otherwise accepts one
// without.
func (c *Client) list(ctx context.Context, req Request) (observation, error) {
	seeds := c.seeds(req)
	if len(seeds) == 0 {
		return observation{}, fmt.Errorf("%w: every known endpoint is on a host that is being removed", ErrLastVoter)
	}
	var errs error
	for _, linearizable := range []bool{true, false} {
		seen, err := wait.ForFirst(ctx, seeds, headStart, func(ctx context.Context, endpoint string) (observation, error) {
			return c.listAt(ctx, endpoint, req, linearizable)
		}, nil)
		if err == nil {
			return seen, nil
		}
		errs = err
	}
	return observation{}, fmt.Errorf("no remaining etcd member returned the member list: %w", errs)
}

func (c *Client) seeds(req Request) []string {
	var leaving address.Set
	for _, host := range req.Leaving {
		leaving = leaving.With(host.Addresses...)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var seeds []string
	for _, endpoint := range slices.Concat(c.learned, c.cfg.Endpoints) {
		if !leaving.Has(endpoint) && !slices.Contains(seeds, endpoint) {
			seeds = append(seeds, endpoint)
		}
	}
	return seeds
}

func (c *Client) listAt(ctx context.Context, endpoint string, req Request, linearizable bool) (observation, error) {
	seen := observation{Cluster: Cluster{HasQuorum: linearizable}, endpoints: map[ID]string{}}
	timeout := c.cfg.Timeout
	if linearizable {
		timeout *= 3 // for its three calls: a slow link must not pass for a lost quorum
	}
	err := c.call(ctx, endpoint, timeout, func(ctx context.Context, conn *grpc.ClientConn) error {
		// etcd 3.4 lists members without a quorum, so a read comes first to prove one.
		if linearizable {
			if err := readThroughQuorum(ctx, conn); err != nil {
				return err
			}
		}
		list, err := pb.NewClusterClient(conn).MemberList(ctx, &pb.MemberListRequest{})
		if err != nil {
			return err
		}
		seen.id = list.Header.ClusterId
		for _, m := range list.Members {
			seen.Members = append(seen.Members, Member{
				ID: ID(m.ID), Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs, Learner: m.IsLearner,
			})
		}
		// An endpoint may be a leaving member under another address.
		self, found := seen.Member(ID(list.Header.MemberId))
		switch {
		case !slices.ContainsFunc(seen.Members, func(m Member) bool { return !m.Learner && !req.leaves(m) }):
			return ErrLastVoter
		case !found || req.leaves(self):
			return errors.New("this member is being removed; use the endpoint of a member that remains in the cluster")
		case linearizable:
			return seen.readAlarms(ctx, conn)
		}
		return nil
	})
	slices.SortFunc(seen.Members, func(a, b Member) int { return strings.Compare(a.String(), b.String()) })
	return seen, err
}

// readAlarms asks for the list, since a member's status repeats everyone's alarms as text.
func (o *observation) readAlarms(ctx context.Context, conn *grpc.ClientConn) error {
	list, err := pb.NewMaintenanceClient(conn).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
	if err != nil {
		return err
	}
	for _, alarm := range list.Alarms {
		owner := Member{ID: ID(alarm.MemberID)}
		if i := slices.IndexFunc(o.Members, func(m Member) bool { return m.ID == owner.ID }); i >= 0 {
			o.Members[i].Problem = "alarm " + alarm.Alarm.String()
			owner = o.Members[i]
		}
		o.Alarms = append(o.Alarms, fmt.Sprintf("%s on %s", alarm.Alarm, owner))
	}
	return nil
}

func readThroughQuorum(ctx context.Context, conn *grpc.ClientConn) error {
	_, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte("health"), CountOnly: true})
	if errors.Is(rpctypes.Error(err), rpctypes.ErrPermissionDenied) {
		return nil // rights are checked only after the quorum has answered
	}
	return err
}

// answer is what a member says of itself.
type answer struct {
	endpoint string
	status   *pb.StatusResponse
	err      error
}

// ask tries the member's own URLs, and the given endpoints that no member advertises: those may be
// forwarded ports.
func (c *Client) ask(ctx context.Context, seen observation, m Member, leaving bool) answer {
	if len(m.ClientURLs) == 0 {
		return answer{err: errors.New("it has never started")}
	}
	candidates := slices.Clone(m.ClientURLs)
	for _, endpoint := range c.seeds(Request{}) {
		if !slices.ContainsFunc(seen.Members, func(m Member) bool { return slices.Contains(m.ClientURLs, endpoint) }) {
			candidates = append(candidates, endpoint)
		}
	}
	var ownErr error
	a, err := wait.ForFirst(ctx, candidates, c.cfg.Timeout/4, func(ctx context.Context, endpoint string) (answer, error) {
		a := answer{endpoint: endpoint}
		err := c.call(ctx, endpoint, seen.statusTimeout, func(ctx context.Context, conn *grpc.ClientConn) (err error) {
			if a.status, err = pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{}); err != nil {
				return err
			}
			if ID(a.status.Header.MemberId) != m.ID || a.status.Header.ClusterId != seen.id {
				return errors.New("a different member answers at its address")
			}
			// A member that was just cut off still names its leader; only a read shows the cut.
			if seen.HasQuorum && !leaving && !m.Learner && a.status.Leader != 0 {
				return readThroughQuorum(ctx, conn)
			}
			return nil
		})
		if endpoint == m.ClientURLs[0] {
			ownErr = err
		}
		return a, err
	}, nil)
	if err != nil {
		return answer{err: ownErr}
	}
	return a
}

func judgeHealth(members []Member, answers []answer) (leader ID) {
	var newest, term uint64
	for _, a := range answers {
		if a.status != nil {
			newest = max(newest, a.status.RaftIndex)
		}
		// A member that is cut off raises its term without end, and names no leader.
		if a.status != nil && a.status.Leader != 0 && a.status.RaftTerm >= term {
			leader, term = ID(a.status.Leader), a.status.RaftTerm
		}
	}
	for i, a := range answers {
		m := &members[i]
		switch {
		case a.err != nil:
			m.Problem = a.err.Error()
		case a.status == nil:
			m.Problem = "it was not asked"
		case a.status.Leader == 0:
			m.Problem = "it has no leader"
		case a.status.RaftAppliedIndex+maxLag < newest:
			m.Problem = fmt.Sprintf("it is %d entries behind", newest-a.status.RaftAppliedIndex)
		}
		m.Healthy = m.Problem == ""
		m.Leader = m.ID == leader && a.err == nil
	}
	return leader
}

// remainingEndpoint returns the endpoint of a healthy voting member that
// remains.
func (o observation) remainingEndpoint(req Request) (string, error) {
	for _, m := range o.Members {
		if m.Healthy && !m.Learner && !req.leaves(m) {
			return o.endpoints[m.ID], nil
		}
	}
	return "", fmt.Errorf("%w: no healthy voting member would remain%s", ErrWouldLoseQuorum, o.problems())
}

package etcdmember

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"google.golang.org/grpc"
)

// changeTimeout covers an election at Kubespray's timeout of five seconds, which may take twice that.
const changeTimeout = 15 * time.Second

// Config says how to reach a cluster.
type Config struct {
	// Endpoints are client URLs. One member that remains in the cluster is enough,
	// because the others are discovered from it.
	Endpoints []string
	// TLS holds etcd's CA and a client certificate. With it, no connection is made without TLS.
	TLS *tls.Config
	// Dial opens connections. Set it to the DialContext of an SSH executor for a tunnel.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Timeout is how long a member may take to answer before it counts as down. It
	// is extended if reading the member list shows that the network is slower. Zero
	// means 2 seconds.
	Timeout time.Duration
	// Logger gets the etcd client's log, at debug level.
	Logger *slog.Logger
}

// Client is the [EtcdMembership] and [Snapshotter] of a real cluster. It opens
// new connections for each call, so a broken tunnel affects only one call, and
// there is nothing to close.
type Client struct {
	cfg Config
	log *zap.Logger

	mu      sync.Mutex
	learned []string // the remaining members' endpoints, as of the last Status
}

// New returns a client. It does not connect.
func New(cfg Config) (*Client, error) {
	if len(cfg.Endpoints) == 0 {
		return nil, errors.New("etcd: no endpoints are given")
	}
	if cfg.Dial == nil {
		cfg.Dial = new(net.Dialer).DialContext
	}
	if cfg.Timeout <= 0 {
		cfg.Timeout = 2 * time.Second
	}
	log := zap.NewNop()
	if cfg.Logger != nil {
		sink := zapcore.AddSync(slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelDebug).Writer())
		log = zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(zap.NewProductionEncoderConfig()), sink, zap.InfoLevel))
	}
	return &Client{cfg: cfg, log: log}, nil
}

// MoveLeader transfers the leadership. It refuses a successor that is not a
// healthy voting member, because etcd would drop writes during the attempt. It
// succeeds without a transfer only if another member is known to be the leader.
func (c *Client) MoveLeader(ctx context.Context, req Request) error {
	req.Unasked = slices.DeleteFunc(slices.Clone(req.Unasked), func(id ID) bool { return id == req.Member || id == req.Successor })
	seen, err := c.observe(ctx, req)
	if err != nil {
		return err
	}
	switch m, _ := seen.Member(req.Member); {
	case !seen.HasQuorum:
		return fmt.Errorf("%w%s", ErrQuorumLost, seen.problems())
	case seen.leader == 0:
		return fmt.Errorf("no etcd member reports which member is the leader%s", seen.problems())
	case seen.leader != req.Member:
		return nil
	case !m.Leader:
		return fmt.Errorf("etcd member %s is the leader, but cannot be asked to transfer the leadership: %s", m, m.Problem)
	}
	if m, _ := seen.Member(req.Successor); !m.Healthy || m.Learner {
		return fmt.Errorf("etcd member %s is not a healthy voting member, so it cannot become the leader", req.Successor)
	}
	return c.call(ctx, seen.endpoints[req.Member], changeTimeout, func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := pb.NewMaintenanceClient(conn).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: uint64(req.Successor)})
		return err
	})
}

// Remove sends the request to a healthy remaining member. It refuses the same
// removals as [Cluster.Without], and does not move the leadership. etcd itself
// refuses removals for five seconds after a member has connected.
func (c *Client) Remove(ctx context.Context, req Request) error {
	if req.Member == 0 {
		return errors.New("etcd: the request does not specify a member to remove")
	}
	seen, err := c.observe(ctx, req.withoutAskingMember())
	if err != nil {
		return err
	}
	if _, found := seen.Member(req.Member); !found && seen.HasQuorum {
		return nil
	}
	if _, err := seen.Without(req.Member); err != nil {
		return err
	}
	remaining, err := seen.remainingEndpoint(req)
	if err != nil {
		return err
	}
	err = c.call(ctx, remaining, changeTimeout, func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := pb.NewClusterClient(conn).MemberRemove(ctx, &pb.MemberRemoveRequest{ID: uint64(req.Member)})
		return err
	})
	if errors.Is(err, rpctypes.ErrMemberNotFound) {
		return nil
	}
	return err
}

// call hands do a connection to one endpoint. The generated stubs fail at once and with the real
// cause, where the client's own methods would wait for the deadline and hide it.
func (c *Client) call(ctx context.Context, endpoint string, timeout time.Duration,
	do func(context.Context, *grpc.ClientConn) error,
) error {
	if c.cfg.TLS != nil && strings.HasPrefix(endpoint, "http://") {
		return fmt.Errorf("%s: the endpoint does not use TLS, but certificates are configured", endpoint)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	client, err := clientv3.New(clientv3.Config{
		Context: ctx, Endpoints: []string{endpoint}, TLS: c.cfg.TLS, Logger: c.log,
		DialOptions: []grpc.DialOption{grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
			return c.cfg.Dial(ctx, "tcp", addr)
		})},
	})
	if err != nil {
		return fmt.Errorf("%s: %w", endpoint, err)
	}
	defer client.Close()
	switch err := do(ctx, client.ActiveConnection()); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("%s does not answer: %w", endpoint, ctx.Err())
	default:
		return fmt.Errorf("%s: %w", endpoint, rpctypes.Error(err))
	}
}

// withoutAskingMember spares the wait for a dead member, where its health decides nothing.
func (r Request) withoutAskingMember() Request {
	r.Unasked = append(slices.Clip(r.Unasked), r.Member)
	return r
}

func (r Request) leaves(m Member) bool {
	return m.ID == r.Member || slices.ContainsFunc(r.Leaving, func(h Host) bool { return h.Runs(m) })
}

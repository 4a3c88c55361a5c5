package realetcd

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/etcdtest"
)

const caFile, certFile, keyFile = "ca.pem", "member.pem", "member-key.pem"

type server = etcdserver.EtcdServer

type member struct {
	etcdtest.Member
	cluster *Cluster
	id      types.ID
	peer    url.URL
	running atomic.Pointer[embed.Etcd]
}

func newMember(c *Cluster, spec etcdtest.Member) (*member, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	return &member{Member: spec, cluster: c, peer: url.URL{Scheme: "https", Host: free.Addr().String()}}, free.Close()
}

func (m *member) peerURLs() types.URLs { return types.URLs{m.peer} }

func (m *member) listedURL(portOffset int) *url.URL {
	return &url.URL{Scheme: "https", Host: net.JoinHostPort(m.IP, strconv.Itoa(m.cluster.cfg.ClientPort+portOffset))}
}

// run starts members together, since none is ready before a majority runs.
func run(members, all []*member) error {
	var started []*embed.Etcd
	for _, m := range members {
		e, err := embed.StartEtcd(m.config(all, len(members) < len(all)))
		if err != nil {
			return err
		}
		m.id, started = e.Server.MemberID(), append(started, e)
		m.running.Store(e)
		// A removed member's process would exit. An embedded one has to be closed.
		m.cluster.watchers.Go(func() {
			<-e.Server.StopNotify()
			m.stop()
		})
	}
	for _, e := range started {
		select {
		case <-e.Server.ReadyNotify():
		case <-time.After(patience):
			return fmt.Errorf("%s is not ready after %s", e.Config().Name, patience)
		}
	}
	return nil
}

// stop is a crash: Close alone would hand the leadership over first.
func (m *member) stop() {
	if e := m.running.Swap(nil); e != nil {
		e.Server.HardStop()
		e.Close()
	}
}

func (m *member) config(all []*member, joins bool) *embed.Config {
	c, cfg := m.cluster, embed.NewConfig()
	cfg.Name, cfg.Dir, cfg.InitialClusterToken = m.Name, filepath.Join(c.dir, m.Name), c.dir
	var peers []string
	for _, other := range all {
		peers = append(peers, other.Name+"="+other.peer.String())
	}
	if cfg.InitialCluster = strings.Join(peers, ","); joins {
		cfg.ClusterState = embed.ClusterStateFlagExisting
	}
	cfg.ListenPeerUrls, cfg.AdvertisePeerUrls = m.peerURLs(), m.peerURLs()
	cfg.ListenClientUrls = []url.URL{{Scheme: "https", Host: "127.0.0.1:0"}}
	cfg.AdvertiseClientUrls = []url.URL{*m.listedURL(0)}
	cfg.ClientTLSInfo = transport.TLSInfo{
		TrustedCAFile: filepath.Join(c.dir, caFile), CertFile: filepath.Join(c.dir, certFile), KeyFile: filepath.Join(c.dir, keyFile),
		ClientCertAuth: true,
	}
	cfg.PeerTLSInfo = cfg.ClientTLSInfo
	// etcd's own guard would refuse every removal for the first five seconds.
	cfg.StrictReconfigCheck, cfg.MaxLearners = false, len(c.members)
	cfg.UnsafeNoFsync, cfg.EnableGRPCGateway, cfg.TickMs = true, false, 50
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	cfg.GRPCAdditionalServerOptions = []grpc.ServerOption{grpc.ChainUnaryInterceptor(m.intercept)}
	return cfg
}

// intercept notes each call, and lists the peers at the addresses that clients know them by.
func (m *member) intercept(ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (resp any, err error) {
	c := m.cluster
	c.mu.Lock()
	c.calls = append(c.calls, etcdtest.Call{Member: m.Name, Method: path.Base(info.FullMethod)})
	c.mu.Unlock()
	// Status panics in a member that has just stopped, which would end the whole process.
	defer func() {
		if recover() != nil {
			resp, err = nil, status.Error(codes.Unavailable, "the member has stopped")
		}
	}()
	resp, err = handle(ctx, req)
	if list, ok := resp.(*pb.MemberListResponse); ok && err == nil {
		for _, listed := range list.Members {
			i := slices.IndexFunc(c.members, func(m *member) bool { return slices.Contains(listed.PeerURLs, m.peer.String()) })
			listed.PeerURLs = []string{c.members[i].listedURL(1).String()}
		}
	}
	return resp, err
}

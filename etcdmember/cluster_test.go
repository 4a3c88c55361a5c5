package etcdmember

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

func TestAHostIsMatchedExactlyByAnyPeerURL(t *testing.T) {
	cluster := Cluster{Members: []Member{
		{Name: "long", PeerURLs: []string{"https://192.0.2.21:2380"}},
		{Name: "two cards", PeerURLs: []string{"https://192.0.2.30:2380", "https://198.51.100.30:2380"}},
		{Name: "six", PeerURLs: []string{"https://[2001:db8::2]:2380"}},
		{Name: "named", PeerURLs: []string{"https://Etcd4.example.com:2380"}},
	}}
	for name, c := range map[string]struct {
		host Host
		want string
		err  error
	}{
		"a prefix of an address":   {host: Host{Addresses: []string{"192.0.2.2"}}},
		"the second peer URL":      {host: Host{Addresses: []string{"198.51.100.30"}}, want: "two cards"},
		"IPv6 in another spelling": {host: Host{Addresses: []string{"2001:0DB8:0:0:0:0:0:2"}}, want: "six"},
		"a name in another case":   {host: Host{Addresses: []string{"etcd4.example.com"}}, want: "named"},
		"a peer URL":               {host: Host{PeerURLs: []string{"https://192.0.2.21:2380"}}, want: "long"},
		"a peer URL's other port":  {host: Host{PeerURLs: []string{"https://192.0.2.21:2382"}}},
		"two members":              {host: Host{Addresses: []string{"192.0.2.21", "192.0.2.30"}}, err: ErrAmbiguous},
	} {
		if m, found, err := cluster.Find(c.host); m.Name != c.want || found != (c.want != "") || !errors.Is(err, c.err) {
			t.Errorf("%s: got %q, %t, %v", name, m.Name, found, err)
		}
	}
}

func TestALaggingOrLeaderlessMemberIsNotHealthy(t *testing.T) {
	members := []Member{{ID: 1}, {ID: 2}, {ID: 3}, {ID: 4}, {ID: 5}}
	judgeHealth(members, []answer{
		{status: &pb.StatusResponse{Leader: 1, RaftTerm: 7, RaftIndex: 9000, RaftAppliedIndex: 9000}},
		{status: &pb.StatusResponse{Leader: 1, RaftTerm: 7, RaftIndex: 4000, RaftAppliedIndex: 4000}},
		{status: &pb.StatusResponse{Leader: 1, RaftTerm: 7, RaftIndex: 9000, RaftAppliedIndex: 3999}},
		{status: &pb.StatusResponse{RaftTerm: 7, RaftIndex: 9000, RaftAppliedIndex: 9000}},
		{status: &pb.StatusResponse{Leader: 5, RaftTerm: 6, RaftIndex: 10, RaftAppliedIndex: 10}},
	})
	for i, healthy := range []bool{true, true, false, false, false} {
		if m := members[i]; m.Healthy != healthy || m.Leader != (i == 0) {
			t.Errorf("got %#v, want healthy: %t", m, healthy)
		}
	}
}

func TestASnapshotMustEndInItsChecksum(t *testing.T) {
	database := bytes.Repeat([]byte("etcd"), 100)
	sum := sha256.Sum256(database)
	whole := slices.Concat(database, sum[:])
	for name, c := range map[string]struct {
		sent []byte
		good bool
	}{
		"whole": {whole, true}, "cut short": {whole[:len(whole)-1], false}, "garbled": {slices.Concat([]byte("x"), whole[1:]), false}, "empty": {},
	} {
		for _, size := range []int{1, 31, 400, 1000} {
			parts := slices.Collect(slices.Chunk(c.sent, size))
			var got bytes.Buffer
			err := copyVerified(&got, func() (part []byte, _ error) {
				if len(parts) == 0 {
					return nil, io.EOF
				}
				part, parts = parts[0], parts[1:]
				return part, nil
			})
			if (err == nil) != c.good || !bytes.Equal(got.Bytes(), c.sent) {
				t.Errorf("%s, in parts of %d: %v", name, size, err)
			}
		}
	}
}

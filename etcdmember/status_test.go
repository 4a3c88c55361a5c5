package etcdmember

import (
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

func TestAMemberThatIsCutOffDoesNotHideTheLeader(t *testing.T) {
	members := []Member{{ID: 1}, {ID: 2}, {ID: 3}, {ID: 4}}
	judgeHealth(members, []answer{
		{status: &pb.StatusResponse{Leader: 1, RaftTerm: 5}},
		{status: &pb.StatusResponse{Leader: 1, RaftTerm: 5}},
		{status: &pb.StatusResponse{RaftTerm: 90}},
		{status: &pb.StatusResponse{Leader: 4, RaftTerm: 4}},
	})
	for _, m := range members {
		if m.Leader != (m.ID == 1) {
			t.Errorf("got %+v", m)
		}
	}
}

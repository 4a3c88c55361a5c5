package noderemove_test

import (
	"testing"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

func dropPart[Part any](Part) (none Part) { return none }

func TestAWrapperThatReturnsNilIsRefused(t *testing.T) {
	simulate(t, "for each part", usual, func(w *world) {
		for method, b := range map[string]*noderemove.Builder{
			"WrapDrainer":        w.described("cp3").WrapDrainer(dropPart[drain.Drainer]),
			"WrapEtcdMembership": w.described("cp3").WrapEtcdMembership(dropPart[etcdmember.EtcdMembership]),
			"WrapResetter":       w.described("cp3").WrapResetter(dropPart[reset.Resetter]),
			"WrapNodeDeleter":    w.described("cp3").WrapNodeDeleter(dropPart[noderemove.NodeDeleter]),
		} {
			w.refuses(b, noderemove.ErrInvalid, method, "returned nil")
		}
	})
}

func TestErrorsOfADrainWithoutAPlanAreClassified(t *testing.T) {
	for code, cause := range map[string]error{"uncordoned": drain.ErrUncordoned, "node-replaced": drain.ErrNodeReplaced} {
		err := &drain.BlockedError{Node: "w1", Err: cause}
		if got := noderemove.ErrorCode(err); got != code || noderemove.IsRetryable(err) {
			t.Errorf("%v: the code is %q, want %q; retryable: %t", err, got, code, noderemove.IsRetryable(err))
		}
	}
}

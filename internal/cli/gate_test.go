//go:build unix

package cli

import (
	"errors"
	"fmt"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

func TestGateCommandGetsTheTargetAsTextAndReportsItsLastLine(t *testing.T) {
	target := noderemove.Target{Name: `it's $(exit 9)`, NodeName: "w1", Address: "192.0.2.1", Roles: []noderemove.Role{"worker", "etcd"}}
	const printAll = `echo "$NODEREMOVE_NODE|$NODEREMOVE_HOST|$NODEREMOVE_ADDRESS|$NODEREMOVE_ROLES|$NODEREMOVE_STEP"; false`
	for command, want := range map[string]string{
		printAll: "w1|it's $(exit 9)|192.0.2.1|worker,etcd|gate",
		`echo first; printf '\033[2Jlast\n\n' >&2; exit 1`: `\x1b[2Jlast`,
		`printf 'no line break'; exit 1`:                   "no line break",
		`exit 3`:                                           "the command exited with status 3",
		`echo open`:                                        "<nil>",
	} {
		err := commandGate(command)(t.Context(), noderemove.GatePoint{Target: target, Step: noderemove.StepGate, Progress: func(string) {}})
		if fmt.Sprint(err) != want || errors.Is(err, noderemove.ErrPermanent) {
			t.Errorf("%s: got %q, want %q", command, err, want)
		}
	}
}

func TestGateCommandThatDoesNotExistIsNotRepeated(t *testing.T) {
	err := commandGate("./no-such-program")(t.Context(), noderemove.GatePoint{Progress: func(string) {}})
	if !errors.Is(err, noderemove.ErrPermanent) {
		t.Errorf("got %v", err)
	}
}

package reset_test

import (
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/executor/executortest"
	"github.com/kubenoderemove/kube-noderemove/internal/shell/pin"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

func TestIDsMayEndInTheNewlineOfTheirFiles(t *testing.T) {
	host := &executortest.Fake{}
	_, err := reset.New().Inspect(t.Context(), reset.Request{Host: "w1", Executor: host, MachineID: "machine\n", BootID: "boot\n"})
	if calls := host.Calls(); len(calls) == 0 || !strings.HasPrefix(calls[0].Script, pin.Check("machine", "boot")) {
		t.Errorf("the first command does not compare the trimmed IDs; the error is %v", err)
	}
}

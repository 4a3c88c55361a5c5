package noderemovetest_test

import (
	"os/exec"
	"strings"
	"testing"
)

// An etcd server would add minutes to the first build of every program that tests with this package.
func TestItLinksNoEtcdServer(t *testing.T) {
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil || !strings.Contains(string(deps), "go.etcd.io/etcd/client") {
		t.Fatalf("go list: %v\n%s", err, deps)
	}
	if n := strings.Count(string(deps), "go.etcd.io/etcd/server"); n > 0 {
		t.Errorf("it links %d packages of etcd's server", n)
	}
}

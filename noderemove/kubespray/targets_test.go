package kubespray

import (
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/ansibletest"
)

func wantTargets(t *testing.T, cfg Config, want string) {
	t.Helper()
	if inv, err := Load(t.Context(), cfg); err != nil {
		t.Errorf("%q: %v", cfg.ExtraVars, err)
	} else if got := strings.Join(inv.targets, " "); got != want {
		t.Errorf("%q: the targets are %q, want %q", cfg.ExtraVars, got, want)
	}
}

func TestAListOfTargetsMayBeGivenAsText(t *testing.T) {
	ansibletest.Enter(t, cluster)
	wantTargets(t, extra("node=['w1','w2']"), "w1 w2")
	wantTargets(t, extra(`node='["w2", "w1"]'`), "w2 w1")
	wantTargets(t, Config{ExtraVars: []string{"node=['w1','w2']"}}, "w1 w2")
}

func TestATargetMayBeNamedAsKubectlPrintsIt(t *testing.T) {
	ansibletest.Enter(t, cluster+"-- host_vars/w2 --\nkube_override_hostname: second.example.com\n")
	wantTargets(t, extra("node=node/w1,nodes/second.example.com"), "w1 w2")
	wantTargets(t, extra("node=kube_node:!node/cp1"), "w1 w2")
	wantTargets(t, Config{Nodes: []string{"node/a\nnode/b", "no/c"}}, "a b c")
}

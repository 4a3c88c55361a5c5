package manual_test

import (
	"path"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/component-helpers/auth/rbac/validation"
	"sigs.k8s.io/yaml"

	"github.com/kubenoderemove/kube-noderemove/drain"
)

func TestTheJobHasTheRoleOfTheManual(t *testing.T) {
	role := files(t, "role.yaml")["examples/job/role.yaml"]
	if !strings.Contains(files(t, ".md")["docs/permissions.md"], "```yaml\n"+role+"```") {
		t.Error("examples/job/role.yaml is not the role in docs/permissions.md")
	}
}

func TestTheRolePermitsADrainWithASurge(t *testing.T) {
	var granted, needed []rbacv1.PolicyRule
	for manifest := range strings.SplitSeq(files(t, "role.yaml")["examples/job/role.yaml"], "---\n") {
		var role rbacv1.ClusterRole
		if err := yaml.Unmarshal([]byte(manifest), &role); err != nil {
			t.Fatal(err)
		}
		granted = append(granted, role.Rules...)
	}
	for _, p := range slices.Concat(drain.Permissions(), drain.SurgePermissions()) {
		resource := path.Join(p.Resource, p.Subresource)
		needed = append(needed, rbacv1.PolicyRule{Verbs: []string{p.Verb}, APIGroups: []string{p.Group}, Resources: []string{resource}})
	}
	if covered, missing := validation.Covers(granted, needed); !covered {
		t.Errorf("the role lacks %v", missing)
	}
}

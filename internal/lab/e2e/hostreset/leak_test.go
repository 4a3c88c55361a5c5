//go:build e2e

package hostreset

import (
	"crypto/rand"
	_ "embed"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"al.essio.dev/pkg/shellescape"

	"github.com/kubenoderemove/kube-noderemove/internal/lab"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

//go:embed testdata/secrets.py
var secretsProgram string

const secretEverywhere = `
apiVersion: v1
kind: Secret
metadata: {name: password}
stringData: {value: %s}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: password}
spec:
  selector: {matchLabels: {app: password}}
  template:
    metadata: {labels: {app: password}}
    spec:
      tolerations: [{operator: Exists}]
      volumes: [{name: password, secret: {secretName: password}}]
      containers:
        - name: idle
          image: localhost/lab/busybox:1
          env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: password, key: value}}}]
          volumeMounts: [{name: password, mountPath: /password}]`

// asOperatorsLeaveIt adds to a control plane what the lab's own installation lacks.
const asOperatorsLeaveIt = `
test -e /etc/kubernetes/admin.conf || exit 0
install -D -o deploy -m 600 /etc/kubernetes/admin.conf /home/deploy/.kube/config
mkdir -p /etc/kubernetes/enc /etc/calico/certs /var/backups/etcd-2026-01-02_03:04:05
printf 'kind: EncryptionConfiguration\nsecret: %s\n' "$(openssl rand -base64 32)" >/etc/kubernetes/enc/enc.yaml
ln /etc/ssl/etcd/ssl/node-$HOSTNAME-key.pem /etc/calico/certs/key.pem; ln /etc/ssl/etcd/ssl/node-$HOSTNAME.pem /etc/calico/certs/cert.crt
set -a; . /etc/etcd.env; etcdctl snapshot save /var/backups/etcd-2026-01-02_03:04:05/snapshot.db`

// The search shares no code and no list of paths with the reset: it reads every file of the host.
func TestSlowARemovedHostKeepsNoSecretThatTheReportDoesNotName(t *testing.T) {
	l := lab.Use(t, "cp1")
	password := rand.Text()
	l.Do("kubectl", "delete", "deployment,pdb,pod", "--all", "--wait=false")
	l.Apply(fmt.Sprintf(secretEverywhere, password))
	l.Do("kubectl", "rollout", "status", "daemonset/password", "--timeout=120s")

	for _, c := range []struct {
		host    string
		profile reset.Profile
	}{
		{"w1", reset.ProfileKubeadm}, {"w2", reset.ProfileKubespray}, {"cp3", reset.ProfileKubeadm}, {"cp2", reset.ProfileKubespray},
	} {
		t.Run(fmt.Sprintf("%s in the profile %s", c.host, c.profile), func(t *testing.T) {
			l := l.For(t)
			run := func(mode, input string) []string {
				return strings.Fields(l.Sh(c.host, "python3 -c "+shellescape.Quote(secretsProgram)+" "+mode+" <<'END'\n"+input+"\nEND"))
			}
			l.Sh(c.host, asOperatorsLeaveIt)
			secrets := strings.Join(append(run("collect", ""), password), "\n")
			before := run("search", secrets)
			if !slices.Contains(before, "/etc/kubernetes/kubeadm-config.yaml") || !strings.Contains(fmt.Sprint(before), "kubelet-client") {
				t.Fatalf("before the removal, the search finds only %q", before)
			}
			remove := func(profile reset.Profile) (left []string) {
				described := noderemove.Host{Name: c.host, Address: lab.Address(c.host)}
				report := l.Remove(l.Plan(c.host).WithHosts(described).ResetProfile(profile))
				left = run("search", secrets)
				t.Logf("%d secrets in %d files; afterwards in %q; left to do: %q", strings.Count(secrets, "\n")+1, len(before), left, report.FollowUps)
				for _, file := range left {
					if !isNamed(file, report.FollowUps) {
						t.Errorf("%s holds a secret, and the report does not name it", file)
					}
				}
				return left
			}
			remove(c.profile)
			if c.host == "w1" {
				if left := remove(reset.ProfileKubespray); len(left) > 0 {
					t.Errorf("after a deeper reset, secrets are left in %q", left)
				}
				l.Sh(c.host, checks+noKubespray+noRuntime)
			}
		})
	}
}

func isNamed(file string, followUps []string) bool {
	words := strings.Fields(strings.ReplaceAll(strings.Join(followUps, " "), ",", " "))
	for ; strings.Count(file, "/") > 1; file = path.Dir(file) {
		if slices.Contains(words, file) {
			return true
		}
	}
	return false
}

//go:build e2e

package controlplane_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/lab"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

func TestTheFirstControlPlaneLeavesWhileItLeadsAndNothingPointsAtIt(t *testing.T) {
	l := lab.Use(t, "cp1")
	const label = "node-role.kubernetes.io/control-plane"
	l.Do("kubectl", "label", "node", "cp1", label+"-")
	l.Do("kubectl", "taint", "node", "cp1", label+"-")
	makeLeader(t, l, "cp1")

	t.Log("Survivors that reach the API only through cp1 are not cut off.")
	const kubeletServer = `sed -i 's#server: .*#server: https://%s:6443#' /etc/kubernetes/kubelet.conf`
	l.Sh("cp2", fmt.Sprintf(kubeletServer, lab.Address("cp1")))
	l.Refuses(l.Plan("cp1"), noderemove.ErrDependedOn)
	l.Sh("cp2", fmt.Sprintf(kubeletServer, "127.0.0.1"))

	t.Log("Nor are workers whose proxy has no other server, although cp1's kubelet has stopped.")
	l.Sh("w1", `sed -i.whole 's/10.77.0.1[23]/10.77.0.99/g' /etc/nginx/nginx.conf`)
	l.Refuses(l.Plan("cp1"), noderemove.ErrDependedOn)
	l.Sh("cp1", "systemctl stop kubelet")
	l.MarkUnreachable("cp1")
	l.Refuses(l.Plan("cp1").AllowUngracefulRemoval(true), noderemove.ErrDependedOn)
	l.Sh("cp1", "systemctl start kubelet")
	l.Sh("w1", "mv /etc/nginx/nginx.conf{.whole,}")
	l.Do("kubectl", "wait", "--for=condition=Ready", "node/cp1", "--timeout=60s")

	var unanswered atomic.Int32
	survivors := []kubernetes.Interface{l.Client("cp2"), l.Client("cp3")}
	stop := longestGap(time.Minute, func(ctx context.Context) error {
		if !slices.ContainsFunc(survivors, func(c kubernetes.Interface) bool { return answers(ctx, c) }) {
			unanswered.Add(1)
		}
		time.Sleep(100 * time.Millisecond)
		return nil
	})
	snapshot := filepath.Join(t.TempDir(), "etcd.db")
	report := l.Remove(l.Plan("cp1").UpdateSurvivors(true).EtcdSnapshotPath(snapshot))
	if stop(); unanswered.Load() > 0 {
		t.Errorf("%d times, no surviving API server answered", unanswered.Load())
	}

	wantMembers(t, l, "cp2", "cp3")
	l.WantNodes("cp2", "cp3", "w1", "w2")
	l.WantClean("cp1")
	if slices.ContainsFunc(report.FollowUps, func(line string) bool { return !strings.Contains(line, "leaves your control") }) {
		t.Errorf("left to do: %q", report.FollowUps)
	}
	if info, err := os.Stat(snapshot); err != nil || info.Mode() != 0o600 || info.Size() < 100_000 {
		t.Errorf("the snapshot: %v, %v", info, err)
	}
	for _, host := range []string{"cp2", "cp3", "w1", "w2"} {
		const search = `grep -rsFw 10.77.0.11 /etc/kubernetes /etc/etcd.env /etc/nginx || true; pgrep -af '10.77.0.1[1]' || true`
		if found := l.Sh(host, search); found != "" {
			t.Errorf("%s still points at cp1:\n%s", host, found)
		}
	}
	if all := l.Do("kubectl", "get", "configmaps", "-A", "-o", "yaml"); strings.Contains(all, lab.Address("cp1")) {
		t.Errorf("a ConfigMap still points at cp1:\n%s", all)
	}

	t.Log("A new node joins, by what cluster-info says.")
	l.Sh("w2", "tar -C / -cf /root/own.tar etc/kubernetes/kubelet.env etc/kubernetes/manifests etc/cni/net.d")
	l.Remove(l.Plan("w2").WithRESTConfig(l.RESTConfig("cp2")))
	info := l.Do("kubectl", "get", "configmap", "-n", "kube-public", "cluster-info", "-o", "jsonpath={.data.kubeconfig}")
	join := strings.Fields(l.Sh("cp3", "kubeadm token create --print-join-command"))
	join[2] = address.Host(kubeadm.ServerURL(info)) + ":6443" // in place of cp3's own localhost
	l.Sh("w2", "tar -C / -xf /root/own.tar; timeout 90 "+strings.Join(join, " ")+" --skip-phases preflight")
	l.WaitForJoin("w2")
}

func answers(ctx context.Context, client kubernetes.Interface) bool {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	return client.CoreV1().RESTClient().Get().AbsPath("/api/v1/namespaces/default").MaxRetries(0).Do(ctx).Error() == nil
}

func TestWithOneMemberOffOnlyThatOneMayGo(t *testing.T) {
	l := lab.Use(t, "cp1")
	makeLeader(t, l, "cp2")
	l.Do("stop", "cp1")
	// The kubeconfig still names cp1, so only the description leads to a survivor.
	plan := func(name string) *noderemove.Builder { return l.Plan(name).WithHosts(controlPlanes()...) }
	l.Do("kubectl", "wait", "node/cp1", "--for=condition=Ready=Unknown", "--timeout=150s")

	l.Refuses(plan("cp2"), etcdmember.ErrWouldLoseQuorum)
	l.Refuses(plan("cp1").ResetNodes(false), noderemove.ErrNodeUnreachable)
	l.WantNodes("cp1", "cp2", "cp3", "w1", "w2")

	start := time.Now()
	l.Remove(plan("cp1").ResetNodes(false).AllowUngracefulRemoval(true))
	t.Logf("the dead member was removed in %s", time.Since(start))
	wantMembers(t, l, "cp2", "cp3")
	l.WantNodes("cp2", "cp3", "w1", "w2")

	t.Log("With one of the two that remain off, the quorum is lost, and the error says so.")
	l.Do("stop", "cp3")
	l.Refuses(plan("cp3").ResetNodes(false).AllowUngracefulRemoval(true), etcdmember.ErrQuorumLost)
}

func controlPlanes() (hosts []noderemove.Host) {
	for _, name := range []string{"cp1", "cp2", "cp3"} {
		hosts = append(hosts, noderemove.Host{
			Name: name, Address: lab.Address(name), ClusterAddresses: []string{lab.Address(name)},
			Roles: []noderemove.Role{noderemove.RoleControlPlane, noderemove.RoleEtcd},
		})
	}
	return hosts
}

// withLeastRights runs as a Kubernetes user and a login that have what the manual lists, and no more.
func withLeastRights(l *lab.Lab, b *noderemove.Builder) *noderemove.Builder {
	const page = "docs/permissions.md"
	cfg := rest.AnonymousClientConfig(l.RESTConfig("cp1"))
	l.Do("kubectl", "create", "serviceaccount", "noderemove", "-n", "kube-system")
	cfg.BearerToken = l.Do("kubectl", "create", "token", "noderemove", "-n", "kube-system")
	l.Refuses(l.Plan("w1").WithRESTConfig(cfg), noderemove.ErrPermission)
	l.Apply(l.CodeBlock(page, "yaml"))

	rule := strings.Replace(l.CodeBlock(page, "sudoers"), "deploy", "narrow", 1)
	for _, host := range []string{"cp1", "cp2", "cp3", "w1", "w2"} {
		l.Sh(host, "useradd -m -p '*' narrow; cp /etc/ssh/authorized_keys/{deploy,narrow}; cat >/etc/sudoers.d/narrow <<'END'\n"+rule+"END")
	}
	return b.WithRESTConfig(cfg).WithSSH(executor.SSHConfig{User: "narrow"}, executor.SudoConfig{})
}

func TestThreeShrinkToOneAndASecondRunCannotTakeTheLast(t *testing.T) {
	l := lab.Use(t, "cp1")
	l.Refuses(l.Plan("cp1", "cp2", "cp3"), noderemove.ErrLastControlPlane)

	var waitedFor string
	second, err := l.Plan("cp3").WithEventHandler(func(e noderemove.Event) {
		if e.Step == noderemove.StepLock && e.Kind == noderemove.EventProgress {
			waitedFor = e.Message
		}
	}).Build(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	var secondReport *noderemove.Report
	var secondErr error
	defer wg.Wait()
	l.Remove(withLeastRights(l, l.Plan("cp1", "cp2")).WithEventHandler(func(e noderemove.Event) {
		if e.Step == noderemove.StepLock && e.Status == noderemove.StatusDone {
			wg.Go(func() { secondReport, secondErr = second.Run(t.Context()) })
		}
	}))
	wg.Wait()

	if !errors.Is(secondErr, noderemove.ErrLastControlPlane) || secondReport.Changed {
		t.Errorf("the second run: %v", secondErr)
	}
	if !strings.Contains(waitedFor, fmt.Sprintf("pid-%d", os.Getpid())) {
		t.Errorf("the second run did not name the holder: %q", waitedFor)
	}
	wantMembers(t, l, "cp3")
	l.WantNodes("cp3", "w1", "w2")
	l.Do("kubectl", "create", "configmap", "still-writable")
}

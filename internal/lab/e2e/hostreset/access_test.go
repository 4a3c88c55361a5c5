//go:build e2e

package hostreset

import (
	"context"
	"errors"
	"os/exec"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/executor/executortest"
	"github.com/kubenoderemove/kube-noderemove/internal/lab"
)

func TestOperatorCanStillLogIn(t *testing.T) {
	local(t, "ip address add fd77::1/64 dev lab0 nodad")
	t.Cleanup(func() { local(t, "ip address delete fd77::1/64 dev lab0") })
	sideBySide(t,
		scenario{"after a flush under a DROP policy and a restart that cuts the connection", flushAndRestart},
		scenario{"behind the host's own DROP policy and nftables, which stay", ownFirewallStays})
}

// local runs a script in the lab's network namespace.
func local(t *testing.T, script string) {
	t.Helper()
	if out, err := exec.Command("bash", "-ec", `test -n "$LAB"; `+script).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
}

func (w *worker) addressV6() string { return "fd77::" + w.name[1:] + "0" }

// lockDown lets only SSH in, in both families and both backends, and in a table of nftables.
// It plants rules of pod networks beside them.
func (w *worker) lockDown() {
	w.sh(`
printf '[Address]\nAddress=` + w.addressV6() + `/64\nDuplicateAddressDetection=none\n' >>/etc/systemd/network/eth0.network
echo 0 >/proc/sys/net/ipv6/conf/eth0/disable_ipv6; ip address add ` + w.addressV6() + `/64 dev eth0 nodad
for tool in ip{,6}tables-{nft,legacy}; do
  $tool -N OWN; $tool -A OWN -p tcp --dport 22 -m comment --comment 'not -j KUBE-X "really"' -j ACCEPT
  $tool -A INPUT -j OWN; $tool -A INPUT -p icmpv6 -j ACCEPT; $tool -P INPUT DROP
  $tool -N cali-INPUT; $tool -A INPUT -m comment --comment cali:abc -j cali-INPUT; $tool -A cali-INPUT -j RETURN
  $tool -A FORWARD -m comment --comment 'cali:def' -j ACCEPT
done
nft 'add table inet own; add chain inet own in { type filter hook input priority 5; policy accept; }
  add rule inet own in tcp dport 22 accept; add rule inet own in meta l4proto ipv6-icmp accept; add chain inet own in { policy drop; }
  add table ip kube-proxy; add table ip6 kube-proxy'`)
}

// logsIn makes new connections, in both families.
func (w *worker) logsIn() {
	w.Helper()
	for _, address := range []string{lab.Address(w.name), w.addressV6()} {
		if _, err := connect(w, w.name, executor.SSHConfig{Host: address}).Run(w.Context(), executor.Command{Name: "log in", Script: "true"}); err != nil {
			w.Errorf("%s: %v", address, err)
		}
	}
}

const onlyOwnNFTable = `
nft list chain inet own in | grep -q 'policy drop'
test -z "$(nft list tables | grep kube-proxy)"
`

func flushAndRestart(w *worker) {
	w.lockDown()
	w.sh(startForeignContainer + `mkdir /etc/systemd/system/systemd-networkd.service.d
cat >/etc/systemd/system/systemd-networkd.service.d/slow.conf <<'UNIT'
[Service]
ExecStartPre=+/bin/sh -c 'echo >>/run/restarts; ip link set eth0 down; sleep 6; ip link set eth0 up'
UNIT
systemctl daemon-reload`)
	root, lost := connect(w, w.name, executor.SSHConfig{Host: lab.Address(w.name), KeepAlive: time.Second}), 0
	req := w.request(kubespray)
	req.Options.FlushFirewall = true
	req.Executor = executortest.Func(func(ctx context.Context, cmd executor.Command) (executor.Result, error) {
		result, err := root.Run(ctx, cmd)
		if errors.Is(err, executor.ErrConnectionLost) {
			lost++
		}
		return result, err
	})
	w.mentions(w.reset(req), "containers that are not the cluster's: default/foreign")
	if lost == 0 {
		w.Error("the restart did not cut the connection")
	}
	w.logsIn()
	w.sh(noNode + noPodNetwork + foreignContainerRuns + onlyOwnNFTable + `
test "$(wc -l </run/restarts)" = 1
for tool in ip{,6}tables-{nft,legacy}; do test -z "$($tool -S 2>/dev/null | grep -v '^-P .* ACCEPT$')"; done`)
}

func ownFirewallStays(w *worker) {
	w.lockDown()
	const ownRules = `for tool in ip{,6}tables-{nft,legacy}; do $tool -S 2>/dev/null | grep -E '^-P|OWN|icmp'; done`
	before := w.sh(ownRules)
	// The host also runs another application's etcd, from a package.
	w.sh(`put /var/lib/etcd/default/member/db
printf '[Service]\nExecStart=/bin/sleep inf\n[Install]\nWantedBy=multi-user.target\n' >/usr/lib/systemd/system/etcd.service
systemctl enable --now etcd`)
	w.mentions(w.reset(w.wipingEtcd(kubeadm)), "etcd is kept")
	w.sh(`there /var/lib/etcd/default/member/db; systemctl is-active --quiet etcd; systemctl is-enabled --quiet etcd`)
	w.logsIn()
	if after := w.sh(`for tool in ip{,6}tables-{nft,legacy}; do $tool -S 2>/dev/null; done`); after != before {
		w.Errorf("the rules are\n%s\nand the host's own were\n%s", after, before)
	}
	w.sh(noNode + noPodNetwork + onlyOwnNFTable)
}

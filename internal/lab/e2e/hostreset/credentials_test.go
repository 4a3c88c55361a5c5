//go:build e2e

package hostreset

import (
	"fmt"
	"strings"
	"testing"

	"al.essio.dev/pkg/shellescape"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// withCredentials gives a throwaway host CAs that can issue, and the user ann. kubeconfig NAME... prints
// one with an entry for each of "ours" and "theirs". The stand-in for kubeadm saves its start.
const withCredentials = `
printf '#!/bin/sh\n' >/tmp/kubeadm; install /tmp/kubeadm /usr/local/bin/kubeadm
new="openssl req -x509 -newkey ed25519 -nodes"
issue() { $new -subj /CN=$1 -CA $2 -CAkey /tmp/$1-ca.key -keyout /tmp/$1.key -out /tmp/$1.crt; }
for ca in ours:/etc/kubernetes/ssl/ca.crt etcd:/etc/ssl/etcd/ssl/ca.pem theirs:/tmp/theirs-ca.crt; do
  $new -subj /CN=ca -keyout /tmp/${ca%:*}-ca.key -out ${ca#*:}; cp ${ca#*:} /tmp/${ca%:*}.ca; issue ${ca%:*} ${ca#*:}
done 2>/dev/null
kubeconfig() {
  echo clusters:; for c; do echo "- {name: $c, cluster: {server: 'https://api', certificate-authority-data: $(base64 -w0 /tmp/$c.ca)}}"; done
  echo contexts:; for c; do echo "- {name: $c, context: {cluster: $c, user: $c}}"; done
  echo users:
  for c; do echo "- {name: $c, user: {client-certificate-data: $(base64 -w0 /tmp/$c.crt), client-key-data: $(base64 -w0 /tmp/$c.key)}}"; done
}
kubeconfig ours >/tmp/admin.conf
echo ann:x:1500:1500::/srv/ann:/usr/sbin/nologin >>/etc/passwd; mkdir -p /srv/ann/.kube /home/deploy/.kube /root/.kube
`

func TestCredentials(t *testing.T) {
	for _, options := range []reset.Options{kubeadm, kubespray} {
		onThrowaway(t, "users' copies of admin.conf go in the profile "+string(options.Profile), func(w *worker) {
			w.sh(withCredentials + `mkdir -p /home/ldap/.kube; cp /tmp/admin.conf /home/ldap/.kube/$'it\'s $(x)\n'
cp /tmp/admin.conf /srv/ann/.kube/config; chattr +i /srv/ann/.kube/config || :; kubeconfig theirs >/srv/ann/.kube/other
for home in /home/deploy /root; do kubeconfig ours theirs >$home/.kube/config; done; chown deploy /home/deploy/.kube/config; chmod 640 /home/deploy/.kube/config`)
			w.reset(w.request(options))
			w.sh(`gone /srv/ann/.kube/config; empty /home/ldap/.kube; there /srv/ann/.kube/other
for config in {/home/deploy,/root}/.kube/config; do
  not grep -qF "$(base64 -w0 /tmp/ours.key)" $config; grep -qF "$(base64 -w0 /tmp/theirs.key)" $config; test -n "$(tail -n 1 $config | tr -d ' ')"
done
test "$(stat -c '%U %a' /home/deploy/.kube/config)" = 'deploy 640'`)
		})
		onThrowaway(t, "encryption keys and a join token go in the profile "+string(options.Profile), func(w *worker) {
			w.sh(withCredentials + `put /etc/kubernetes/enc/enc.yaml /srv/keys/{tokens,own}; echo 'token: abcdef.0123456789abcdef' >/etc/kubernetes/join
echo 'spec: {containers: [{command: [x, --encryption-provider-config=/e/enc.yaml, --token-auth-file=/k/tokens],
  volumeMounts: [{name: e, mountPath: /e}, {name: k, mountPath: /k}]}],
  volumes: [{name: e, hostPath: {path: /etc/kubernetes/enc}}, {name: k, hostPath: {path: /srv/keys}}]}' >/etc/kubernetes/manifests/kube-apiserver.yaml`)
			w.reset(w.request(options))
			w.sh(noCredentials + `gone /etc/kubernetes/{enc/enc.yaml,join} /srv/keys/tokens; there /srv/keys/own`)
		})
	}
	onThrowaway(t, "a Kubespray host that is reset without an inventory keeps no cloud configuration, token or key of etcd", func(w *worker) {
		w.sh(withCredentials + `put /etc/kubernetes/{cloud_config,cinder_cloud_config,tokens/{known_tokens.csv,system:kubelet-w1.token}}
cp /tmp/etcd.key /etc/ssl/etcd/ssl/node-w1-key.pem; cp /tmp/etcd.crt /etc/ssl/etcd/ssl/node-w1.pem
for dir in /etc/{calico,cilium}/certs; do mkdir -p $dir; ln /etc/ssl/etcd/ssl/node-w1-key.pem $dir/key.pem; ln /etc/ssl/etcd/ssl/node-w1.pem $dir/cert.crt; done`)
		if warnings := w.reset(w.request(kubeadm)); len(warnings) > 0 {
			w.Errorf("warnings: %q", warnings)
		}
		w.sh(`gone /etc/kubernetes/{cloud_config,cinder_cloud_config} /etc/{calico,cilium}/certs/key.pem; empty /etc/kubernetes/tokens`)
	})
	onThrowaway(t, "a key is overwritten before it is unlinked, unless it has a name elsewhere", func(w *worker) {
		w.sh(withCredentials + `cd /etc/kubernetes/ssl; cp /tmp/ours-ca.key ca.key; cp /tmp/ours.key sa.key; ln sa.key /srv/backup
sleep 1000 <ca.key >/dev/null 2>&1 & echo $! >/tmp/holder`)
		w.mentions(w.reset(w.request(kubeadm)), "a hard link to it is kept elsewhere")
		w.sh(`held=/proc/$(cat /tmp/holder)/fd/0; test -s $held; test -z "$(tr -d ' ' <$held)"; cmp /srv/backup /tmp/ours.key`)
	})
	onThrowaway(t, "broken files, a huge file, a pipe and links in a user's directory are left alone", func(w *worker) {
		w.sh(withCredentials + `cd /srv/ann/.kube; { cat /tmp/admin.conf; echo '['; } >config; head -n 3 /tmp/ours.crt >cut.crt
truncate -s 100G huge; mkfifo pipe; ln -s /tmp/admin.conf link; ln -s /tmp dir; mkdir -p /srv/dotfiles; cp /tmp/admin.conf /srv/dotfiles/config
rmdir /home/deploy/.kube; ln -s /srv/dotfiles /home/deploy/.kube; mkdir many; touch many/{1..600}`)
		w.mentions(w.reset(w.request(kubeadm)), "not a valid kubeconfig", "not a valid certificate", "huge is left alone", "link is left alone",
			"/home/deploy/.kube is left alone", "too many files")
		w.sh(`there /srv/ann/.kube/{config,cut.crt,huge,pipe,link,dir}; cmp /tmp/admin.conf /srv/dotfiles/config; grep -q users: /tmp/admin.conf`)
	})
	onThrowaway(t, "a home on a dead network mount is named, and does not stop the reset", func(w *worker) {
		w.sh(withCredentials + `python3 -c ` + shellescape.Quote(fuseServer) + ` /srv/ann >/dev/null 2>&1 &
timeout 20 sh -c 'until mountpoint -q /srv/ann; do sleep 0.1; done'; kill -STOP $!`)
		result, err := reset.New().Reset(w.Context(), w.request(kubeadm))
		if err != nil {
			w.Fatal(err)
		}
		w.mentions(text.Strings(result.Findings), "the mount at /srv/ann does not answer")
	})
}

func TestAUserCannotTurnTheResetOnAnotherFile(t *testing.T) {
	for i, entries := range []string{"ours", "ours theirs"} {
		for name, swap := range map[string]string{
			"a link":              `ln -sf /srv/backup/config config`,
			"a hard link":         `ln -f /srv/backup/config config`,
			"a linked directory":  `mv ../.kube ../moved; ln -s /srv/backup ../.kube`,
			"a link to a new one": `ln -sf /srv/backup/new config`,
		} {
			onThrowaway(t, fmt.Sprintf("%s, with %d other clusters", name, i), func(w *worker) {
				w.sh(withCredentials + `mkdir /srv/backup; kubeconfig ` + entries + ` | tee /srv/{backup,ann/.kube}/config >/tmp/before`)
				req, swapped := w.request(kubeadm), false
				req.Options.Tags = []string{"files"}
				req.Progress = func(action string) {
					if action == "erase credentials" {
						w.sh(`cd /srv/ann/.kube; ` + swap)
						swapped = true
					}
				}
				_, err := reset.New().Reset(w.Context(), req)
				if !swapped || err != nil && !strings.HasPrefix(err.Error(), "erase credentials: /srv/ann/.kube") {
					w.Errorf("swapped is %v, and the error is %v", swapped, err)
				}
				w.sh(`cmp /tmp/before /srv/backup/config; gone /srv/backup/new`)
			})
		}
	}
}

func TestWhatIsNotTheClustersStays(t *testing.T) {
	onThrowaway(t, "the host's own firewall rules and policies", func(w *worker) {
		w.sh(`iptables -A INPUT -p tcp --dport 22 -j ACCEPT; iptables -P INPUT DROP; iptables -S >/tmp/own
iptables -N KUBE-FIREWALL; iptables -I INPUT -j KUBE-FIREWALL; echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet`)
		w.reset(w.request(kubespray))
		w.sh(`iptables -S | cmp - /tmp/own; grep -qx 0 /proc/sys/net/ipv4/conf/all/route_localnet`)
	})
	onThrowaway(t, "the host's own chains and sets with names like the cluster's", func(w *worker) {
		w.sh(`iptables -N KUBE-ADMIN-ALLOW; iptables -A KUBE-ADMIN-ALLOW -s 192.0.2.0/24 -j ACCEPT; iptables -A KUBE-ADMIN-ALLOW -j DROP
iptables -A INPUT -p tcp --dport 22 -j KUBE-ADMIN-ALLOW; iptables -S >/tmp/own
for chain in KUBE-SERVICES KUBE-SVC-NPX46M4PTMTKRN6Y; do iptables -N $chain; done
iptables -A KUBE-SERVICES -j KUBE-SVC-NPX46M4PTMTKRN6Y
iptables -I INPUT -j KUBE-SERVICES; iptables -I KUBE-ADMIN-ALLOW -j KUBE-SERVICES
for set in KUBE-{ADMINS,CLUSTER-IP,6-NODE-PORT-LOCAL-TCP,SRC-NPX46M4PTMTKRN6Y}; do ipset create $set hash:ip; done`)
		warnings := w.reset(w.request(kubeadm))
		w.sh(`iptables -S | diff - /tmp/own; test "$(ipset list -n)" = KUBE-ADMINS`)
		w.mentions(warnings, "KUBE-ADMIN-ALLOW")
	})
	onThrowaway(t, "the key of the user's own static pod", func(w *worker) {
		w.sh(withCredentials + `mkdir /etc/myapp; cp /tmp/theirs.key /etc/myapp/key.pem
echo 'spec: {containers: [{command: [nginx, --tls-key, /k/key.pem], volumeMounts: [{name: k, mountPath: /k}]}],
  volumes: [{name: k, hostPath: {path: /etc/myapp}}]}' >/etc/kubernetes/manifests/myapp.yaml`)
		warnings := w.reset(w.request(kubeadm))
		w.sh(noCredentials + `cmp /tmp/theirs.key /etc/myapp/key.pem`)
		w.mentions(warnings, "/etc/myapp/key.pem is left alone")
	})
	for setting, want := range map[string]string{
		"all.route_localnet = 0": "0", "eth9.route_localnet=1": "0", "all.route_localnet = 1": "1",
	} {
		onThrowaway(t, "the host's own setting "+setting, func(w *worker) {
			w.sh(`mkdir -p /etc/sysctl.d; echo 'net.ipv4.conf.` + setting + `' >/etc/sysctl.d/own.conf
iptables -N KUBE-FIREWALL; echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet`)
			w.reset(w.request(kubeadm))
			w.sh(`grep -qx ` + want + ` /proc/sys/net/ipv4/conf/all/route_localnet`)
		})
	}
	onThrowaway(t, "helm and kubectl on a worker, and other tools' settings beside CRI-O's", func(w *worker) {
		w.sh(`put /usr/local/bin/{helm,kubectl} /etc/containers/{policy.json,registries.conf,certs.d/own/ca.crt}`)
		req := w.request(kubespray)
		req.Options.Layout.ContainerManager = "crio"
		w.reset(req)
		w.sh(`there /usr/local/bin/{helm,kubectl} /etc/containers/{registries.conf,certs.d/own/ca.crt}; gone /etc/containers/policy.json`)
	})
	onThrowaway(t, "the containers of a Docker that is stopped, and their unnamed volumes", func(w *worker) {
		volume := "/var/lib/docker/volumes/" + strings.Repeat("a", 64) + "/_data/rows"
		w.sh(`put ` + volume + ` /var/lib/docker/containers/{1,2}/config.v2.json; rm /usr/local/bin/kubeadm; cd /var/lib/docker/containers
echo '{"Name":"/k8s_POD_web"}' >1/config.v2.json; echo '{"MountPoints":{"/d":{"Name":"aaaa"}},"Name":"/shop-db"}' >2/config.v2.json`)
		req := w.request(kubespray)
		req.Options.Layout.ContainerManager = "docker"
		w.mentions(w.reset(req), "not the cluster's: shop-db")
		w.sh(noCredentials + `there ` + volume)
	})
}

func TestWhatNewerComponentsLeaveGoes(t *testing.T) {
	onThrowaway(t, "the newest kubelet's entries give no finding", func(w *worker) {
		w.sh(`put /var/lib/kubelet/{pods-api/socket,dra_health_state} /data/{pods-api/socket,dra_health_state}
echo KUBELET_EXTRA_ARGS=--root-dir=/data >/etc/default/kubelet; printf '#!/bin/sh\n' >/tmp/kubeadm; install /tmp/kubeadm /usr/local/bin/kubeadm`)
		if warnings := w.reset(w.request(kubeadm)); len(warnings) > 0 {
			w.Errorf("warnings: %q", warnings)
		}
		w.sh(`gone /var/lib/kubelet /data`)
	})
	onThrowaway(t, "Cilium's sysctl file, Flannel's device with another VNI and kube-vip's tables", func(w *worker) {
		w.sh(`put /etc/sysctl.d/99-zzz-override_cilium.conf; ip link add flannel.4096 type bridge; nft 'add table ip kube_vip_v4; add table ip own'`)
		w.reset(w.request(kubeadm))
		w.sh(`gone /etc/sysctl.d/99-zzz-override_cilium.conf /sys/class/net/flannel.4096; test "$(nft list tables)" = 'table ip own'`)
	})
}

// BenchmarkSearch inspects a host. Its time must grow with the users, and not with the other files.
func BenchmarkSearch(b *testing.B) {
	for _, size := range []struct{ users, files int }{{0, 0}, {0, 100_000}, {100, 0}, {1000, 0}} {
		b.Run(fmt.Sprintf("users=%d/files=%d", size.users, size.files), func(b *testing.B) {
			host := newThrowaway(b)
			_, err := host.run(b.Context(), "bash", commandOf(plantNode+withCredentials+fmt.Sprintf(`
for i in $(seq %d); do mkdir -p /home/u$i/.kube; cp /tmp/admin.conf /home/u$i/.kube/config; done
for dir in /srv/ann/work /root/.kube/cache; do mkdir -p $dir; cd $dir; seq %d | xargs -r touch; done`, size.users, size.files/2)))
			if err != nil {
				b.Fatal(err)
			}
			for b.Loop() {
				inspection, err := reset.New().Inspect(b.Context(), reset.Request{Executor: host})
				if err != nil || len(inspection.HostPaths) != size.users {
					b.Fatalf("%d paths: %v", len(inspection.HostPaths), err)
				}
			}
		})
	}
}

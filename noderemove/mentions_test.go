package noderemove_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

func agent(container corev1.Container, volumes ...corev1.Volume) *appsv1.DaemonSet {
	set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "network", Name: "agent"}}
	set.Spec.Template.Spec = corev1.PodSpec{Containers: []corev1.Container{container}, Volumes: volumes}
	return set
}

func withAPIHost(host string) corev1.Container {
	return corev1.Container{Env: []corev1.EnvVar{{Name: "KUBERNETES_SERVICE_HOST", Value: host}}}
}

func TestEveryNamespaceIsSearchedForTheTarget(t *testing.T) {
	settings := corev1.LocalObjectReference{Name: "settings"}
	mounted := corev1.Volume{VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: settings}}}
	simulate(t, "a DaemonSet whose API host is the target is refused", usual, func(w *world) {
		w.API.Add(agent(withAPIHost(w.Host("cp1").Address)))
		w.refuses(w.plan("cp1"), noderemove.ErrDependedOn, "DaemonSet network/agent")
		w.succeeds(w.plan("cp2"))
	})
	simulate(t, "so is one that has it in an argument, unless another server is there too", usual, func(w *world) {
		w.API.Add(agent(corev1.Container{Args: []string{"--master=https://" + w.api("cp1")}}))
		w.refuses(w.plan("cp1"), noderemove.ErrDependedOn, "DaemonSet network/agent")
		w.API.Add(agent(corev1.Container{Args: []string{"--servers=https://" + w.api("cp1") + ",https://" + w.api("cp3")}}))
		w.mentions(strings.Join(w.succeeds(w.plan("cp1")).FollowUps, "\n"), "DaemonSet network/agent")
	})
	simulate(t, "so is one that gets it from a ConfigMap", usual, func(w *world) {
		w.API.Add(agent(corev1.Container{}, mounted),
			simcluster.ConfigMap("network", "settings", "config", simcluster.Kubeconfig(w.api("cp1"))))
		w.refuses(w.plan("cp1"), noderemove.ErrDependedOn, "ConfigMap network/settings")
		source := &corev1.ConfigMapEnvSource{LocalObjectReference: settings}
		fromEnv := corev1.Container{EnvFrom: []corev1.EnvFromSource{{ConfigMapRef: source}}}
		w.API.Add(agent(fromEnv), simcluster.ConfigMap("network", "settings", "KUBERNETES_SERVICE_HOST", w.Host("cp1").Address))
		w.refuses(w.plan("cp1"), noderemove.ErrDependedOn, "ConfigMap network/settings")
	})
	simulate(t, "any other mention is reported, and a longer address is not", usual, func(w *world) {
		cp1 := w.Host("cp1").Address
		pod := corev1.PodSpec{Containers: []corev1.Container{{Command: []string{"etcdctl", "--endpoints=https://" + cp1 + ":2379"}}}}
		backup := &batchv1.CronJob{ObjectMeta: metav1.ObjectMeta{Namespace: "ops", Name: "backup"}}
		backup.Spec.JobTemplate.Spec.Template.Spec = pod
		store := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: "ops", Name: "store"}}
		store.Spec.Template.Spec = pod
		w.API.Add(backup, store, agent(corev1.Container{Args: []string{"--syslog=" + cp1 + ":514"}}),
			simcluster.ConfigMap("ops", "deployer", "config", simcluster.Kubeconfig(w.api("cp1"))),
			simcluster.ConfigMap("ops", "unrelated", "config", "peer: "+cp1+"1:6443\n# was "+cp1+"\nuser: cp1"))
		left := strings.Join(w.succeeds(w.plan("cp1")).FollowUps, "\n")
		w.mentions(left, "CronJob ops/backup", "StatefulSet ops/store", "DaemonSet network/agent", "ConfigMap ops/deployer")
		w.lacks(left, "unrelated")
	})
	simulate(t, "a user who may list only DaemonSets gets a notice", usual, func(w *world) {
		w.API.Deny(func(r authorizationv1.ResourceAttributes) bool {
			return r.Verb == "list" && slices.Contains([]string{"configmaps", "statefulsets", "cronjobs"}, r.Resource)
		})
		w.API.Add(agent(withAPIHost(w.Host("cp1").Address)))
		w.refuses(w.plan("cp1"), noderemove.ErrDependedOn, "DaemonSet network/agent")
		w.mentions(fmt.Sprint(w.succeeds(w.plan("cp2")).Findings), "list configmaps", "list cronjobs.batch", "list statefulsets.apps")
	})
	simulate(t, "a list that fails is a notice, unless it is that of the DaemonSets", usual, func(w *world) {
		broken := apierrors.NewInternalError(errors.New("cannot decrypt"))
		w.failing("list configmaps", always, broken)
		w.mentions(fmt.Sprint(w.build(w.plan("cp1")).Findings), "ConfigMaps", "cannot decrypt")
		w.failing("list daemonsets", always, broken)
		w.refuses(w.plan("cp1"), nil, "DaemonSets", "cannot decrypt")
	})
	simulate(t, "a worker's removal searches nothing", usual, func(w *world) {
		w.succeeds(w.plan("w1"))
		wantList(w, "lists of ConfigMaps", []int{w.count("list configmaps")}, 0)
	})
}

func TestAKubeletsServerIsFollowedToWhatListensThere(t *testing.T) {
	listen := func(w *world, listener string) {
		w.Host("w1").Change(func(m *simcluster.Machine) {
			m.Files[simcluster.KubeletConf], m.Listener = simcluster.Kubeconfig("127.0.0.1:7443"), listener
		})
	}
	simulate(t, "a relay to the target alone is refused", usual, func(w *world) {
		listen(w, "socat\nsocat TCP-LISTEN:7443,fork TCP:"+w.api("cp1"))
		w.refuses(w.plan("cp1").UpdateSurvivors(true), noderemove.ErrDependedOn, "socat", "on w1")
		w.lacks(fmt.Sprint(codes(w.succeeds(w.plan("cp2")).Findings)), "not-checked")
	})
	simulate(t, "so is one whose settings have the port apart", usual, func(w *world) {
		listen(w, "envoy\naddress: "+w.Host("cp1").Address+"\nport_value: 6443")
		w.refuses(w.plan("cp1"), noderemove.ErrDependedOn, "envoy", "on w1")
	})
	simulate(t, "one that has another server is reported", usual, func(w *world) {
		listen(w, "relay\nrelay --to "+w.api("cp1")+","+w.api("cp3"))
		w.mentions(strings.Join(w.succeeds(w.plan("cp1")).FollowUps, "\n"), "relay", "on w1")
	})
	simulate(t, "a host's own HAProxy is reported once, and the address that it binds is no other server", usual, func(w *world) {
		config := "  bind " + w.api("cp2") + "\n  server a " + w.api("cp1") + " check\n"
		w.write("w1", "/etc/haproxy/haproxy.cfg", config)
		listen(w, "haproxy\n"+config)
		w.lacks(w.refusal(w.plan("cp1"), noderemove.ErrDependedOn, "haproxy.cfg on w1").Error(), "the settings of haproxy")
	})
	simulate(t, "one that does not show where it leads is not passed in silence", usual, func(w *world) {
		listen(w, "relay\nrelay --discover")
		w.mentions(fmt.Sprint(w.build(w.plan("cp1")).Findings), "w1", "where")
	})
}

func TestKubeadmConfig(t *testing.T) {
	set := func(w *world, content string) {
		w.API.Add(simcluster.ConfigMap("kube-system", "kubeadm-config", "ClusterConfiguration", content))
	}
	simulate(t, "loses the member from httpEndpoints too", usual, func(w *world) {
		list := fmt.Sprintf("['https://%s:2379', 'https://%s:2379']", w.Host("cp2").Address, w.Host("cp3").Address)
		set(w, "etcd: {external: {endpoints: "+list+", httpEndpoints: "+list+"}}")
		w.succeeds(w.plan("cp3"))
		w.lacks(w.State()["ConfigMap kubeadm-config"], w.Host("cp3").Address)
	})
	simulate(t, "has a field of a later version reported", usual, func(w *world) {
		set(w, "novelEndpoint: https://"+w.Host("cp3").Address+":2379")
		w.mentions(strings.Join(w.succeeds(w.plan("cp3")).FollowUps, "\n"), "kubeadm-config", w.Host("cp3").Address)
	})
	simulate(t, "that cannot be parsed stops only the removal of a control plane", usual, func(w *world) {
		set(w, "etcd: {external: [")
		w.succeeds(w.plan("cp3").DrainOnly(true))
		w.succeeds(w.plan("cp3").Undo(true))
		w.mentions(fmt.Sprint(w.succeeds(w.plan("w1")).Findings), "kubeadm-config", "cannot be parsed")
		w.refuses(w.plan("cp3"), nil, "cannot be parsed", "kubectl -n kube-system edit configmap kubeadm-config")
	})
	simulate(t, "and a broken CA stops no drain and no undo", usual, func(w *world) {
		w.API.Add(simcluster.ConfigMap("kube-system", "kube-root-ca.crt", "ca.crt", "garbage"))
		w.succeeds(w.plan("w1").DrainOnly(true))
		w.succeeds(w.plan("w1").Undo(true))
		w.refuses(w.plan("w1"), nil, "no valid certificate")
	})
}

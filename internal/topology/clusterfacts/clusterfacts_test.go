package clusterfacts_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
)

// serve gives one item on each page, as a real server may, and refuses a list without a limit.
func serve(t *testing.T, objects ...runtime.Object) (*simapi.Server, kubernetes.Interface) {
	api := simapi.New(objects...)
	t.Cleanup(api.Close)
	api.Intercept(func(w http.ResponseWriter, req simapi.Request, serve func(http.ResponseWriter)) {
		if req.Verb != "list" {
			serve(w)
			return
		}
		if req.Query.Get("limit") == "" {
			t.Errorf("%s is not paged", req)
		}
		var list struct {
			metav1.TypeMeta
			Metadata metav1.ListMeta   `json:"metadata"`
			Items    []json.RawMessage `json:"items"`
		}
		at, _ := strconv.Atoi(req.Query.Get("continue"))
		req.Query.Del("continue") // The server would not know this token.
		whole := httptest.NewRecorder()
		if serve(whole); whole.Code != http.StatusOK || json.Unmarshal(whole.Body.Bytes(), &list) != nil {
			w.WriteHeader(whole.Code)
			return
		}
		if list.Items = list.Items[at:]; len(list.Items) > 1 {
			list.Items, list.Metadata.Continue = list.Items[:1], strconv.Itoa(at+1)
		}
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		_ = json.NewEncoder(w).Encode(list)
	})
	cfg := api.PipeConfig()
	cfg.ContentType = runtime.ContentTypeJSON
	return api, kubernetes.NewForConfigOrDie(cfg)
}

func system(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "kube-system", Name: name}
}

func configMap(name, key, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: system(name), Data: map[string]string{key: value}}
}

func twoOfEverything() []runtime.Object {
	objects := []runtime.Object{configMap("kubeadm-config", "ClusterConfiguration", "clusterName: prod\netcd: {external: {endpoints: [https://e1:2379]}}")}
	for _, n := range []string{"1", "2"} {
		mirror := &corev1.Pod{ObjectMeta: system("kube-apiserver-cp" + n), Spec: corev1.PodSpec{NodeName: "cp" + n, Containers: []corev1.Container{{}}}}
		mirror.Labels, mirror.Annotations = map[string]string{"component": "kube-apiserver"}, map[string]string{corev1.MirrorPodAnnotationKey: ""}
		objects = append(objects, simapi.Node("cp"+n), mirror,
			&discoveryv1.EndpointSlice{
				ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "kubernetes" + n, Labels: map[string]string{discoveryv1.LabelServiceName: "kubernetes"}},
				Endpoints:  []discoveryv1.Endpoint{{Addresses: []string{"192.0.2." + n}}},
			})
	}
	return objects
}

func TestEveryPageIsReadOnceDespiteAFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, client := serve(t, twoOfEverything()...)
		var failed atomic.Bool
		api.Intercept(func(w http.ResponseWriter, req simapi.Request, serve func(http.ResponseWriter)) {
			if req.Resource == "nodes" && req.Query.Has("continue") && !failed.Swap(true) {
				simapi.Fail(w, io.EOF)
			} else {
				serve(w)
			}
		})
		f, err := clusterfacts.Read(t.Context(), client)
		if err != nil || len(f.Nodes) != 2 || len(f.APIServers) != 2 || len(f.APIEndpoints) != 2 || f.Name != "prod" || len(f.ExternalEtcd) != 1 {
			t.Errorf("got %d Nodes, servers %v, endpoints %v, name %q: %v", len(f.Nodes), f.APIServers, f.APIEndpoints, f.Name, err)
		}
	})
}

func TestEveryRightIsNeeded(t *testing.T) {
	for _, resource := range []string{"nodes", "pods", "endpointslices", "configmaps"} {
		api, client := serve(t)
		api.Deny(func(r authorizationv1.ResourceAttributes) bool { return r.Resource == resource })
		if _, err := clusterfacts.Read(t.Context(), client); !apierrors.IsForbidden(err) {
			t.Errorf("without %s: %v", resource, err)
		}
	}
}

func TestASettingThatCannotBeParsedIsAmongTheFacts(t *testing.T) {
	for _, broken := range []*corev1.ConfigMap{
		configMap("kubeadm-config", "ClusterConfiguration", "etcd: {external: ["),
		configMap("kubeadm-config", "ClusterConfiguration", "etcd: {external: {endpoints: 5}}"),
		configMap("kube-root-ca.crt", "ca.crt", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"),
	} {
		_, client := serve(t, broken)
		f, err := clusterfacts.Read(t.Context(), client)
		if err != nil || !strings.Contains(fmt.Sprint(f.CAErr, f.ConfigErr), broken.Name) {
			t.Errorf("%v: got %v, %v and %v", broken.Data, err, f.CAErr, f.ConfigErr)
		}
	}
}

func TestAVolumeIsOnEveryHostThatItsAffinityDoesNotRuleOut(t *testing.T) {
	volume := func(name string, source corev1.PersistentVolumeSource, operator corev1.NodeSelectorOperator, zone string) runtime.Object {
		pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{PersistentVolumeSource: source}}
		if operator != "" {
			pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "zone", Operator: operator, Values: []string{zone}}},
			}}}}
		}
		return pv
	}
	local := corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/var/lib/kubelet//pv/"}}
	api, client := serve(t,
		volume("anywhere", corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/data"}}, "", ""),
		volume("east", local, corev1.NodeSelectorOpIn, "east"),
		volume("nfs", corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Path: "/export"}}, "", ""),
		volume("unparsable", local, "Near", "west"),
		volume("west", local, corev1.NodeSelectorOpIn, "west"))
	volumes, err := clusterfacts.VolumePaths(t.Context(), client)
	if err != nil {
		t.Fatal(err)
	}
	east := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"zone": "east"}}}
	const onEast = "anywhere=/data east=/var/lib/kubelet/pv unparsable=/var/lib/kubelet/pv "
	for node, want := range map[*corev1.Node]string{east: onEast, nil: onEast + "west=/var/lib/kubelet/pv "} {
		var got strings.Builder
		for _, v := range volumes.On(node) {
			fmt.Fprintf(&got, "%s=%s ", v.Name, v.Path)
		}
		if got.String() != want {
			t.Errorf("got %q, want %q", got.String(), want)
		}
	}
	api.Deny(func(authorizationv1.ResourceAttributes) bool { return true })
	if _, err := clusterfacts.VolumePaths(t.Context(), client); !apierrors.IsForbidden(err) {
		t.Errorf("without the right: %v", err)
	}
}

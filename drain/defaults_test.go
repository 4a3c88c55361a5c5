package drain_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

// prepared completes a request from the preview and the workloads, as a removal does.
func (w *world) prepared(req drain.Request) drain.Request {
	w.Helper()
	req.Stranded = w.preview(req).Stranded
	var err error
	req.Workloads, err = w.drainer.Workloads(w.ctx(), req)
	w.must(err)
	return req
}

func (w *world) addStatefulSet(nodes ...string) {
	for i, node := range nodes {
		w.Add(edited(simapi.Pod(fmt.Sprint("db-", i), node, "db"), ownedBy("apps/v1", "StatefulSet")))
	}
}

func TestTheReadyPodsOfAStatefulSetWithoutABudgetLeaveOneAtATime(t *testing.T) {
	slow := simapi.Behavior{StartDelay: 10 * time.Second, StopDelay: 5 * time.Second}
	for name, c := range map[string]struct {
		arrange func(*world)
		want    string
	}{
		"two of three": {func(*world) {}, "db-0@0s db-1@15s"},
		"the third is not ready": {func(w *world) {
			w.Add(unready(edited(simapi.Pod("db-2", "w2", "db"), ownedBy("apps/v1", "StatefulSet"))))
		}, "db-0@0s db-1@15s"},
		"a budget decides itself": {func(w *world) { w.Add(simapi.Budget("db", 2)) }, "db-0@0s db-1@0s"},
	} {
		simulate(t, name, func(w *world) {
			w.Behave(slow)
			w.addStatefulSet("w1", "w1", "w2")
			c.arrange(w)
			said := fmt.Sprint(w.preview(careful()).Findings)
			times := w.evictionTimes()
			w.drains(w.prepared(careful()), 2, time.Minute)
			if got := times(); got != c.want || strings.Contains(said, "when the last is ready again") != strings.HasSuffix(got, "15s") {
				w.Errorf("evictions: %s, after the findings %s", got, said)
			}
		})
	}
	simulate(t, "on two targets", func(w *world) {
		w.Behave(slow)
		w.Add(simapi.Node("w3"))
		w.must(w.drainer.Cordon(w.ctx(), w2.Node))
		w.addStatefulSet("w1", "w2", "w3")
		times := w.evictionTimes()
		var drains sync.WaitGroup
		drains.Go(func() { w.drains(w.prepared(w1), 1, time.Minute) })
		time.Sleep(time.Second) // The second drain counts one ready pod fewer.
		w.drains(w.prepared(w2), 1, time.Minute)
		if drains.Wait(); times() != "db-0@0s db-1@15s" {
			w.Errorf("evictions: %v", w.evictions())
		}
	})
	simulate(t, "when a mark or an unknown storage system has been accepted", func(w *world) {
		w.Behave(slow)
		for i := range 2 {
			pod, claim, pv := simapi.StatefulPod(fmt.Sprint("db-", i), "w1", "db", fmt.Sprint("data-", i))
			pv.Spec.CSI.Driver = "linstor.csi.linbit.com"
			w.Add(edited(pod, marked), claim, pv)
		}
		w.Add(edited(simapi.Pod("db-2", "w2", "db"), ownedBy("apps/v1", "StatefulSet")))
		times := w.evictionTimes()
		if w.drains(w.prepared(careful("all")), 2, time.Minute); times() != "db-0@0s db-1@15s" {
			w.Errorf("evictions: %v", w.evictions())
		}
	})
	simulate(t, "in a later run", func(w *world) {
		w.Behave(verySlowStart)
		w.addStatefulSet("w1", "w1", "w2")
		req := w.prepared(careful())
		w.timesOut(req, "default/db-1 [replacement: ", "2 of 3 pods are ready; db-0 is not ready")
		w.drainer = drain.New(w.PipeClient())
		if sent := w.evictionsWithin(time.Minute, req, "leave one at a time"); sent != 1 {
			w.Errorf("%d evictions", sent)
		}
	})
}

func TestNothingWaitsForAPodThatCannotOrNeedNotComeBack(t *testing.T) {
	for name, arrange := range map[string]func(*world){
		"its volume is pinned": func(w *world) {
			w.Add(onHost(true, "w1"))
			w.Add(edited(simapi.Pod("db-1", "w1", "db"), ownedBy("apps/v1", "StatefulSet")))
		},
		"its node selector pins it": func(w *world) {
			d := simapi.Deployment("web")
			d.Spec.Template.Spec.NodeSelector = labels.Set{corev1.LabelHostname: "w1"}
			w.Deploy(d, "w1")
		},
		"it was not ready": func(w *world) { w.Add(unready(simapi.Pod("web", "w1", "web"))) },
	} {
		simulate(t, name, func(w *world) {
			w.Behave(verySlowStart)
			arrange(w)
			req := w.prepared(careful("all"))
			_, err := w.drainer.Drain(w.ctx(), req)
			w.must(err)
			if w.must(w.drainer.WaitForReplacements(w.ctx(), req, req.Workloads)); time.Since(w.began) > 0 {
				w.Errorf("waited %v for %v", time.Since(w.began), req.Workloads)
			}
		})
	}
}

func TestAPodThatServesAVolumeLeavesAfterItsClients(t *testing.T) {
	inline := func(server string) func(*world, *corev1.Pod) {
		return func(_ *world, client *corev1.Pod) {
			client.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{NFS: &corev1.NFSVolumeSource{Server: server}}}}
		}
	}
	claimed := func(source corev1.PersistentVolumeSource) func(*world, *corev1.Pod) {
		return func(w *world, client *corev1.Pod) {
			user, claim, pv := simapi.StatefulPod("", "", "", "data")
			client.Spec.Volumes, pv.Spec.PersistentVolumeSource = user.Spec.Volumes, source
			pv.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
			w.Add(claim, pv)
		}
	}
	const last, together = "client@0s server@5s", "client@0s server@0s"
	for name, c := range map[string]struct {
		mount func(*world, *corev1.Pod)
		want  string
	}{
		"by its own address":  {inline("192.0.2.7"), last},
		"by its Service's IP": {claimed(corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: "198.51.100.1"}}), last},
		"by its Service's name": {claimed(corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{
			VolumeAttributes: map[string]string{"server": "nfs.default.svc.cluster.local"},
		}}), last},
		"as Longhorn's share manager": {
			claimed(corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "driver.longhorn.io", VolumeHandle: "data"}}), last,
		},
		"not for another server": {inline("198.51.100.2"), together},
	} {
		simulate(t, name, func(w *world) {
			w.Behave(simapi.Behavior{StopDelay: 5 * time.Second})
			// A critical client would otherwise go after the server.
			server, client := simapi.Pod("server", "w1", "nfs"), criticalPod("client")
			if c.want == together {
				client = simapi.Pod("client", "w1", "client")
			}
			server.Status.PodIP, server.Labels["longhorn.io/share-manager"] = "192.0.2.7", "data"
			c.mount(w, client)
			w.Add(server, client, &corev1.Service{
				ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "nfs"},
				Spec:       corev1.ServiceSpec{ClusterIP: "198.51.100.1", Selector: labels.Set{"app": "nfs"}},
			})
			times := w.evictionTimes()
			w.drains(w1, 2, 10*time.Second)
			if got := times(); got != c.want {
				w.Errorf("evictions: %s", got)
			}
		})
	}
}

func minAvailable(app string, amount intstr.IntOrString) *policyv1.PodDisruptionBudget {
	budget := simapi.Budget(app, 0)
	budget.Spec.MaxUnavailable, budget.Spec.MinAvailable = nil, &amount
	return budget
}

func TestASafeSurgeDoesOnlyWhatARolloutWould(t *testing.T) {
	template := func(edit func(*corev1.PodSpec)) func(*world, *appsv1.Deployment) {
		return func(_ *world, d *appsv1.Deployment) { edit(&d.Spec.Template.Spec) }
	}
	mounting := func(source corev1.VolumeSource, readOnly bool) func(*world, *appsv1.Deployment) {
		return template(func(spec *corev1.PodSpec) {
			spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: source}}
			spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "v", ReadOnly: readOnly}}
		})
	}
	under := func(budget *policyv1.PodDisruptionBudget) func(*world, *appsv1.Deployment) {
		return func(w *world, _ *appsv1.Deployment) { w.Add(budget) }
	}
	hostPath := corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/data"}}
	for name, c := range map[string]struct {
		arrange func(*world, *appsv1.Deployment)
		whyNot  string
	}{
		"the last ready pod behind a Service": {func(*world, *appsv1.Deployment) {}, ""},
		"a minAvailable count":                {under(minAvailable("web", intstr.FromInt32(1))), ""},
		"an emptyDir":                         {mounting(corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}, false), ""},
		"a read-only volume":                  {mounting(hostPath, true), ""},
		"a writable volume":                   {mounting(hostPath, false), "writable volume"},
		"maxUnavailable 0 in its budget":      {under(simapi.Budget("web", 0)), "written to allow no eviction"},
		"minAvailable 100%":                   {under(minAvailable("web", intstr.FromString("100%"))), "written to allow no eviction"},
		"host networking":                     {template(func(s *corev1.PodSpec) { s.HostNetwork = true }), "host's network"},
		"a host port":                         {template(func(s *corev1.PodSpec) { listen(&s.Containers[0], "", "") }), "host port"},
		"a device":                            {template(func(s *corev1.PodSpec) { s.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu"}} }), "device"},
		"a rollout that stops a pod first": {func(_ *world, d *appsv1.Deployment) {
			d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromInt32(1))}
		}, "maxUnavailable"},
		"a mark": {func(_ *world, d *appsv1.Deployment) {
			d.Spec.Template.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"}
		}, "it is marked"},
		"anti-affinity to itself by zone": {template(func(s *corev1.PodSpec) {
			pod := &corev1.Pod{}
			avoid(pod, "web", corev1.LabelTopologyZone)
			s.Affinity = pod.Spec.Affinity
		}), "anti-affinity"},
		"no permission": {func(w *world, _ *appsv1.Deployment) { w.allowOnly(drain.Permissions()...) }, "this user may not get deployments.apps"},
	} {
		simulate(t, name, func(w *world) {
			w.Behave(slowStart)
			d := simapi.Deployment("web")
			c.arrange(w, d)
			w.Deploy(d, "w1")
			req := careful("all")
			p := w.preview(req)
			result, err := w.drainer.Drain(w.ctx(), req)
			if c.whyNot == "" {
				w.wantServing("web", 1)
			}
			surged, said := len(p.Surge) == 1 && len(result.Surged) == 1, fmt.Sprint(p.Findings)
			if surged != (c.whyNot == "") || !surged && w.count(is("patch", "pods")) > 0 || !strings.Contains(said, c.whyNot) ||
				(err != nil) != strings.HasPrefix(c.whyNot, "written") {
				w.Errorf("preview %+v, result %+v, %v", p, result, err)
			}
		})
	}
	simulate(t, "no Service", func(w *world) {
		w.AddDeployment("worker", "w1")
		w.Remove(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "worker"}})
		if w.drains(careful(), 1, 0); len(w.Writes()) != 1 {
			w.Errorf("writes: %v", w.Writes())
		}
	})
}

func TestASafeSurgeGivesWayToAPlainEviction(t *testing.T) {
	for want, arrange := range map[string]func(*world){
		"exceeded quota": func(w *world) { w.Add(podQuota(1)) },
		"denied the request": func(w *world) {
			w.refuse(is("patch", "pods"), always, apierrors.NewBadRequest(`admission webhook "w" denied the request`))
		},
	} {
		simulate(t, want, func(w *world) {
			w.AddDeployment("web", "w1")
			arrange(w)
			result := w.drains(careful(), 1, time.Second)
			if f := result.Findings; len(f) != 1 || f[0].Code != finding.CannotSurge || !strings.Contains(f[0].Message, want) || len(result.Surged) > 0 {
				w.Errorf("got %+v", result)
			}
		})
	}
}

func TestAFailedSurgeTellsAReplacementThatRunsFromOneThatCannotStart(t *testing.T) {
	for phase, want := range map[corev1.PodPhase]string{corev1.PodRunning: "[Deployment default/web]", corev1.PodPending: "[]"} {
		simulate(t, string(phase), func(w *world) {
			w.Behave(verySlowStart)
			w.AddDeployment("web", "w1")
			time.AfterFunc(time.Second, func() {
				for _, pod := range w.podsOn("w2") {
					pod.Status.Phase = phase
					w.Add(&pod)
				}
			})
			result, _ := w.drainer.Drain(w.ctx(), careful())
			if w.wantUnchanged("web-0"); fmt.Sprint(result.Unready) != want {
				w.Errorf("got %+v", result)
			}
		})
	}
}

func (w *world) podsOn(node string) []corev1.Pod {
	list, err := w.PipeClient().CoreV1().Pods("").List(w.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		w.Error(err)
	}
	return list.Items
}

func TestASurgeKeepsToMaxSurgeAcrossNodes(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(slowStart)
		w.Add(simapi.Node("w3"))
		w.must(w.drainer.Cordon(w.ctx(), w2.Node))
		w.AddDeployment("web", "w1", "w1", "w2")
		var drains sync.WaitGroup
		for node, evicted := range map[string]int{"w1": 2, "w2": 1} {
			drains.Go(func() { w.drains(drain.Request{Node: drain.Node{Name: node}, Surge: true}, evicted, 32*time.Second) })
		}
		for range 32 {
			time.Sleep(time.Second)
			if got := w.Replicas("default", "web"); got.Ready+got.Unready > 4 {
				w.Errorf("got %+v after %v", got, time.Since(w.began))
			}
		}
		drains.Wait()
		w.wantServing("web", 3)
	})
}

func TestAReleasedPodKeepsAnOwnerAndGoesWithItsDeployment(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(verySlowStart)
		d := w.AddDeployment("web", "w1")
		w.abandonSurge()
		if owners := w.podsOn("w1")[0].OwnerReferences; len(owners) != 1 || owners[0].Kind != "ReplicaSet" {
			w.Errorf("its owners are %v", owners)
		}
		w.Remove(d)
		w.wantServing("web", 0)
	})
}

func TestAPodThatAKilledSurgeLeftIsNamedAndFinished(t *testing.T) {
	for name, change := range map[string]func(*appsv1.Deployment){
		"scaled to 0": func(d *appsv1.Deployment) { *d.Spec.Replicas = 0 },
		"rolled out":  func(d *appsv1.Deployment) { d.Spec.Template.Labels["version"] = "2" },
	} {
		simulate(t, name, func(w *world) {
			w.Behave(slowStart)
			d := w.AddDeployment("web", "w1")
			w.abandonSurge()
			change(d)
			w.Add(d, annotated("w1", "kube-noderemove/removal", "{}"), simapi.Node("w3"))
			for _, node := range []string{"w1", "w3"} {
				found := w.preview(drain.Request{Node: drain.Node{Name: node}}).Findings
				if len(found) != 1 || found[0].Code != finding.ReleasedPod || !strings.Contains(found[0].Message, "default/web-0") {
					w.Errorf("a preview of %s finds %v", node, found)
				}
			}
			w.drains(w1, 1, time.Minute)
		})
	}
}

func TestAnUndoLeavesNoDeletionCostOnAPodThatStays(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(verySlowStart)
		d := w.AddDeployment("web", "w1")
		w.abandonSurge()
		w.Behave(simapi.Behavior{ControllerDelay: time.Second, StartDelay: time.Hour})
		// The Deployment grows during the undo, so the ReplicaSet keeps the replacement.
		w.on(is("patch", "pods"), 1, func(out http.ResponseWriter, serve func(http.ResponseWriter)) {
			serve(out)
			*d.Spec.Replicas = 3
			w.Add(d)
		})
		w.must(w.drainer.UndoSurge(w.ctx(), w1.Node))
		for _, pod := range w.podsOn("w2") {
			w.wantUnchanged(pod.Name)
		}
	})
}

func TestOnlyALocalServiceWithNoPodElsewhereHoldsTraffic(t *testing.T) {
	for name, c := range map[string]struct {
		policy corev1.ServiceExternalTrafficPolicy
		nodes  []string
		want   bool
	}{
		"only here":      {corev1.ServiceExternalTrafficPolicyLocal, []string{"w1"}, true},
		"also elsewhere": {corev1.ServiceExternalTrafficPolicyLocal, []string{"w1", "w2"}, false},
		"not local":      {corev1.ServiceExternalTrafficPolicyCluster, []string{"w1"}, false},
	} {
		simulate(t, name, func(w *world) {
			d := w.AddDeployment("web", c.nodes...)
			w.Add(&corev1.Service{ObjectMeta: d.ObjectMeta, Spec: corev1.ServiceSpec{Selector: d.Spec.Selector.MatchLabels, ExternalTrafficPolicy: c.policy}})
			if got, err := w.drainer.HoldsLocalTraffic(w.ctx(), w1); got != c.want || err != nil {
				w.Errorf("got %t, %v", got, err)
			}
		})
	}
}

package drain_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

// careful accepts only the named losses, as a removal does.
func careful(accepted ...string) drain.Request {
	req := drain.Request{Node: w1.Node, RequireCordon: true, SafeSurge: true}
	req.Accepts = func(f drain.Finding) bool { return f.IsAmong(accepted) }
	return req
}

func losses(previews ...drain.Preview) (names []string) {
	for _, p := range previews {
		for _, f := range finding.Where(p.Findings, drain.Finding.IsLoss) {
			names = append(names, f.Name())
		}
	}
	return names
}

func (w *world) preview(req drain.Request) drain.Preview {
	w.Helper()
	previews, err := w.drainer.Preview(w.ctx(), req)
	w.must(err)
	return previews[0]
}

func edited(pod *corev1.Pod, edits ...func(*corev1.Pod)) *corev1.Pod {
	for _, edit := range edits {
		edit(pod)
	}
	return pod
}

func bare(pod *corev1.Pod)       { pod.OwnerReferences = nil }
func neverAgain(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyNever }
func marked(pod *corev1.Pod) {
	pod.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"}
}

func ownedBy(apiVersion, kind string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.OwnerReferences[0].APIVersion, pod.OwnerReferences[0].Kind = apiVersion, kind
	}
}

func annotated(name string, annotations ...string) *corev1.Node {
	node := simapi.Node(name)
	for i := 0; i < len(annotations); i += 2 {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, annotations[i], annotations[i+1])
	}
	return node
}

func TestWhatIsALossAndWhatIsANotice(t *testing.T) {
	const reflector = "projectcalico.org/RouteReflectorClusterID"
	pod := func(edits ...func(*corev1.Pod)) func(*world) {
		return func(w *world) { w.Add(edited(simapi.Pod("p", "w1", "app"), edits...)) }
	}
	finalizer := func(name string) func(*world) {
		return func(w *world) { w.editW1(func(n *corev1.Node) { n.Finalizers = []string{name} }) }
	}
	onDriver := func(driver, node string, others ...runtime.Object) func(*world) {
		return func(w *world) {
			pod, claim, pv := simapi.StatefulPod("db-0", node, "db", "data")
			pv.Spec.CSI.Driver = driver
			w.Add(append(others, pod, claim, pv, simapi.Pod("other", "w2", "other"))...)
		}
	}
	// Each is the findings of a removal, and of a drain after which the node returns. A notice is in brackets.
	for name, c := range map[string]struct {
		arrange        func(*world)
		removal, drain string
	}{
		"a claim on a local volume": {func(w *world) { w.Add(onHost(true, "w1")) }, "last-copy:default/data", "(last-copy:default/data)"},
		"a claim on a hostPath volume that any node accepts": {
			func(w *world) { w.Add(onHost(false)) }, "last-copy:default/data", "last-copy:default/data",
		},
		"a spare local volume": {func(w *world) {
			spare := localVolume("spare", "w1")
			spare.Spec.ClaimRef = nil
			w.Add(spare)
		}, "(last-copy:spare)", ""},
		"a volume that the Node owns": {func(w *world) {
			pod, _, pv := onHost(true, "w1")
			pv.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: "w1", UID: "uid-w1"}}
			w.Add(pod, pv)
		}, "deleted-with-node:default/data", "(last-copy:default/data)"},
		"TopoLVM's finalizer":   {finalizer("topolvm.io/node"), "deleted-with-node:w1", ""},
		"Karpenter's finalizer": {finalizer("karpenter.sh/termination"), "deleted-with-node:w1", ""},
		"a Machine of Cluster API": {func(w *world) {
			w.Add(annotated("w1", "cluster.x-k8s.io/machine", "m1", "cluster.x-k8s.io/cluster-namespace", "fleet"))
		}, "managed-node:w1", ""},
		"the only route reflector": {func(w *world) { w.Add(annotated("w1", reflector, "1.0.0.1")) }, "last-route-reflector:w1", ""},
		"one of two route reflectors": {func(w *world) {
			w.Add(annotated("w1", reflector, "1.0.0.1"), annotated("w2", reflector, "1.0.0.1"))
		}, "", ""},
		"a bare pod":                      {pod(bare), "bare-pod:default/p", "bare-pod:default/p"},
		"a bare pod with a mark":          {pod(bare, marked), "bare-pod:default/p", "bare-pod:default/p"},
		"a marked pod that runs for ever": {pod(marked), "do-not-disrupt:default/app", "do-not-disrupt:default/app"},
		"a Job that can retry": {
			func(w *world) { w.Add(simapi.JobPod("report", "w1", 6)) }, "(job-loses-work:default/report)", "(job-loses-work:default/report)",
		},
		"a Job that is waited for":    {func(w *world) { w.Add(simapi.JobPod("report", "w1", 0)) }, "", ""},
		"Longhorn's instance manager": {pod(neverAgain, ownedBy("longhorn.io/v1beta2", "InstanceManager")), "", ""},
		"a volume of LINSTOR":         {onDriver("linstor.csi.linbit.com", "w1"), "last-copy:linstor.csi.linbit.com", "(all-replicas:default/db)"},
		"a volume of Portworx, used elsewhere": {
			onDriver("pxd.portworx.com", "w2", annotated("w1", "csi.volume.kubernetes.io/nodeid", `{"pxd.portworx.com":"1"}`)),
			"last-copy:pxd.portworx.com", "",
		},
		"a volume of Mayastor": {
			onDriver("io.openebs.csi-mayastor", "w1"), "last-copy:io.openebs.csi-mayastor", "(all-replicas:default/db)",
		},
		"a volume of Mayastor, which does not run on the node": {onDriver("io.openebs.csi-mayastor", "w2"), "", ""},
		"Longhorn cannot be asked": {
			onDriver("driver.longhorn.io", "w2"), "last-copy:driver.longhorn.io (not-checked)", "(not-checked)",
		},
		"a Rook OSD, which no other node accepts": {pod(func(p *corev1.Pod) {
			p.Labels, p.Spec.NodeSelector = labels.Set{"app": "rook-ceph-osd", "ceph-osd-id": "3"}, labels.Set{corev1.LabelHostname: "w1"}
		}), "last-copy:default/3", "(last-copy:default/3)"},
	} {
		simulate(t, name, func(w *world) {
			c.arrange(w)
			for temporary, want := range map[bool]string{false: c.removal, true: c.drain} {
				req := careful()
				req.Temporary = temporary
				p := w.preview(req)
				var got []string
				for _, f := range p.Findings {
					got = append(got, map[bool]string{true: f.Name(), false: "(" + f.Name() + ")"}[f.IsLoss()])
				}
				cheap, err := w.drainer.PreviewLosses(w.ctx(), req)
				if w.must(err); strings.Join(got, " ") != want || !slices.Equal(losses(cheap...), losses(p)) {
					w.Errorf("temporary %t: got %q, and as losses alone %q; want %q", temporary, got, losses(cheap...), want)
				}
			}
		})
	}
}

func TestANodeThatAnotherRunIsRemovingIsNoPlaceToGo(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Add(simapi.Pod("web", "w1", "web"), localVolume("zonal", "w1", "w2"))
		req := careful()
		req.AlsoLeaving = []string{"w2"}
		if got := fmt.Sprint(losses(w.preview(careful())), losses(w.preview(req))); got != "[] [last-copy:default/for-zonal no-room:default/web]" {
			w.Errorf("got %s", got)
		}
	})
}

func TestAPreviewListsNothingThatItIsGiven(t *testing.T) {
	inWorld(t, func(w *world) {
		known := drain.PreviewOptions{Nodes: []corev1.Node{*simapi.Node("w1")}, Volumes: []corev1.PersistentVolume{*localVolume("a", "w1")}}
		previews, err := w.drainer.PreviewWith(w.ctx(), known, w1)
		if w.must(err); len(losses(previews...)) != 1 || w.count(is("list", "nodes"))+w.count(is("list", "persistentvolumes")) > 0 {
			w.Errorf("got %v after %v", previews, w.Requests())
		}
	})
}

func TestALossThatIsNotAcceptedStopsTheDrainBeforeItHappens(t *testing.T) {
	wantRefusal := func(w *world, evictions int, name string) {
		_, err := w.drainer.Drain(w.ctx(), careful("bare-pod:default/accepted"))
		w.blocked(err, finding.ErrNotAccepted, "--accept "+name)
		if got := w.count(isEviction); got != evictions {
			w.Errorf("%d evictions, want %d", got, evictions)
		}
		_, err = w.drainer.Drain(w.ctx(), careful("bare-pod:default/accepted", name))
		w.must(err)
	}
	simulate(t, "it is there at the start", func(w *world) {
		w.Add(edited(simapi.Pod("accepted", "w1", "a"), bare), edited(simapi.Pod("late", "w1", "b"), bare), simapi.Pod("web", "w1", "web"))
		wantRefusal(w, 0, "bare-pod:default/late")
	})
	simulate(t, "a mark comes while the pod waits for its turn", func(w *world) {
		w.Behave(simapi.Behavior{StopDelay: 10 * time.Second})
		w.Add(simapi.Pod("web", "w1", "web"), criticalPod("dns"))
		time.AfterFunc(time.Second, func() { w.Add(edited(criticalPod("dns"), marked)) })
		wantRefusal(w, 1, "do-not-disrupt:default/dns")
	})
}

func TestWorkThatWouldBeLostIsLeftToFinishUnlessThatIsAccepted(t *testing.T) {
	job := func(limit int32, edits ...func(*corev1.Pod)) func(*world) *corev1.Pod {
		return func(w *world) *corev1.Pod {
			job, pod := simapi.JobPod("work", "w1", limit)
			w.Add(job)
			return edited(pod, edits...)
		}
	}
	for name, arrange := range map[string]func(*world) *corev1.Pod{
		"a Job with backoffLimit 0":         job(0),
		"a Job that can retry, with a mark": job(6, marked),
		"a workflow engine's pod":           job(6, ownedBy("argoproj.io/v1alpha1", "Workflow")),
		"a pod without an owner":            job(6, bare),
		"a Job that may not be read": func(w *world) *corev1.Pod {
			w.allowOnly(drain.Permissions()...)
			return job(6)(w)
		},
	} {
		simulate(t, name, func(w *world) {
			pod := arrange(w)
			w.Add(pod)
			if p := w.preview(careful()); len(p.Awaited) != 1 || len(losses(p)) > 0 || len(losses(w.preview(careful("job-loses-work")))) != 1 {
				w.Errorf("got %+v", p)
			}
			time.AfterFunc(30*time.Second, func() { w.Add(edited(pod, func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded })) })
			w.must(w.drainer.WaitForPods(w.ctx(), careful("job-loses-work")))
			accepted := time.Since(w.began)
			w.must(w.drainer.WaitForPods(w.ctx(), careful()))
			if took := time.Since(w.began); accepted != 0 || took != 30*time.Second {
				w.Errorf("waited %v, and %v with the loss accepted", took, accepted)
			}
		})
	}
	simulate(t, "not a Job that can retry", func(w *world) {
		w.Add(job(6)(w))
		w.refuse(is("list", "jobs"), 8, errors.New("etcd is away"))
		w.must(w.drainer.WaitForPods(w.ctx(), careful()))
		w.drains(careful(), 1, 10*time.Second)
	})
	simulate(t, "a Job that survives the loss of one target, and not of two", func(w *world) {
		job, pod := simapi.JobPod("work", "w1", 1)
		other := edited(pod.DeepCopy(), func(p *corev1.Pod) { p.Name, p.Spec.NodeName = "work-1", "w2" })
		job.Status.Active = 2
		w.Add(job, pod, other)
		req := careful()
		req.AlsoLeaving = []string{"w2"}
		w.timesOut(req, "default/work-0 [unfinished: ", "2 failures")
		w.drains(careful(), 1, deadline)
	})
}

func TestEachPodGetsTheLongerOfItsOwnGracePeriodAndTheLeast(t *testing.T) {
	inWorld(t, func(w *world) {
		for name, own := range map[string]int64{"db": 900, "web": 30} {
			w.Add(edited(simapi.Pod(name, "w1", name), func(p *corev1.Pod) { p.Spec.TerminationGracePeriodSeconds = &own }))
		}
		req := drain.Request{Node: w1.Node, MinGracePeriod: 300 * time.Second}
		if got := w.wantFindings(finding.GracePeriodCut, []drain.Request{req})[0].LongestGracePeriod; got != 900*time.Second {
			w.Errorf("the longest is %v", got)
		}
		w.drains(req, 2, 0)
		for _, e := range w.evictions() {
			if got := *e.DeleteOptions.GracePeriodSeconds; got != map[string]int64{"db": 900, "web": 300}[e.Name] {
				w.Errorf("%s got %d s", e.Name, got)
			}
		}
	})
}

func TestAGuardStopsTheDrainAndTheWaitsWithItsOwnError(t *testing.T) {
	undone := errors.New("undone")
	req := careful()
	req.Guard = func(node *corev1.Node) error { return map[string]error{"yes": undone}[node.Annotations["undone"]] }
	for name, call := range map[string]func(*world) error{
		"Drain":       func(w *world) error { _, err := w.drainer.Drain(w.ctx(), req); return err },
		"WaitForPods": func(w *world) error { return w.drainer.WaitForPods(w.ctx(), req) },
		"WaitForReplacements": func(w *world) error {
			return w.drainer.WaitForReplacements(w.ctx(), req, []drain.Workload{{Kind: "Deployment", Namespace: "default", Name: "web", Ready: 1}})
		},
	} {
		simulate(t, name, func(w *world) {
			w.Add(simapi.JobPod("work", "w1", 0))
			node := annotated("w1", "undone", "yes")
			node.Spec.Unschedulable = true
			time.AfterFunc(time.Second, func() { w.Add(node) })
			if w.blocked(call(w), undone); time.Since(w.began) != time.Second {
				w.Errorf("ended after %v", time.Since(w.began))
			}
		})
	}
}

func TestATopologySpreadThatCountsTheCordonedNode(t *testing.T) {
	tainted := simapi.Node("cp1")
	tainted.Spec.Taints = []corev1.Taint{{Key: "control-plane", Effect: corev1.TaintEffectNoSchedule}}
	for name, c := range map[string]struct {
		edit  func(*corev1.TopologySpreadConstraint)
		other *corev1.Node
		want  string
	}{
		"holds the replacement until the Node is deleted": {nil, nil, finding.TopologySpread},
		"holds it for good if it counts a tainted node":   {nil, tainted, finding.NoRoom},
		"not if an empty node takes it":                   {nil, simapi.Node("w3"), ""},
		"not with a larger skew":                          {func(c *corev1.TopologySpreadConstraint) { c.MaxSkew = 2 }, nil, ""},
		"not if it is only a wish":                        {func(c *corev1.TopologySpreadConstraint) { c.WhenUnsatisfiable = corev1.ScheduleAnyway }, nil, ""},
		"not if it honours taints": {
			func(c *corev1.TopologySpreadConstraint) { c.NodeTaintsPolicy = new(corev1.NodeInclusionPolicyHonor) }, tainted, "",
		},
	} {
		simulate(t, name, func(w *world) {
			d := simapi.Deployment("web")
			d.Spec.Template.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
				{MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: d.Spec.Selector},
			}
			if c.edit != nil {
				c.edit(&d.Spec.Template.Spec.TopologySpreadConstraints[0])
			}
			if c.other != nil {
				w.Add(c.other)
			}
			w.Deploy(d, "w1", "w2")
			p := w.preview(careful())
			if c.want == "" && len(p.Findings)+len(p.Stranded) > 0 || c.want != "" && (len(p.Findings) != 1 || p.Findings[0].Code != c.want ||
				!strings.Contains(p.Findings[0].Remedy, "nodeTaintsPolicy: Honor") || len(p.Stranded) != 1) {
				w.Errorf("got %+v", p)
			}
		})
	}
}

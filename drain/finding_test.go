package drain_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

var w2 = drain.Request{Node: drain.Node{Name: "w2"}}

// foreseen is a situation, and for each finding of the code under test some words that it must have.
// Without words, that code must stay silent.
type foreseen struct {
	arrange func(*world, *drain.Request)
	want    []string
}

func foresees(t *testing.T, code string, cases map[string]foreseen) {
	for name, c := range cases {
		simulate(t, name, func(w *world) {
			req := w1
			c.arrange(w, &req)
			w.wantFindings(code, []drain.Request{req}, c.want...)
		})
	}
}

func (w *world) wantFindings(code string, reqs []drain.Request, want ...string) []drain.Preview {
	w.Helper()
	previews, err := w.drainer.Preview(w.ctx(), reqs...)
	w.must(err)
	var got []string
	for _, p := range previews {
		for _, f := range p.Findings {
			if f.Code == code || f.Code == finding.NotChecked {
				got = append(got, fmt.Sprintf("%s: %s", f.Object, f))
			}
			if f.Remedy == "" {
				w.Errorf("%#v has no remedy", f)
			}
		}
	}
	if !slices.EqualFunc(got, want, strings.Contains) || len(w.Writes()) > 0 {
		w.Errorf("got %q and the writes %v, want %q", got, w.Writes(), want)
	}
	return previews
}

// withoutAllReplicas is for a test that is about the other findings.
func withoutAllReplicas(findings []drain.Finding) []drain.Finding {
	return slices.DeleteFunc(slices.Clone(findings), func(f drain.Finding) bool { return f.Code == finding.AllReplicas })
}

// addService adds the pods, and a Service that has them as endpoints in both IP families.
func (w *world) addService(name string, pods ...*corev1.Pod) {
	for _, family := range []string{"-4", "-6"} {
		slice := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{
			Namespace: "default", Name: name + family, Labels: map[string]string{discoveryv1.LabelServiceName: name},
		}}
		for _, pod := range pods {
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
				NodeName: &pod.Spec.NodeName, TargetRef: &corev1.ObjectReference{Name: pod.Name},
				Conditions: discoveryv1.EndpointConditions{Ready: new(len(pod.Status.Conditions) > 0)},
			})
			w.Add(pod)
		}
		w.Add(slice)
	}
}

func unready(pod *corev1.Pod) *corev1.Pod {
	pod.Status.Conditions = nil
	return pod
}

func TestAllReplicas(t *testing.T) {
	foresees(t, finding.AllReplicas, map[string]foreseen{
		"both replicas, and their Service": {func(w *world, _ *drain.Request) { w.AddDeployment("web", "w1", "w1") },
			[]string{"Deployment default/web will have no ready pod until a replacement starts, and neither will Service default/web; set drain_surge=true"}},
		"the other replica is not ready": {func(w *world, _ *drain.Request) {
			w.addService("web", simapi.Pod("a", "w1", "web"), unready(simapi.Pod("b", "w2", "web")))
		}, []string{"default/a: ReplicaSet default/web will have no ready pod"}},
		"a Service selects only the primary": {func(w *world, _ *drain.Request) {
			w.addService("primary", simapi.Pod("db-0", "w1", "db"))
			w.Add(simapi.Pod("db-1", "w2", "db"))
		}, []string{"Service default/primary: default/db-0: Service default/primary will have no ready endpoint"}},
		"a surge is impossible": {func(w *world, req *drain.Request) {
			w.Add(simapi.StatefulPod("db-0", "w1", "db", "data"))
			req.Surge = true
		}, []string{"StatefulSet default/db"}},
		"silent with a replica elsewhere": {func(w *world, _ *drain.Request) { w.AddDeployment("web", "w1", "w2") }, nil},
		"silent with a surge":             {func(w *world, req *drain.Request) { w.AddDeployment("web", "w1", "w1"); req.Surge = true }, nil},
		"silent if it is down already":    {func(w *world, _ *drain.Request) { w.addService("web", unready(simapi.Pod("a", "w1", "web"))) }, nil},
		"silent for a DaemonSet and a Job": {func(w *world, _ *drain.Request) {
			w.Add(simapi.DaemonPod("logs", "w1"))
			w.addJob(1, func(*batchv1.Job) {})
		}, nil},
	})
	simulate(t, "two targets that are harmless alone", func(w *world) {
		w.Add(simapi.Node("w3"), simapi.Pod("a", "w1", "web"), simapi.Pod("b", "w2", "web"))
		w.wantFindings(finding.AllReplicas, []drain.Request{w2})
		w.wantFindings(finding.AllReplicas, []drain.Request{w1, w2}, "default/a: ", "default/b: ")
	})
	simulate(t, "many namespaces", func(w *world) {
		for i := range 6 {
			here, there := simapi.Pod("a", "w1", "web"), simapi.Pod("b", "w2", "web")
			here.Namespace, there.Namespace = fmt.Sprint("team-", i), fmt.Sprint("team-", i+1)
			w.Add(here, there)
		}
		w.wantFindings(finding.AllReplicas, []drain.Request{w1}, "team-0/web")
	})
}

// addJob adds a Job with so many running pods on w1.
func (w *world) addJob(pods int, edit func(*batchv1.Job)) {
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "report", UID: "uid-report"}, Spec: batchv1.JobSpec{BackoffLimit: new(int32(1))}}
	edit(job)
	w.Add(job)
	for i := range pods {
		pod := simapi.Pod(fmt.Sprint("report-", i), "w1", "report")
		pod.OwnerReferences[0].Kind, pod.Annotations = "Job", map[string]string{batchv1.JobIndexFailureCountAnnotation: "1"}
		w.Add(pod)
	}
}

func TestJobLosesWork(t *testing.T) {
	const retried, fails = "Job default/report, which starts that work again", "Job default/report, and makes the Job fail permanently"
	job := func(pods int, want string, edit func(*batchv1.Job)) foreseen {
		return foreseen{func(w *world, _ *drain.Request) { w.addJob(pods, edit) }, []string{want}}
	}
	policy := func(rules ...batchv1.PodFailurePolicyRule) func(*batchv1.Job) {
		return func(j *batchv1.Job) { j.Spec.PodFailurePolicy = &batchv1.PodFailurePolicy{Rules: rules} }
	}
	onEviction := func(action batchv1.PodFailurePolicyAction) batchv1.PodFailurePolicyRule {
		return batchv1.PodFailurePolicyRule{Action: action, OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget}}}
	}
	failOnExit := func(operator batchv1.PodFailurePolicyOnExitCodesOperator, code int32) batchv1.PodFailurePolicyRule {
		return batchv1.PodFailurePolicyRule{Action: "FailJob", OnExitCodes: &batchv1.PodFailurePolicyOnExitCodesRequirement{Operator: operator, Values: []int32{code}}}
	}
	failWith := func(container string) func(*batchv1.Job) {
		return func(j *batchv1.Job) {
			rule := failOnExit("NotIn", 42)
			rule.OnExitCodes.ContainerName = &container
			policy(rule)(j)
			j.Spec.Template.Spec.InitContainers = []corev1.Container{{Name: "setup"}, {Name: "sidecar", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}}
		}
	}
	foresees(t, finding.JobLosesWork, map[string]foreseen{
		"a try is left":                  job(1, retried, func(*batchv1.Job) {}),
		"no try is allowed":              job(1, fails, func(j *batchv1.Job) { j.Spec.BackoffLimit = new(int32(0)) }),
		"the last try":                   job(1, fails, func(j *batchv1.Job) { j.Status.Failed = 1 }),
		"two pods together":              job(2, "2 failures and its backoffLimit is 1", func(*batchv1.Job) {}),
		"the last try of an index":       job(1, fails, func(j *batchv1.Job) { j.Spec.BackoffLimitPerIndex = new(int32(1)) }),
		"an index has a try left":        job(1, retried, func(j *batchv1.Job) { j.Spec.BackoffLimitPerIndex = new(int32(2)) }),
		"its policy ignores evictions":   job(2, retried, policy(onEviction("Ignore"))),
		"its policy fails on evictions":  job(1, fails, policy(failOnExit("In", 42), onEviction("FailJob"))),
		"an earlier rule takes any exit": job(1, fails, policy(failOnExit("NotIn", 42), onEviction("Ignore"))),
		"the exit code decides":          job(1, "may make the Job fail permanently", policy(failOnExit("In", 137))),
		"a rule for a container":         job(1, fails, failWith("main")),
		"a rule for a sidecar":           job(1, fails, failWith("sidecar")),
		"a rule for an init container":   job(1, retried, failWith("setup")),
		"silent if it is left to finish": {func(w *world, req *drain.Request) {
			w.addJob(1, func(*batchv1.Job) {})
			req.WaitFor = labels.Everything()
		}, nil},
		"silent if it has ended or not begun": {func(w *world, _ *drain.Request) {
			for _, phase := range []corev1.PodPhase{corev1.PodPending, corev1.PodSucceeded} {
				job, pod := simapi.JobPod(string(phase), "w1", 6)
				pod.Status.Phase = phase
				w.Add(job, pod)
			}
		}, nil},
	})
}

func (w *world) editW1(edit func(*corev1.Node)) {
	node := simapi.Node("w1")
	edit(node)
	w.Add(node)
}

func TestDoNotDisrupt(t *testing.T) {
	withMark := func(key, value string, honour bool, want ...string) foreseen {
		return foreseen{func(w *world, req *drain.Request) {
			pod := simapi.Pod("train", "w1", "train")
			pod.Labels[key], pod.Annotations, req.HonorMarks = value, map[string]string{key: value}, honour
			w.Add(pod)
		}, want}
	}
	node := func(key, value string, want ...string) foreseen {
		return foreseen{func(w *world, _ *drain.Request) {
			w.editW1(func(n *corev1.Node) { n.Annotations = map[string]string{key: value} })
		}, want}
	}
	const karpenter, autoscaler = "karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/"
	foresees(t, finding.DoNotDisrupt, map[string]foreseen{
		"Karpenter's mark":                     withMark(karpenter, "true", false, "default/train: it is marked "+karpenter),
		"Karpenter's, for a time":              withMark(karpenter, "30m", false, karpenter+"=30m"),
		"silent for no time":                   withMark(karpenter, "0s", false),
		"silent for other text":                withMark(karpenter, "false", false),
		"the autoscaler's mark":                withMark(autoscaler+"safe-to-evict", "false", false, "safe-to-evict=false"),
		"Cluster API's mark":                   withMark("cluster.x-k8s.io/drain", "skip", false, "drain=skip"),
		"the autoscaler's, until completion":   withMark(autoscaler+"safe-to-evict", "on-completion", false, "safe-to-evict=on-completion"),
		"Cluster API's, in its other spelling": withMark("cluster.x-k8s.io/drain", "WaitCompleted", false, "label pod train cluster.x-k8s.io/drain-"),
		"Karpenter's on the Node":              node(karpenter, "true", "kubectl annotate node w1 "+karpenter+"-"),
		"the autoscaler's on the Node":         node(autoscaler+"scale-down-disabled", "true", "Node w1 is marked"),
		"silent if it is honoured":             withMark(karpenter, "true", true),
		"silent if it permits eviction":        withMark(autoscaler+"safe-to-evict", "true", false),
		"silent if the Node's is off":          node(karpenter, "false"),
	})
}

func TestWhatTheNodeSays(t *testing.T) {
	sick := func(n *corev1.Node) {
		n.Status.Conditions[0] = corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionFalse, Message: "container runtime is down"}
	}
	foresees(t, finding.NotReady, map[string]foreseen{
		"not Ready":                     {func(w *world, _ *drain.Request) { w.editW1(sick) }, []string{"Node w1 is not Ready (container runtime is down)"}},
		"silent if nothing is awaited":  {func(w *world, req *drain.Request) { w.editW1(sick); req.NoWait = true }, nil},
		"silent about a remaining node": {func(w *world, _ *drain.Request) { w.Add(simapi.DeadNode("w2")) }, nil},
	})
	foresees(t, finding.NodeFinalizer, map[string]foreseen{
		"a finalizer": {func(w *world, _ *drain.Request) {
			w.editW1(func(n *corev1.Node) { n.Finalizers = []string{"example.com/hold"} })
		}, []string{"the finalizer example.com/hold will block the deletion of Node w1"}},
		"silent for those of k3s": {func(w *world, _ *drain.Request) {
			w.editW1(func(n *corev1.Node) { n.Finalizers = []string{"wrangler.cattle.io/node"} })
		}, nil},
		"silent without one": {func(*world, *drain.Request) {}, nil},
	})
}

func TestStaleAttachment(t *testing.T) {
	deleted := func(ago time.Duration, want ...string) foreseen {
		return foreseen{func(w *world, _ *drain.Request) {
			a := simapi.Attachment("data", "w1")
			a.Finalizers, a.DeletionTimestamp = []string{"external-attacher/csi-example-com"}, &metav1.Time{Time: time.Now().Add(-ago)}
			w.Add(a)
		}, want}
	}
	usedOn := func(node string, want ...string) foreseen {
		return foreseen{func(w *world, _ *drain.Request) {
			w.Add(simapi.StatefulPod("db-0", node, "db", "data"))
			w.Add(simapi.Attachment("data", "w1"), simapi.Attachment("other", "w2"))
		}, want}
	}
	foresees(t, finding.StaleAttachment, map[string]foreseen{
		"its volume has gone": {func(w *world, _ *drain.Request) { w.Add(simapi.Attachment("data", "w1")) },
			[]string{"VolumeAttachment data-w1 will delay the wait for volumes, because its PersistentVolume data no longer exists"}},
		"its pod has moved":         usedOn("w2", "no pod on the node uses PersistentVolume data"),
		"its driver does not react": deleted(time.Hour, "fix the driver csi.example.com"),
		"silent while it detaches":  deleted(time.Second),
		"silent if a pod uses it":   usedOn("w1"),
	})
}

func TestChecksThatCannotReadShareOneFinding(t *testing.T) {
	crowded := func(w *world) {
		w.AddDeployment("web", "w1")
		w.addJob(1, func(*batchv1.Job) {})
		w.addLonghorn(replicaOf("data", "w1", healthy))
		w.Add(simapi.Node("w3"), simapi.Pod("db", "w3", "db"))
	}
	batch := []drain.Request{w1, {Node: drain.Node{Name: "w3"}}}
	simulate(t, "for lack of permissions", func(w *world) {
		crowded(w)
		w.allowOnly(drain.Permissions()...)
		w.refuse(is("list", "replicas"), always, apierrors.NewForbidden(schema.GroupResource{Resource: "replicas"}, "", errors.New("no")))
		previews := w.wantFindings(finding.NotChecked, batch, "grant this user: list endpointslices.discovery.k8s.io, list jobs.batch, "+
			"list mutatingwebhookconfigurations.admissionregistration.k8s.io, list replicas.longhorn.io, list validating")
		if got := fmt.Sprint(previews[0].Findings); !strings.Contains(got, "may make the Job fail permanently") || !strings.Contains(got, "will have no ready pod") {
			w.Errorf("what needs no further permission is missing from %s", got)
		}
	})
	simulate(t, "for lack of an answer", func(w *world) {
		crowded(w)
		w.on(is("list", "jobs"), always, func(http.ResponseWriter, func(http.ResponseWriter)) { w.stall(time.Hour) })
		w.refuse(is("list", "replicas"), always, apierrors.NewBadRequest("broken"))
		w.wantFindings(finding.NotChecked, batch, "Longhorn's replicas (broken), whether an eviction makes a Job fail permanently (it took more than 10s)")
		if took := time.Since(w.began); took != 10*time.Second {
			w.Errorf("took %v", took)
		}
	})
}

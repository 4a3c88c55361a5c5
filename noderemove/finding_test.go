package noderemove_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// addLocalVolumes adds StatefulSets whose data is on one node.
func (w *world) addLocalVolumes(n int, node string) {
	for i := range n {
		name := fmt.Sprint("store-", i)
		pod, claim, pv := simapi.StatefulPod(name+"-0", node, name, name)
		pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
		}}}}
		w.API.Add(pod, claim, pv)
	}
}

func jobPod(name, node string) *corev1.Pod {
	_, pod := simapi.JobPod(name, node, 6)
	pod.Name = name
	return pod
}

func TestFailOnWarnings(t *testing.T) {
	simulate(t, "a healthy cluster passes", usual, func(w *world) { w.succeeds(w.plan("w1").FailOnWarnings(true)) })
	simulate(t, "it can be turned off again", usual, func(w *world) {
		w.build(w.plan("w1").WithWarning("odd").FailOnWarnings(true).FailOnWarnings(false))
	})
	simulate(t, "an unknown code", usual, func(w *world) {
		w.refuses(w.plan("w1").FailOnWarnings(true, "last-copy", "lastcopy"), noderemove.ErrInvalid, `"lastcopy"`, "all-replicas, ", "volume-kept")
	})
	simulate(t, "only the codes that are named refuse", usual, func(w *world) {
		w.addLocalVolumes(2, "w2")
		w.build(w.asking("w2").FailOnWarnings(true, "job-loses-work"))
		err := w.refusal(w.asking("w2").FailOnWarnings(true, "last-copy"), noderemove.ErrWarnings, "w2: ", "[last-copy] 2 findings", "PersistentVolumeClaim default/store-1")
		if w.lacks(err.Error(), "all-replicas"); noderemove.IsRetryable(err) {
			w.Error("a volume does not move by itself")
		}
		w.refuses(w.plan("w2").WithWarning("odd").FailOnWarnings(true), noderemove.ErrWarnings, "[last-copy]", "[caller] odd")
	})
	simulate(t, "the run looks again", usual, func(w *world) {
		plan := w.build(w.plan("w2").FailOnWarnings(true, "job-loses-work"))
		w.API.Add(jobPod("late", "w2"))
		report, err := plan.Run(w.Context())
		if w.wantError(err, noderemove.ErrWarnings, "default/late"); report.Changed || !noderemove.IsRetryable(err) {
			w.Errorf("changed: %t; retryable: %t", report.Changed, noderemove.IsRetryable(err))
		}
	})
}

func TestThePlanPutsEveryLossFirst(t *testing.T) {
	simulate(t, "with many volumes", usual, func(w *world) {
		w.addLocalVolumes(12, "w2")
		plan := w.build(w.asking("w2").DrainGracePeriod(0))
		var shown []string
		losses, rest, _ := strings.Cut(plan.String(), "\nw2 (worker")
		for _, match := range regexp.MustCompile(`[!-] \[(.*?)\]`).FindAllStringSubmatch(rest, -1) {
			shown = append(shown, match[1])
		}
		wantList(w, "notices", shown, "no-grace-period")
		if n := strings.Count(losses, "! [last-copy] w2: "); n != 12 {
			w.Errorf("%d losses come first in:\n%s", n, plan)
		}
	})
}

func TestTheDigestCoversLosses(t *testing.T) {
	marked := simapi.Pod("marked", "w2", "web")
	marked.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"}
	for name, c := range map[string]struct {
		change  func(*world)
		differs bool
	}{
		"a local volume":           {func(w *world) { w.addLocalVolumes(1, "w2") }, true},
		"a Job that is waited for": {func(w *world) { w.API.Add(simapi.JobPod("report", "w2", 0)) }, false},
		"a marked pod":             {func(w *world) { w.API.Add(marked) }, true},
		"a single replica":         {func(w *world) { w.API.AddDeployment("single", "w2") }, false},
		"a loss on another":        {func(w *world) { w.addLocalVolumes(1, "w1"); w.API.Add(jobPod("report", "w1")) }, false},
		"a full budget":            {func(w *world) { w.pin("w2") }, false},
		"another Node's end":       {func(w *world) { w.API.Remove(simapi.Node("w3")) }, false},
	} {
		simulate(t, name, sized(1, 3, 0), func(w *world) {
			before := w.build(w.asking("w2")).Digest
			if c.change(w); (w.build(w.asking("w2")).Digest != before) != c.differs {
				w.Errorf("want a different digest: %t", c.differs)
			}
		})
	}
}

func TestWhatIsStrandedIsLeftToDo(t *testing.T) {
	const command = "kubectl -n default delete pvc store-0"
	simulate(t, "after a removal, which deletes no claim or volume", usual, func(w *world) {
		w.addLocalVolumes(1, "w2")
		w.mentions(strings.Join(w.succeeds(w.asking("w2")).FollowUps, "\n"), "default/store-0-0 stays Pending", command)
		w.lacks(strings.Join(w.writes(), "\n"), "persistentvolume")
	})
	simulate(t, "only once a second run has finished it", usual, func(w *world) {
		w.addLocalVolumes(1, "w2")
		w.lacks(strings.Join(w.succeeds(w.plan("w2").Tags("pre-remove")).FollowUps, "\n"), command)
		w.mentions(strings.Join(w.succeeds(w.asking("w2")).FollowUps, "\n"), command)
	})
}

func TestFindingsAboutStepsThatDoNotRunAreLeftOut(t *testing.T) {
	simulate(t, "a finalizer and an attachment", usual, func(w *world) {
		w.Host("w2").ChangeNode(func(n *corev1.Node) { n.Finalizers = []string{"example.com/hold"} })
		w.API.Add(simapi.Attachment("gone", "w2"))
		plan := w.build(w.plan("w2"))
		wantList(w, "codes", codes(plan.Findings), "stale-attachment", "node-finalizer")
		if _, command := text.CutCommand(plan.Findings[1].Remedy); command == "" || !strings.Contains(plan.String(), "  "+command+"\n") {
			w.Errorf("the command %q is not on one line of:\n%s", command, plan)
		}
		wantList(w, "codes", codes(w.build(w.plan("w2").Tags("pre-remove").AllowUngracefulRemoval(true)).Findings), "ungraceful")
	})
}

func TestMissingOptionalRightsGiveOneFindingInThePlanAndTheReport(t *testing.T) {
	simulate(t, "with a worker and a control plane", usual, func(w *world) {
		w.API.Add(jobPod("report", "w2"))
		time.AfterFunc(time.Minute, func() { w.API.Remove(jobPod("report", "w2")) })
		w.API.Deny(func(r authorizationv1.ResourceAttributes) bool {
			return r.Group == "batch" || r.Group == "admissionregistration.k8s.io" || r.Resource == "deployments"
		})
		plan := w.build(w.asking("w2", "cp3"))
		report, err := plan.Run(w.Context())
		w.must(err)
		for _, findings := range [][]noderemove.Finding{plan.Findings, report.Findings} {
			findings = slices.DeleteFunc(findings, func(f noderemove.Finding) bool { return f.Code != finding.NotChecked })
			wantList(w, "codes", codes(findings), finding.NotChecked)
			w.mentions(fmt.Sprint(findings), "list cronjobs.batch, list deployments.apps, list endpointslices.discovery.k8s.io, list jobs.batch, list mutating")
		}
	})
}

func TestTheReportHoldsThePlansFindingsAboutPods(t *testing.T) {
	simulate(t, "as data, and not as text to print again", usual, func(w *world) {
		w.API.AddDeployment("single", "w2")
		report := w.succeeds(w.plan("w2").DrainSurge(false))
		wantList(w, "codes", codes(report.Findings), "all-replicas")
		wantList(w, "warnings", text.Strings(finding.Where(report.Findings, func(f noderemove.Finding) bool { return f.Node == "" })))
	})
}

func TestFailOnWarningsLetsAStoppedRemovalFinish(t *testing.T) {
	for _, step := range []noderemove.Step{noderemove.StepDrain, noderemove.StepEtcd, noderemove.StepReset, noderemove.StepDelete} {
		for _, name := range []string{"w1", "cp4"} {
			if step == noderemove.StepEtcd && name == "w1" {
				continue
			}
			simulate(t, fmt.Sprint(name, " before ", step), sized(4, 2, 0), func(w *world) {
				w.fails(stopAt(w.described(name).FailOnWarnings(true), step), nil, name+": "+string(step))
				time.Sleep(2 * time.Minute) // A Node whose kubelet has stopped turns unreachable.
				w.succeeds(w.described(name).FailOnWarnings(true))
			})
		}
	}
}

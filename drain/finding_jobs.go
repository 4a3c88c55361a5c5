package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// checkJobs warns of Jobs whose running pods would be evicted.
func checkJobs(c *Client, o *previewFacts, reads *optionalReads) judge {
	interrupted := func(t *target) []*corev1.Pod {
		return slices.DeleteFunc(slices.Clone(t.evicted), func(pod *corev1.Pod) bool {
			return controllerOf(pod).kind != "Job" || pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil
		})
	}
	all := o.pods(interrupted)
	byJob := map[types.UID][]*corev1.Pod{}
	for _, pod := range all {
		byJob[jobOf(pod)] = append(byJob[jobOf(pod)], pod)
	}
	var mu sync.Mutex
	fates := map[types.UID]string{}
	reads.start("whether an eviction makes a Job fail permanently", optionalTimeout, func(ctx context.Context) error {
		return o.inNamespacesOf(ctx, all, func(ctx context.Context, namespace string) error {
			return readPages(ctx, c, c.kube.BatchV1().Jobs(namespace).List, metav1.ListOptions{}, func(page *batchv1.JobList) bool {
				mu.Lock()
				defer mu.Unlock()
				for i := range page.Items {
					if job := &page.Items[i]; len(byJob[job.UID]) > 0 {
						fates[job.UID] = effectOnJob(job, byJob[job.UID])
					}
				}
				return true
			})
		})
	}, "list jobs.batch")
	return func(found *findings, t *target) {
		remedy := "let it finish first, with drain_wait_selector=job-name"
		if t.req.NoWait {
			remedy = "create the Job again if it fails"
		}
		for _, pod := range interrupted(t) {
			found.add(Finding{
				Code: CodeJobLosesWork, Object: ownerOf(pod), Remedy: remedy,
				Message: fmt.Sprintf("the eviction interrupts the work of %s, %s", ownerOf(pod), cmp.Or(fates[jobOf(pod)], "and may make the Job fail permanently")),
			}, nameOf(pod).String())
		}
	}
}

func jobOf(pod *corev1.Pod) types.UID { return metav1.GetControllerOfNoCopy(pod).UID }

// effectOnJob says, as the end of a sentence, what becomes of a Job when all these pods of it are evicted.
func effectOnJob(job *batchv1.Job, evicted []*corev1.Pod) string {
	// A container that is stopped by SIGTERM or SIGKILL usually exits with one of these.
	byTerm, byKill := failureOf(job, evicted, 143), failureOf(job, evicted, 137)
	switch {
	case byTerm == "" && byKill == "":
		return "which starts that work again in a new pod"
	case byTerm == "" || byKill == "":
		return "and may make the Job fail permanently, because its podFailurePolicy depends on the exit code"
	}
	return "and makes the Job fail permanently, because " + byTerm
}

// failureOf returns why the Job fails if the pods are evicted and end with this exit code, or nothing.
func failureOf(job *batchv1.Job, evicted []*corev1.Pod, exitCode int32) string {
	action, perIndex := actionOf(job, exitCode), job.Spec.BackoffLimitPerIndex
	failed := int(job.Status.Failed)
	if uncounted := job.Status.UncountedTerminatedPods; uncounted != nil {
		failed += len(uncounted.Failed)
	}
	switch limit := job.Spec.BackoffLimit; {
	case action == batchv1.PodFailurePolicyActionIgnore:
	case action != batchv1.PodFailurePolicyActionCount:
		return fmt.Sprintf("its podFailurePolicy has the action %s", action)
	case limit != nil && failed+len(evicted) > int(*limit):
		return fmt.Sprintf("it will have had %s and its backoffLimit is %d", text.Count(failed+len(evicted), "failure"), *limit)
	case perIndex != nil && slices.ContainsFunc(evicted, func(pod *corev1.Pod) bool {
		earlier, _ := strconv.Atoi(pod.Annotations[batchv1.JobIndexFailureCountAnnotation])
		return earlier >= int(*perIndex)
	}):
		return fmt.Sprintf("an index will exceed its backoffLimitPerIndex of %d", *perIndex)
	}
	return ""
}

// actionOf returns what the first rule that matches an evicted pod says.
func actionOf(job *batchv1.Job, exitCode int32) batchv1.PodFailurePolicyAction {
	for _, rule := range cmp.Or(job.Spec.PodFailurePolicy, &batchv1.PodFailurePolicy{}).Rules {
		codes := rule.OnExitCodes
		if codes != nil && codes.ContainerName != nil && endsBeforeThePodRuns(job, *codes.ContainerName) {
			continue // It has succeeded already, so the eviction does not change its exit code.
		}
		if codes != nil && slices.Contains(codes.Values, exitCode) == (codes.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn) ||
			slices.ContainsFunc(rule.OnPodConditions, func(p batchv1.PodFailurePolicyOnPodConditionsPattern) bool {
				return p.Type == corev1.DisruptionTarget && cmp.Or(p.Status, corev1.ConditionTrue) == corev1.ConditionTrue
			}) {
			return rule.Action
		}
	}
	return batchv1.PodFailurePolicyActionCount
}

// endsBeforeThePodRuns reports whether the container is an init container, and not a sidecar.
func endsBeforeThePodRuns(job *batchv1.Job, container string) bool {
	return slices.ContainsFunc(job.Spec.Template.Spec.InitContainers, func(c corev1.Container) bool {
		return c.Name == container && ptr.Deref(c.RestartPolicy, "") != corev1.ContainerRestartPolicyAlways
	})
}

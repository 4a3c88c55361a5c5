package pods

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// slimJob keeps what decides whether a Job survives an eviction.
func slimJob(job *batchv1.Job) (*batchv1.Job, bool) {
	kept := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{UID: job.UID}, Spec: job.Spec, Status: job.Status}
	kept.Spec.Template = corev1.PodTemplateSpec{Spec: corev1.PodSpec{InitContainers: job.Spec.Template.Spec.InitContainers}}
	return kept, job.Status.CompletionTime == nil
}

// effectOnJob says, as the end of a sentence, how the pod's Job ends if its pods on all the leaving nodes
// are evicted. It returns nothing if the Job starts the work again. Here are the pods of the pod's node.
func (r *Reader) effectOnJob(ctx context.Context, pod *corev1.Pod, here []*corev1.Pod) (string, error) {
	jobs, err := r.jobs.In(ctx, pod.Namespace)
	i := slices.IndexFunc(jobs, func(job *batchv1.Job) bool { return metav1.IsControlledBy(pod, job) })
	if i < 0 && ownerGroup(pod) != batchv1.GroupName {
		return mayFail, err // Another API group's Job has rules of its own.
	}
	if i < 0 {
		return "", err
	}
	job := jobs[i]
	if len(r.Leaving) > 1 && job.Status.Active > 1 {
		all := api.NewSource(r.Client, r.CoreV1().Pods(pod.Namespace), func(other *corev1.Pod) (*corev1.Pod, bool) {
			return slim(other), r.Leaving.Has(other.Spec.NodeName)
		})
		if here, err = all.WithLabels(SelectorOf(job.Spec.Selector).String()).All(ctx); err != nil {
			return "", err
		}
	}
	evicted := slices.DeleteFunc(slices.Clone(here), func(other *corev1.Pod) bool {
		return !metav1.IsControlledBy(other, job) || !IsLive(other)
	})
	// A container that is stopped by SIGTERM or SIGKILL usually exits with one of these.
	byTerm, byKill := failureOf(job, evicted, 143), failureOf(job, evicted, 137)
	switch {
	case byTerm == "" && byKill == "":
		return "", nil
	case byTerm == "" || byKill == "":
		return mayFail + ", because its podFailurePolicy depends on the exit code", nil
	}
	return "and makes the Job fail permanently, because " + byTerm, nil
}

const mayFail = "and may make the Job fail permanently"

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

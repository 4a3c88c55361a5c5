package scenario

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

// An Obstacle stops a drain for good. It needs a grace period of a second to show soon.
type Obstacle struct {
	Cause drain.Cause
	// Arrange sets it up, and returns the words by which a message must name it.
	Arrange func(*Stage) []string
}

// Obstacles has one for each cause that can last.
var Obstacles = []Obstacle{
	{drain.CauseBudget, func(s *Stage) []string {
		s.Pod("held")
		s.Budget("strict", 1, 1)
		return []string{s.Namespace + "/held", s.Namespace + "/strict", "1 of 1 pods healthy, 1 needed"}
	}},
	{drain.CauseUnhealthyPod, func(s *Stage) []string {
		s.crashingPod("crashing")
		s.Budget("strict", 1, 0)
		return []string{s.Namespace + "/crashing", s.Namespace + "/strict", "IfHealthyBudget", "0 of 1 pods healthy"}
	}},
	{drain.CauseSeveralBudgets, func(s *Stage) []string {
		s.Pod("shared")
		s.Budget("first", 0, 1)
		s.Budget("second", 0, 1)
		return []string{s.Namespace + "/shared", s.Namespace + "/first", s.Namespace + "/second"}
	}},
	{drain.CauseFinalizer, func(s *Stage) []string {
		s.Pod("kept", withFinalizer)
		return []string{s.Namespace + "/kept", finalizer}
	}},
	{drain.CauseAdmission, func(s *Stage) []string {
		s.Pod("guarded")
		s.RefuseEvictions(s, "guarded", "a backup is running")
		return []string{s.Namespace + "/guarded", "a backup is running"}
	}},
	{drain.CauseSilentKubelet, func(s *Stage) []string {
		s.Pod("forgotten")
		s.hang()
		return []string{s.Namespace + "/forgotten", "kubelet has not confirmed"}
	}},
	{drain.CauseVolume, func(s *Stage) []string {
		s.attach("data-" + s.Namespace)
		return []string{"data-" + s.Namespace, "csi.example.com"}
	}},
}

// Check sees that progress and the final error both name the obstacle.
func (o Obstacle) Check(s *Stage) {
	words := o.Arrange(s)
	blocked := s.start(drain.Request{GracePeriod: new(time.Second)}).waitsFor(o.Cause).giveUp()
	if !slices.Equal(causes(blocked.Blockers), []drain.Cause{o.Cause}) {
		s.Errorf("blockers are %v, want one for %s", blocked.Blockers, o.Cause)
	}
	s.WantWords(blocked.Error(), append(words, string(o.Cause))...)
}

// WantWords checks that a message has all the words.
func (s *Stage) WantWords(message string, words ...string) {
	s.Helper()
	for _, word := range words {
		if !strings.Contains(message, word) {
			s.Errorf("%q is missing from:\n%s", word, message)
		}
	}
}

const finalizer = "example.com/never"

func withFinalizer(pod *corev1.Pod) { pod.Finalizers = []string{finalizer} }

func (s *Stage) crashingPod(name string) {
	pod := s.Pod(name)
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse}}
	s.Made(s.Pods().UpdateStatus(s.Context(), pod, metav1.UpdateOptions{}))
}

// attach returns the function that detaches the volume.
func (s *Stage) attach(volume string) (detach func()) {
	attachments := s.Client.StorageV1().VolumeAttachments()
	made, err := attachments.Create(s.Context(), simapi.Attachment(volume, s.Node.Name), metav1.CreateOptions{})
	s.Must(err)
	detach = func() { s.gone(attachments.Delete(context.Background(), made.Name, metav1.DeleteOptions{})) }
	s.Cleanup(detach)
	return detach
}

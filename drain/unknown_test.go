package drain_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

func TestAProxys404DoesNotPassForANodeThatHasGone(t *testing.T) {
	inWorld(t, func(w *world) {
		w.on(is("get", "nodes"), always, func(out http.ResponseWriter, _ func(http.ResponseWriter)) {
			http.Error(out, "no route", http.StatusNotFound)
		})
		if _, err := w.drainer.Drain(w.ctx(), drain.Request{Node: drain.Node{Name: "w1", UID: "older"}}); err == nil {
			w.Error("the drain succeeded without having checked the Node's UID")
		}
	})
}

func TestACordonThatWasNotStoredIsAnError(t *testing.T) {
	inWorld(t, func(w *world) {
		w.on(is("patch", "nodes"), always, func(out http.ResponseWriter, _ func(http.ResponseWriter)) {
			out.Header().Set("Content-Type", "application/json")
			_, _ = out.Write([]byte(`{"apiVersion":"v1","kind":"Node","metadata":{"name":"w2"}}`))
		})
		if err := w.drainer.Cordon(w.ctx(), drain.Node{Name: "w2"}); err == nil || !strings.Contains(err.Error(), "did not store it") {
			w.Errorf("got %v", err)
		}
	})
}

func TestAnOldListOfAttachmentsDoesNotEndTheWait(t *testing.T) {
	inWorld(t, func(w *world) {
		// The wait for w2 keeps the shared list alive after the API has stopped answering about attachments.
		w.Add(simapi.Attachment("other", "w2"))
		other := make(chan error)
		go func() { other <- w.drainer.WaitForVolumes(w.ctx(), drain.Request{Node: drain.Node{Name: "w2"}}) }()
		time.Sleep(time.Second)
		w.refuse(func(req simapi.Request) bool { return req.Resource == "volumeattachments" }, always, errors.New("etcd is away"))
		w.BreakWatches()
		w.Add(simapi.Attachment("data", "w1"))
		time.Sleep(time.Second)
		err := w.drainer.WaitForVolumes(w.ctx(), w1)
		<-other
		w.blocked(err, context.DeadlineExceeded, "etcd is away")
	})
}

func TestANodeThatCannotBeListedIsNotCalledNotReady(t *testing.T) {
	inWorld(t, func(w *world) {
		pod := simapi.Pod("slow", "w1", "web")
		w.Behave(simapi.Behavior{StopDelay: time.Hour})
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.NewTime(time.Now().Add(time.Hour))), new(int64(3600))
		w.Add(pod)
		w.refuse(is("list", "nodes"), always, errors.New("etcd is away"))
		w.timesOut(w1, "etcd is away", "default/slow [terminating: ")
	})
}

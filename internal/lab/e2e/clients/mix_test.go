//go:build e2e

package clients

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubectl/pkg/util/podutils"

	"github.com/kubenoderemove/kube-noderemove/internal/lab"
)

//go:embed testdata/mix.yaml
var mix string

const tagImage = "ctr -n k8s.io images tag --force localhost/lab/busybox:1 localhost/lab/cached:1"

// mixLosses are all that a removal of w1 must be refused for.
var mixLosses = []string{
	"bare-pod:mix/bare", "deleted-with-node:mix/owned", "do-not-disrupt:mix/marked", "last-copy:linstor.csi.linbit.com",
	"last-copy:mix/data-db-0", "last-route-reflector:w1", "managed-node:w1",
}

func addMix(t *testing.T, l *lab.Lab) {
	uid := func(object string) string { return l.Do("kubectl", "get", object, "-o", "jsonpath={.metadata.uid}") }
	manifest := strings.NewReplacer("NODE_UID", uid("node/w1"), "NAMESPACE_UID", uid("namespace/default")).Replace(mix) +
		fmt.Sprintf(appManifest, "single", 1, appLabel, "w1,w2")
	t.Cleanup(func() {
		_, _ = l.Try(manifest, "kubectl", "delete", "--ignore-not-found", "--wait=false", "-f", "-")
		_, _ = l.Try("", "kubectl", "uncordon", "w2")
		_, _ = l.TrySh("w2", "ctr -n k8s.io images rm localhost/lab/cached:1")
	})
	l.Sh("w1", "mkdir -p /var/tmp/mix; "+tagImage)
	l.Do("kubectl", "annotate", "node", "w1", "cluster.x-k8s.io/machine=m1", "projectcalico.org/RouteReflectorClusterID=244.0.0.1")
	l.Do("kubectl", "label", "node", "w1", "linbit.com/hostname=w1")
	l.Do("kubectl", "cordon", "w2")
	// The namespace's controller may create the ServiceAccount at the same moment as kubectl.
	l.Eventually("the mix is applied", func() error {
		_, err := l.Try(manifest, "kubectl", "apply", "-f", "-")
		return err
	})
	l.Eventually("the mix runs on w1", func() error {
		const ready = `jsonpath={range .items[*]}{.spec.nodeName}/{.status.conditions[?(@.type=="Ready")].status} {end}`
		if got, err := l.Try("", "kubectl", "get", "pods", "-n", "mix", "-o", ready); strings.Count(got, "w1/True") != 9 {
			return errors.Join(errors.New(got), err)
		}
		return nil
	})
	l.Do("kubectl", "uncordon", "w2")
}

// mixWatch notes what happens to the pods of the mix.
type mixWatch struct {
	mu           sync.Mutex
	grace        map[string]int64
	fewestQuorum int
}

func watchMix(t *testing.T, l *lab.Lab) *mixWatch {
	w := &mixWatch{grace: map[string]int64{}, fewestQuorum: 3}
	var store cache.Store
	note := func(_, obj any) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if pod := obj.(*corev1.Pod); pod.DeletionGracePeriodSeconds != nil {
			w.grace[pod.Name] = max(w.grace[pod.Name], *pod.DeletionGracePeriodSeconds)
		}
		w.fewestQuorum = min(w.fewestQuorum, len(slices.DeleteFunc(store.List(), func(obj any) bool {
			pod := obj.(*corev1.Pod)
			return pod.Labels["app"] != "quorum" || pod.DeletionTimestamp != nil || !podutils.IsPodReady(pod)
		})))
	}
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(l.Client("cp1").CoreV1().RESTClient(), "pods", "mix", fields.Everything()),
		ObjectType:    &corev1.Pod{}, Handler: cache.ResourceEventHandlerFuncs{UpdateFunc: note},
	})
	go informer.RunWithContext(t.Context())
	cache.WaitForCacheSync(t.Context().Done(), informer.HasSynced)
	return w
}

func TestSlowAWorkerWithEveryHazardIsRefusedAndThenLosesOnlyWhatWasAccepted(t *testing.T) {
	l := lab.Use(t, "w1")
	program := l.Command()
	command := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), program, append([]string{"w1", "-y", "-u", "deploy", "--kubeconfig", os.Getenv("KUBECONFIG")}, args...)...)
		cmd.Dir = t.TempDir()
		return cmd
	}
	addMix(t, l)
	stop := steadily(l, clientOn(t, "cp2", nil), "http://"+net.JoinHostPort(clusterIP(t, l.Client("cp1"), "single"), "80"))
	stop = sync.OnceValue(stop)
	defer stop()
	seen := watchMix(t, l)

	refusal := command()
	out, _ := refusal.CombinedOutput()
	t.Logf("%s", out)
	var accept string
	for _, match := range regexp.MustCompile(`--accept\s+(\S+)`).FindAllSubmatch(out, -1) {
		accept = string(match[1])
	}
	if named := slices.Sorted(strings.SplitSeq(accept, ",")); refusal.ProcessState.ExitCode() != 3 || !slices.Equal(named, mixLosses) {
		t.Fatalf("exit code %d, for the losses %q", refusal.ProcessState.ExitCode(), named)
	}
	l.WantNodes("cp1", "cp2", "cp3", "w1", "w2")

	// The test does its part when the removal says what it waits for.
	reactions := map[string]func(){
		"[unfinished": func() { l.Sh("w1", "touch /var/tmp/mix/finish") },
		"ErrImageNeverPull": func() {
			l.Sh("w1", "systemctl is-active kubelet")
			l.Sh("w2", tagImage)
		},
	}
	removal := command("--accept", accept, "-o", "json")
	removal.Stderr = t.Output()
	events, err := removal.StdoutPipe()
	if err := cmp.Or(err, removal.Start()); err != nil {
		t.Fatal(err)
	}
	for lines := json.NewDecoder(events); lines.More(); {
		var e struct{ Step, Kind, Message string }
		if err := lines.Decode(&e); err != nil {
			t.Fatal(err)
		}
		t.Log(e)
		for words, react := range reactions {
			if strings.Contains(e.Message, words) {
				react()
				delete(reactions, words)
			}
		}
	}
	if err := removal.Wait(); err != nil || len(reactions) > 0 {
		t.Fatalf("the removal ended with %v, and never waited for %q", err, slices.Collect(maps.Keys(reactions)))
	}

	l.WantNodes("cp1", "cp2", "cp3", "w2")
	if got := stop(); got.failed > 0 || got.sent < 100 {
		t.Errorf("requests: %s", got)
	}
	t.Log("requests: ", stop())
	l.Do("kubectl", "wait", "-n", "mix", "--for=condition=Complete", "job/report", "--timeout=10s")
	if got := l.Sh("w1", "cd /var/tmp/mix; cat log; cut -d- -f1 finished | sort"); got != "flushed\nreport\nstep" {
		t.Errorf("the pods have written %q", got)
	}
	seen.mu.Lock()
	defer seen.mu.Unlock()
	if seen.grace["db-0"] != 900 || seen.grace["bare"] != 300 || seen.fewestQuorum != 2 {
		t.Errorf("the grace periods were %v, and the StatefulSet of three had as few as %d ready pods", seen.grace, seen.fewestQuorum)
	}
}

//go:build e2e

package moving_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/lab"
	"github.com/kubenoderemove/kube-noderemove/internal/move"
)

const idleManifest = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: bench}
spec:
  selector: {matchLabels: {app: bench}}
  template:
    metadata: {labels: {app: bench}}
    spec:
      volumes: [{name: data, persistentVolumeClaim: {claimName: bench}}]
      containers: [{name: idle, image: localhost/lab/busybox:1, volumeMounts: [{name: data, mountPath: /data}]}]`

const benchPath = "/var/bench"

// writeFiles writes every so many of the files anew.
const writeFiles = `python3 -c "
import os
for i in range(0, %d, %d):
    os.makedirs('` + benchPath + `/%%d' %% (i // 200), exist_ok=True)
    open('` + benchPath + `/%%d/%%d' %% (i // 200, i), 'wb').write(os.urandom(%d))"`

type measurement struct {
	// firstPass lasts until the comparison starts. pause lasts from the eviction until the pod is ready.
	pipe, firstPass, firstComparison, pause time.Duration
	peakHeap                                uint64
}

// BenchmarkMove moves a volume from w1 to w2, and copies it with `ssh tar | ssh tar`. A cold copy's pause
// is that copy's time plus the pause of a move with one empty file.
func BenchmarkMove(b *testing.B) {
	l := lab.Use(b)
	const files, size = 20_000, 2 << 30
	for b.Loop() {
		empty, tenth, whole := measure(b, l, 1, 0), measure(b, l, files, size/10), measure(b, l, files, size)
		b.Logf("\none empty file: %+v\na tenth: %+v\n2 GiB: %+v", empty, tenth, whole)
		b.ReportMetric(size/(1<<20)/whole.pipe.Seconds(), "pipe-MiB/s")
		b.ReportMetric(size/(1<<20)/whole.firstPass.Seconds(), "first-pass-MiB/s")
		b.ReportMetric(whole.firstComparison.Seconds(), "first-comparison-s")
		b.ReportMetric(whole.pause.Seconds(), "pause-s")
		b.ReportMetric((whole.pipe + empty.pause).Seconds(), "cold-pause-s")
		b.ReportMetric(float64(whole.peakHeap)/(1<<20), "heap-MiB")
		b.ReportMetric(float64(tenth.peakHeap)/(1<<20), "heap-at-a-tenth-MiB")
	}
}

func measure(b *testing.B, l *lab.Lab, files, size int) (m measurement) {
	l.Sh("w1", fmt.Sprintf(writeFiles, files, 1, size/files)+"; sync -f /var")
	l.Apply(fmt.Sprintf(volumeManifest, "bench", "w1", benchPath) + idleManifest)
	l.Do("kubectl", "rollout", "status", "statefulset/bench", "--timeout=90s")
	l.Do("kubectl", "cordon", "w1")
	defer func() {
		l.Do("kubectl", "uncordon", "w1")
		l.Do("kubectl", "delete", "statefulset/bench", "pvc/bench", "pv/bench")
		l.Sh("w1", "rm -r "+benchPath)
		l.Sh("w2", "rm -r "+benchPath)
	}()

	start := time.Now()
	script := `"$0" ssh w1 sudo tar -C /var -cf - bench | "$0" ssh w2 sudo tar -C /var -xpf -`
	if out, err := exec.Command("bash", "-o", "pipefail", "-c", script, os.Getenv("LAB")).CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, out)
	}
	m.pipe = time.Since(start)
	l.Sh("w2", "mv "+benchPath+" /var/piped; sync -f /var")
	defer l.Sh("w2", "rm -r /var/piped") // ext4 is slow to reuse inodes that were just freed

	var compared, evicted time.Time
	client := l.Client("cp1")
	request := move.Request{
		Volumes:      []move.Volume{{Name: "bench", Claim: "default/bench", Path: benchPath, From: "w1", To: "w2"}},
		Login:        logins(b),
		ReadyTimeout: time.Minute,
		Progress: func(s string) {
			b.Logf("%5.1f s %s", time.Since(start).Seconds(), s)
			if strings.Contains(s, "comparing") && compared.IsZero() {
				compared = time.Now()
			}
		},
		Evict: func(ctx context.Context, _ []*corev1.Pod) error {
			m.firstComparison = time.Since(compared)
			l.Sh("w1", fmt.Sprintf(writeFiles, files, 100, size/files))
			evicted = time.Now()
			_, err := drain.New(client).Drain(ctx, drain.Request{Node: drain.Node{Name: "w1"}})
			return err
		},
	}
	stop := watchHeap(&m.peakHeap)
	start = time.Now()
	err := move.New(client).Move(b.Context(), request)
	m.firstPass, m.pause = compared.Sub(start), time.Since(evicted)
	stop()
	if err != nil {
		b.Fatal(err)
	}
	return m
}

func logins(b *testing.B) move.Login {
	hosts := map[string]executor.Executor{}
	for _, name := range []string{"w1", "w2"} {
		conn, err := executor.NewSSH(executor.SSHConfig{Host: lab.Address(name), User: "deploy"})
		if err != nil {
			b.Fatal(err)
		}
		b.Cleanup(func() { _ = conn.Close() })
		hosts[name] = executor.Sudo(conn, executor.SudoConfig{})
	}
	return func(_ context.Context, node string) (executor.Executor, error) { return hosts[node], nil }
}

// watchHeap notes the most that is live after a collection, twice a second.
func watchHeap(peak *uint64) (stop func()) {
	done := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for stats := new(runtime.MemStats); ; {
			runtime.GC()
			runtime.ReadMemStats(stats)
			*peak = max(*peak, stats.HeapAlloc)
			select {
			case <-done:
				return
			case <-time.After(500 * time.Millisecond):
			}
		}
	})
	return func() {
		close(done)
		watcher.Wait()
	}
}

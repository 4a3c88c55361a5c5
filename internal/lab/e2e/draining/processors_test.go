//go:build e2e

package draining

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// processorTimes says who used the processors: this test with its simulated kubelets, or the lab's servers.
type processorTimes map[string]time.Duration

func (p *processorTimes) measure(tb testing.TB) (stop func()) {
	before := readProcessorTimes(tb)
	return func() {
		if *p == nil {
			*p = processorTimes{}
		}
		for name, spent := range readProcessorTimes(tb) {
			(*p)[name] += spent - before[name]
		}
	}
}

func readProcessorTimes(tb testing.TB) processorTimes {
	const tick = 10 * time.Millisecond
	times := processorTimes{}
	paths, err := filepath.Glob("/proc/[0-9]*/stat")
	if err != nil {
		tb.Fatal(err)
	}
	for _, path := range paths {
		stat, _ := os.ReadFile(path) // The process may have ended.
		fields := strings.Fields(string(stat))
		if len(fields) < 15 {
			continue
		}
		name := strings.Trim(fields[1], "()")
		if fields[0] == strconv.Itoa(os.Getpid()) {
			name = "ours"
		} else if !slices.Contains([]string{"kube-apiserver", "etcd", "kube-controller"}, name) {
			continue
		}
		user, _ := strconv.Atoi(fields[13])
		system, _ := strconv.Atoi(fields[14])
		times[name] += time.Duration(user+system) * tick
	}
	return times
}

//go:build e2e

package lab

import (
	"bufio"
	"fmt"
	"os/exec"
	"strings"
)

// WantExit runs a command that must end with this code and print these words.
func (l *Lab) WantExit(cmd *exec.Cmd, code int, words ...string) {
	l.tb.Helper()
	out, err := cmd.CombinedOutput()
	if l.tb.Logf("%s\n%s", strings.Join(cmd.Args[1:], " "), out); cmd.ProcessState.ExitCode() != code {
		l.tb.Fatalf("want exit code %d: %v", code, err)
	}
	l.WantWords(string(out), words...)
}

// WantWords ignores where lines are wrapped.
func (l *Lab) WantWords(text string, words ...string) {
	l.tb.Helper()
	for _, word := range words {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), word) {
			l.tb.Errorf("%q is missing from:\n%s", word, text)
		}
	}
}

// KillAt starts the command, and returns a function that kills it once it has printed the words.
func (l *Lab) KillAt(cmd *exec.Cmd, words string) (kill func()) {
	l.tb.Helper()
	pipe, err := cmd.StdoutPipe()
	if cmd.Stderr = cmd.Stdout; err != nil || cmd.Start() != nil {
		l.tb.Fatalf("cannot start the command: %v", err)
	}
	for lines := bufio.NewScanner(pipe); lines.Scan(); {
		if l.tb.Log(lines.Text()); strings.Contains(lines.Text(), words) {
			return func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
		}
	}
	l.tb.Fatalf("it ended without printing %q: %v", words, cmd.Wait())
	return nil
}

const blockedPod = `
apiVersion: v1
kind: Pod
metadata: {name: blocked, labels: {app: blocked}}
spec:
  nodeName: %s
  terminationGracePeriodSeconds: 0
  containers: [{name: sleep, image: localhost/lab/busybox:1, command: [sleep, "3600"]}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: blocked}
spec: {minAvailable: 1, selector: {matchLabels: {app: blocked}}}
`

// BlockDrain puts the pod default/blocked on a Node, under a PodDisruptionBudget that allows no eviction.
func (l *Lab) BlockDrain(node string) (lift func()) {
	l.tb.Helper()
	l.Apply(fmt.Sprintf(blockedPod, node))
	l.Do("kubectl", "wait", "--for=condition=Ready", "pod/blocked")
	return func() { l.Do("kubectl", "delete", "pod/blocked", "pdb/blocked", "--wait=false") }
}

//go:build e2e

package command

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/lab"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// forecast asks the command for plans, as one Kubernetes user.
type forecast struct {
	*testing.T
	*lab.Lab
	command, kubeconfig string
}

func (f forecast) output(args ...string) string {
	f.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(f.Context(), f.command, append([]string{"--kubeconfig", f.kubeconfig, "-e", "reset_nodes=false"}, args...)...)
	cmd.Dir, cmd.Stderr = f.TempDir(), &stderr
	out, err := cmd.Output()
	if err != nil {
		f.Fatalf("noderemove %q: %v\n%s%s", args, err, out, &stderr)
	}
	return string(out)
}

func (f forecast) plan(args ...string) (plan noderemove.Plan) {
	f.Helper()
	if err := json.Unmarshal([]byte(f.output(append(args, "--check", "-o", "json")...)), &plan); err != nil {
		f.Fatal(err)
	}
	plan.Findings = slices.DeleteFunc(plan.Findings, func(f noderemove.Finding) bool { return f.Code == "not-reset" })
	return plan
}

// follow runs the command at the end of a remedy, as it stands.
func (f forecast) follow(advice string) {
	f.Helper()
	_, script := text.CutCommand(advice)
	if script == "" {
		f.Fatalf("there is no command in %q", advice)
	}
	if out, err := exec.CommandContext(f.Context(), "sh", "-c", `ssh() { "$LAB" ssh "$@"; }; `+script).CombinedOutput(); err != nil {
		f.Fatalf("%s: %v\n%s", script, err, out)
	}
}

func (f forecast) asServiceAccount() forecast {
	config, err := clientcmd.LoadFromFile(f.kubeconfig)
	if err != nil {
		f.Fatal(err)
	}
	for _, user := range config.AuthInfos {
		user.ClientCertificateData, user.ClientKeyData, user.Token = nil, nil, f.Do("kubectl", "create", "token", "noderemove", "-n", "kube-system")
	}
	f.kubeconfig = filepath.Join(f.TempDir(), "kubeconfig")
	if err := clientcmd.WriteToFile(*config, f.kubeconfig); err != nil {
		f.Fatal(err)
	}
	return f
}

// matching returns the findings whose code and object start like this.
func matching(findings []noderemove.Finding, start string) []noderemove.Finding {
	return slices.DeleteFunc(slices.Clone(findings), func(f noderemove.Finding) bool { return !strings.HasPrefix(f.Code+" "+f.Object, start) })
}

func (f forecast) waitUntil(what, want string, args ...string) {
	f.Helper()
	f.Eventually(what, func() error {
		if got, err := f.Try("", append([]string{"kubectl", "-n", "hazards", "get"}, args...)...); got != want {
			events, _ := f.Try("", "kubectl", "-n", "hazards", "events", "--types=Warning")
			return errors.Join(fmt.Errorf("got %q, after these warnings:\n%s", got, events), err)
		}
		return nil
	})
}

// keepReporting plays a kubelet that is not Ready. Without it, the Node would soon count as unreachable.
func (f forecast) keepReporting(node string) {
	nodes := f.Client("cp1").CoreV1().Nodes()
	go wait.UntilWithContext(f.Context(), func(ctx context.Context) {
		patch := fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": %q}]}}`, time.Now().Format(time.RFC3339))
		_, _ = nodes.PatchStatus(ctx, node, patch) // It fails once the Node has been removed.
	}, 5*time.Second)
}

func (f forecast) addHazards() {
	files := func(name string) string { return filepath.Join(lab.Root(), "internal/lab/e2e/command/testdata", name) }
	f.Cleanup(func() {
		for _, held := range []string{"node/sick", "volumeattachment/hazards-held"} {
			_, _ = f.Try("", "kubectl", "patch", held, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
		}
		_, _ = f.Try("", "kubectl", "uncordon", "w1")
		_, _ = f.Try("", "kubectl", "delete", "-f", files("hazards.yaml"), "-f", files("operators.yaml"), "--ignore-not-found", "--wait=false")
		_, _ = f.Try("", "kubectl", "delete", "pods", "-n", "hazards", "--all", "--force")
		_, _ = f.Try("", "kubectl", "delete", "pods", "-A", "--field-selector=spec.nodeName=sick", "--force")
		for _, host := range []string{"w1", "w2"} {
			f.Sh(host, "rm -rf '/var/tmp/hazard data'")
		}
	})
	f.Do("kubectl", "apply", "-f", files("operators.yaml"))
	f.Do("kubectl", "wait", "--for=condition=Established", "-f", files("operators.yaml"))
	f.Do("kubectl", "apply", "-f", files("hazards.yaml"))
	f.keepReporting("sick")
	f.waitUntil("the pods are in place", "sick/ w1/True w1/True w1/True w1/True",
		"pods", "-o", `jsonpath={range .items[*]}{.spec.nodeName}/{.status.conditions[?(@.type=="Ready")].status} {end}`)
}

func TestThePlanForeseesTheHarm(t *testing.T) {
	l := lab.Use(t)
	f := forecast{t, l, l.Command(), os.Getenv("KUBECONFIG")}
	l.Eventually("the healthy lab gives no finding", func() error {
		if found := slices.Concat(f.plan("w1").Findings, f.plan("w2").Findings); len(found) > 0 {
			return fmt.Errorf("got %v", found)
		}
		return nil
	})

	f.addHazards()
	plan, printed := f.plan("w1", "sick"), strings.Join(strings.Fields(f.output("w1", "sick", "--check", "-v")), " ")
	isPrinted := func(f noderemove.Finding) bool {
		if f.IsLoss() {
			return strings.Contains(printed, "! ["+f.Code+"] "+f.Node+": "+f.Message) && strings.Contains(printed, "To avoid it: "+f.Remedy)
		}
		return strings.Contains(printed, "- ["+f.Code+"] "+f.String())
	}
	remedies := map[string]string{}
	for start, words := range map[string]string{
		"no-room Deployment hazards/shop":                   "hazards/shop-",
		"do-not-disrupt Deployment hazards/rook-ceph-osd-3": "safe-to-evict=false",
		"do-not-disrupt Node sick":                          "karpenter.sh",
		"last-copy PersistentVolumeClaim hazards/data-db-0": "hazards/db-0 will stay Pending",
		"last-copy PersistentVolumeClaim hazards/directory": "/var/tmp/hazard data",
		"last-copy Longhorn volume hazards/photos":          "no healthy replica",
		"last-copy Ceph OSD hazards/3":                      "does not move",
		"stale-attachment VolumeAttachment hazards-stale":   "no longer exists",
		"node-finalizer Node sick":                          "example.com/hold",
		"not-ready Node sick":                               "container runtime is down",
		"webhook ValidatingWebhookConfiguration hazards":    "no ready endpoint",
	} {
		found := matching(plan.Findings, start)
		if len(found) == 0 || !strings.Contains(found[0].Message, words) || !isPrinted(found[0]) {
			t.Fatalf("%s, with the words %q, is not in both the JSON and the printed plan: %v", start, words, found)
		}
		remedies[start] = found[0].Remedy
	}

	if accepted := matching(f.plan("w1", "-e", "accept_losses=job-loses-work").Findings, "job-loses-work Job hazards/report"); len(accepted) != 1 ||
		!strings.Contains(printed, "finish first: hazards/report-") {
		t.Errorf("the Job is not waited for, or its accepted loss is not shown: %v", accepted)
	}

	role := l.CodeBlock("docs/permissions.md", "yaml")
	t.Cleanup(func() { _, _ = l.Try(role, "kubectl", "delete", "--ignore-not-found", "-f", "-") })
	l.Apply(role)
	limited := f.asServiceAccount()
	if found := matching(limited.plan("w1", "sick").Findings, "not-checked"); len(found) > 0 {
		t.Errorf("with the documented role: %v", found)
	}
	required, optional, _ := strings.Cut(role, "  # The rest is optional.")
	_, binding, _ := strings.Cut(optional, "\n---")
	l.Apply(required + "\n---" + binding)
	if found := matching(limited.plan("w1", "sick").Findings, "not-checked"); len(found) != 1 || !strings.Contains(found[0].Remedy, "list replicas.longhorn.io") {
		t.Errorf("without the optional rules: %v", found)
	}

	l.Do("kubectl", "delete", "validatingwebhookconfiguration", "hazards")
	for _, start := range []string{"do-not-disrupt Node sick", "do-not-disrupt Deployment hazards/rook-ceph-osd-3", "node-finalizer Node sick", "stale-attachment VolumeAttachment hazards-stale", "last-copy Longhorn volume hazards/photos"} {
		f.follow(remedies[start])
	}
	l.Do("kubectl", "delete", "volumeattachment", "hazards-held", "--wait=false")
	l.Do("kubectl", "patch", "volumeattachment", "hazards-held", "--subresource=status", "-p", `{"status":{"detachError":{"message":"the disk is busy"}}}`)
	f.follow(matching(f.plan("w1").Findings, "stale-attachment")[0].Remedy)
	for _, left := range f.plan("w1", "sick").Findings {
		if !slices.Contains([]string{"last-copy", "no-room", "not-ready"}, left.Code) {
			t.Errorf("after its remedy: %v", left)
		}
	}

	w1 := plan.Targets[slices.IndexFunc(plan.Targets, func(t noderemove.Target) bool { return t.Name == "w1" })]
	l.Sh("w1", "echo kept >'/var/tmp/hazard data/file'")
	l.Sh("w2", "mkdir -p '/var/tmp/hazard data'")
	f.follow(strings.Replace(w1.Drain.LeftToDo[0], "NEW_NODE", "w2", 1))
	if got := l.Sh("w2", "cat '/var/tmp/hazard data/file'"); got != "kept" {
		t.Errorf("the copy holds %q", got)
	}

	// No kubelet confirms the end of a pod on this Node, so its pod gets no grace period.
	lines := strings.Split(strings.TrimSpace(limited.output("sick", "-o", "json", "-e", "skip_confirmation=true drain_grace_period=0 accept_losses=last-copy")), "\n")
	var report noderemove.Report
	if err := json.Unmarshal([]byte(lines[len(lines)-1]), &report); err != nil || len(matching(report.Findings, "not-checked")) != 1 {
		t.Fatalf("the removal without the optional rules: %v\n%s", err, lines[len(lines)-1])
	}
	const state = "jsonpath={.status.phase} {.spec.nodeName}"
	f.waitUntil("the pod is stranded", "Pending", "pod", "db-0", "-o", state)
	// The command names the kubeconfig of the run, whose user may not delete a claim.
	stranded := slices.DeleteFunc(report.FollowUps, func(line string) bool { return !strings.Contains(line, "kubectl --kubeconfig "+limited.kubeconfig) })
	if len(stranded) != 1 {
		t.Fatalf("left to do: %q", stranded)
	}
	f.follow(strings.ReplaceAll(stranded[0], limited.kubeconfig, f.kubeconfig))
	f.waitUntil("the pod has a new volume", "Running w2", "pod", "db-0", "-o", state)

	l.Do("kubectl", "drain", "w1", "--pod-selector=job-name=report")
	l.Do("kubectl", "uncordon", "w1")
	f.waitUntil("the Job has failed, as foreseen", "BackoffLimitExceeded", "job", "report", "-o", `jsonpath={.status.conditions[?(@.type=="Failed")].reason}`)
	l.WantNodes("cp1", "cp2", "cp3", "w1", "w2")
}

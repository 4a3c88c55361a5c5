package noderemove_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// everyOutput builds and runs, and returns all that a caller could show or keep.
func (w *world) everyOutput(b *noderemove.Builder) map[string]string {
	var log strings.Builder
	plan, err := b.WithLogger(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.Level(-4)}))).Build(w.Context())
	outputs := map[string]string{}
	if err == nil {
		var report *noderemove.Report
		report, err = plan.Run(w.Context())
		outputs["plan"], outputs["details"] = plan.String(), plan.Details()
		outputs["JSON"] = w.marshal(plan) + w.marshal(report) + w.marshal(w.events)
		outputs["report"] = strings.Join(report.FollowUps, "\n")
		for _, target := range report.Targets {
			outputs["report"] += fmt.Sprintln(report.Findings, target.Steps)
		}
		for _, e := range w.events {
			outputs["events"] += fmt.Sprintln(e, e.Message)
		}
	}
	outputs["error"], outputs["log"] = fmt.Sprint(err), log.String()
	return outputs
}

func (w *world) marshal(v any) string {
	out, err := json.Marshal(v)
	w.must(err)
	return string(out)
}

func (w *world) wantNoSecret(outputs map[string]string, more ...string) {
	w.Helper()
	for name, output := range outputs {
		for _, secret := range append(simcluster.Secrets(), more...) {
			if strings.Contains(output, secret) || strings.Contains(output, strings.Trim(fmt.Sprintf("%d", []byte(secret)), "[]")) {
				w.Errorf("the %s holds the secret %.12s", name, secret)
			}
		}
	}
}

func TestSecretsStayInMemory(t *testing.T) {
	simulate(t, "in a run that reads and rewrites credentials", usual, func(w *world) {
		w.Host("cp2").Change(func(m *simcluster.Machine) {
			const path = "/etc/kubernetes/admin.conf"
			m.Files[path] = strings.ReplaceAll(m.Files[path], w.Host("cp2").APIEndpoint(), w.Host("cp1").APIEndpoint())
		})
		outputs := w.everyOutput(w.inventoryOnly("cp1").UpdateSurvivors(true))
		w.mentions(outputs["JSON"], "admin.conf")
		w.mentions(outputs["log"], "cp1 delete: done")
		w.wantNoSecret(outputs)
	})
	simulate(t, "when admin.conf does not parse", sized(1, 1, 0), func(w *world) {
		w.Host("cp1").Change(func(m *simcluster.Machine) { m.Files["/etc/kubernetes/admin.conf"] += "  : : [\n" })
		outputs := w.everyOutput(w.inventoryOnly("w1"))
		w.mentions(outputs["error"], "admin.conf")
		w.wantNoSecret(outputs)
	})
	simulate(t, "when a builder or a plan is dumped", usual, func(w *world) {
		cfg := w.RESTConfig("cp1")
		cfg.BearerToken = "token-1234"
		b := w.plan("w1").WithRESTConfig(cfg).ResetNodes(false).
			WithSSH(executor.SSHConfig{Password: "login-1234"}, executor.SudoConfig{Password: "sudo-1234"})
		plan, outputs := w.build(b), map[string]string{}
		for _, verb := range []string{"%v", "%+v", "%#v"} {
			outputs["builder with "+verb], outputs["plan with "+verb] = fmt.Sprintf(verb+verb, b, *b), fmt.Sprintf(verb+verb, plan, *plan)
		}
		w.wantNoSecret(outputs, "token-1234", "login-1234", "sudo-1234")
	})
}

func TestHostileTextStaysText(t *testing.T) {
	const hostile = "\x1b]0;owned\a\r\u202e\u009b2J$(id)"
	check := func(w *world, outputs map[string]string, shownIn ...string) {
		for name, output := range outputs {
			if i := strings.IndexFunc(output, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }); i >= 0 && name != "JSON" {
				w.Errorf("the %s has a control character: %.80q", name, output[i:])
			}
		}
		for _, name := range shownIn {
			w.mentions(outputs[name], "owned")
		}
	}
	named := sized(3, 1, 0)
	named.Hosts[2].Name, named.Hosts[2].NodeName = "cp3"+hostile, "cp3"
	simulate(t, "in the name of a host and its member, and in a warning", named, func(w *world) {
		check(w, w.everyOutput(w.described("cp3"+hostile).WithWarning(hostile)), "plan", "events", "report")
		w.gone("cp3" + hostile)
	})
	simulate(t, "in an unknown name", usual, func(w *world) { check(w, w.everyOutput(w.plan(hostile)), "error") })
	simulate(t, "in what holds a pod", usual, func(w *world) {
		pod := simapi.Pod("held", "w1", "held")
		pod.Finalizers = []string{hostile}
		w.API.Add(pod)
		check(w, w.everyOutput(impatient(w.plan("w1")).DrainRetries(1)), "error", "events", "report")
	})
	simulate(t, "in a part's error", usual, func(w *world) {
		w.failing("stop the kubelet", always, fmt.Errorf("%s", hostile))
		check(w, w.everyOutput(w.plan("w1")), "error", "events", "report")
	})
}

func TestJSON(t *testing.T) {
	simulate(t, "plan, report and events have their field names, and read back", usual, func(w *world) {
		plan := w.build(w.described("cp1"))
		report, err := plan.Run(w.Context())
		w.must(err)
		fields := func(v any) []string {
			var object map[string]json.RawMessage
			w.must(json.Unmarshal([]byte(w.marshal(v)), &object))
			return slices.Sorted(maps.Keys(object))
		}
		wantList(w, "plan", fields(plan), "clusterName", "digest", "etcd", "findings", "nodes", "operation", "references", "server", "targets")
		wantList(w, "target", fields(plan.Targets[0]), "address", "drain", "labels", "name", "nodeName", "nodeUID", "reset", "roles", "steps")
		wantList(w, "report", fields(report), "changed", "digest", "durationNanos", "findings", "followUps", "operation", "origin", "references", "targets", "version")
		wantList(w, "event", fields(w.events[len(w.events)-1]), "kind", "node", "status", "step", "time")
		var again noderemove.Plan
		w.must(json.Unmarshal([]byte(w.marshal(plan)), &again))
		if again.Details() != plan.Details() || again.Etcd[0].Before.Members[0].ID != plan.Etcd[0].Before.Members[0].ID {
			w.Errorf("read back as:\n%s\nwant:\n%s", again.Details(), plan.Details())
		}
		w.mentions(strings.Join(report.FollowUps, "\n"), "Remove cp1 from the inventory")
	})
}

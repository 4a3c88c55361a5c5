package reset

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/executor/executortest"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

func printed(records ...record) executor.Result {
	var out []byte
	for _, r := range records {
		out = fmt.Appendf(out, "%d\x00%s\x00", len(r.fields)+1, strings.Join(append([]string{r.kind}, r.fields...), "\x00"))
	}
	return executor.Result{Stdout: out}
}

var question = regexp.MustCompile(`^((look|list|read_files) /|show_mounts$|settings (ca|former-ca|containerd) )`)

func (m machine) executor() executor.Executor { return executortest.Func(m.serve) }

// serve answers a script's questions from the machine, and changes nothing.
func (m machine) serve(_ context.Context, cmd executor.Command) (executor.Result, error) {
	var records []record
	for line := range strings.SplitSeq(cmd.Script, "\n") {
		if question.MatchString(line) {
			records = append(records, m.answer(strings.Fields(line))...)
		}
	}
	return printed(append(records, ends(cmd)...)...), nil
}

// ends has the last record of each of a script's sections.
func ends(cmd executor.Command) []record {
	return slices.Repeat([]record{rec("end")}, strings.Count(cmd.Script, "\nsay end\n"))
}

// resetWith resets m, with the commands of one action going to answer.
func resetWith(ctx context.Context, m machine, action string, answer executortest.Func) (started []string, result Result, err error) {
	req := everything
	req.Host = "node5"
	req.Progress = func(name string) { started = append(started, name) }
	req.Executor = executortest.Func(func(ctx context.Context, cmd executor.Command) (executor.Result, error) {
		if cmd.Name == action {
			return answer(ctx, cmd)
		}
		return m.serve(ctx, cmd)
	})
	result, err = New().Reset(ctx, req)
	return started, result, err
}

var bare = machine{more: []record{rec("units", activeUnit("systemd-networkd.service"))}}

func TestInspectIsOneRoundTripAndTakesNoLock(t *testing.T) {
	host := (&executortest.Fake{TB: t}).Handle(inspectAction, node(nil).serve)
	inspection, err := New().Inspect(t.Context(), Request{Executor: host, Options: everything.Options, WipeEtcd: true})
	if err != nil {
		t.Fatal(err)
	}
	wantMention(t, inspection.Leftovers, "kubelet.service is running")
	if calls := host.Calls(); len(calls) != 1 || strings.Contains(calls[0].Script, "\nlock ") {
		t.Errorf("%d commands, or one with a lock", len(calls))
	}
}

func TestBadOptionsReachNoHost(t *testing.T) {
	req := Request{Executor: &executortest.Fake{TB: t}, Options: Options{Layout: Layout{EtcdDataDir: "/"}}}
	if _, err := New().Reset(t.Context(), req); !errors.Is(err, ErrRefused) {
		t.Errorf("got %v", err)
	}
}

func TestNoActionFollowsAFailedOne(t *testing.T) {
	all, _, err := resetWith(t.Context(), bare, "", nil)
	if err != nil || len(all) < 10 {
		t.Fatalf("%q: %v", all, err)
	}
	for i, action := range all {
		if action == "unmount volumes" { // with nothing mounted, it sends no command
			continue
		}
		started, result, err := resetWith(t.Context(), bare, action, func(context.Context, executor.Command) (executor.Result, error) {
			return printed(rec("warning", "code", "object", "note\x1b", "remedy"), rec("problem", "it broke")), &executor.ExitError{Status: 1}
		})
		if failed, ok := errors.AsType[*ActionError](err); !ok || failed.Error() != action+": it broke" || !slices.Equal(started, all[:i+1]) {
			t.Errorf("%s: %v after %q", action, err, started)
		}
		if want := (Finding{Code: "code", Severity: finding.Notice, Node: "node5", Object: "object", Message: `note\x1b`, Remedy: "remedy"}); !slices.Equal(result.Findings, []Finding{want}) {
			t.Errorf("findings: %q", result.Findings)
		}
		wantMention(t, text.Strings(result.Findings), `note\x1b; remedy`)
	}
}

func TestExitZeroProvesNothing(t *testing.T) {
	started, _, err := resetWith(t.Context(), node(nil), "", nil)
	left, ok := errors.AsType[*LeftoversError](err)
	if !ok || !slices.Contains(left.Leftovers, "/var/lib/kubelet") || slices.Contains(started, "delete the CA") {
		t.Errorf("got %v after %q", err, started)
	}
	_, _, err = resetWith(t.Context(), bare, "stop the pods", func(context.Context, executor.Command) (executor.Result, error) {
		return executor.Result{}, nil
	})
	if err == nil {
		t.Error("a script that printed nothing passed")
	}
}

func TestWhatComesBackAfterTheLastChangeFailsTheReset(t *testing.T) {
	_, _, err := resetWith(t.Context(), bare, "look for leftovers", machine{files: files("/etc/kubernetes/ssl/ca.crt")}.serve)
	if left, ok := errors.AsType[*LeftoversError](err); !ok || !slices.Contains(left.Leftovers, "/etc/kubernetes") {
		t.Errorf("got %v", err)
	}
}

func TestALinkThatAppearsInMidResetAddsNoPath(t *testing.T) {
	moved := machine{files: files("/srv/other/pods/file"), links: map[string]string{"/var/lib/kubelet": "/srv/other"}}
	_, _, err := resetWith(t.Context(), bare, "stop the pods", moved.serve)
	if err == nil || errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), "/srv/other would now be deleted too") {
		t.Errorf("got %v", err)
	}
}

func TestABusyMountFailsByNameAndNothingIsDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := node(nil)
		m.mounts = []string{"1 0:5 / /var/lib/kubelet/pods/volume nfs"}
		start := time.Now()
		started, _, err := resetWith(t.Context(), m, "", nil)
		mount, ok := errors.AsType[*MountError](err)
		if !ok || mount.Hung || mount.Paths[0] != "/var/lib/kubelet/pods/volume" || started[len(started)-1] != "unmount volumes" {
			t.Errorf("got %v after %q", err, started)
		}
		if waited := time.Since(start); waited != busyLimit {
			t.Errorf("waited %s", waited)
		}
	})
}

func TestASilentHostRunsIntoADeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, err := resetWith(t.Context(), bare, "stop the pods", func(ctx context.Context, _ executor.Command) (executor.Result, error) {
			<-ctx.Done()
			return executor.Result{}, ctx.Err()
		})
		if !errors.Is(err, context.DeadlineExceeded) || !strings.HasPrefix(err.Error(), "stop the pods: no answer within") {
			t.Errorf("got %v", err)
		}
	})
}

func TestASlowHostGetsMoreTimeAndADeadMountIsNamed(t *testing.T) {
	for at, want := range map[string]string{"/etc/etcd.env": "<nil>", "/var/lib/etcd/member": "no answer from the mount at /var/lib/etcd:"} {
		host := executortest.Func(func(ctx context.Context, cmd executor.Command) (executor.Result, error) {
			if strings.Contains(cmd.Script, "| within 11 ") {
				return printed(rec("mounts", mountinfo("1 0:5 / /var/lib/etcd nfs4")), rec("reading", at)), &executor.ExitError{Status: killedStatus}
			}
			return bare.serve(ctx, cmd)
		})
		if _, err := New().Inspect(t.Context(), Request{Executor: host}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", at, err, want)
		}
	}
}

func TestTheNetworkRestartOutlastsALostConnection(t *testing.T) {
	for name, tc := range map[string]struct {
		outage, cancelAfter time.Duration
		want                error
	}{
		"the host comes back": {time.Minute, time.Hour, nil},
		"it stays away":       {time.Hour, time.Hour, executor.ErrUnreachable},
		"the caller gives up": {time.Hour, time.Second, context.DeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), tc.cancelAfter)
				defer cancel()
				start := time.Now()
				_, _, err := resetWith(ctx, bare, "restart the network", func(context.Context, executor.Command) (executor.Result, error) {
					if time.Since(start) < tc.outage {
						return executor.Result{}, executor.ErrConnectionLost
					}
					return printed(rec("end")), nil
				})
				// A caller repeats a reset after a lost connection, which would restart the network again.
				if !errors.Is(err, tc.want) || errors.Is(err, executor.ErrConnectionLost) || time.Since(start) > restartLimit {
					t.Errorf("got %v after %s", err, time.Since(start))
				}
			})
		})
	}
}

func FuzzSurveyOutputNeverPanics(f *testing.F) {
	f.Add(printed(rec("mounts", mountinfo()), rec("path", "/var/lib/kubelet", "directory-link", "/a", "/b"), rec("entries"), rec("rules", "x", savedRules)).Stdout)
	f.Add([]byte("9\x00path\x00"))
	f.Fuzz(func(_ *testing.T, output []byte) {
		if facts := newFacts(); facts.add(parseRecords(output)) == nil {
			_ = newPlan(everything, facts, stageCA).check()
		}
	})
}

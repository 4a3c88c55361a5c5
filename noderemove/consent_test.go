package noderemove_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

func acceptances(findings []noderemove.Finding) (all []string) {
	for _, f := range findings {
		if f.IsLoss() {
			all = append(all, f.Code+" by "+f.AcceptedBy)
		}
	}
	return all
}

func TestALossHappensOnlyIfAPersonAcceptsIt(t *testing.T) {
	simulate(t, "skip_confirmation accepts nothing, and the refusal's own flag works", usual, func(w *world) {
		w.addLocalVolumes(2, "w2")
		err := w.refusal(w.plan("w2"), noderemove.ErrLossNotAccepted)
		refused, _ := errors.AsType[*noderemove.LossError](err)
		if noderemove.ErrorCode(err) != "loss-not-accepted" || noderemove.IsRetryable(err) || len(refused.Losses) != 2 {
			w.Fatalf("the code is %s for %v", noderemove.ErrorCode(err), err)
		}
		names := strings.Split(strings.TrimPrefix(refused.Flag(), "--accept "), ",")
		w.refuses(w.plan("w2").AcceptLosses(names[0]), noderemove.ErrLossNotAccepted, "--accept "+names[1])
		w.refuses(w.plan("w2").AcceptLosses("bare-pod"), noderemove.ErrLossNotAccepted)
		w.succeeds(w.plan("w2").AcceptLosses(names...))
	})
	for by, accept := range map[string]func(*world) *noderemove.Builder{
		"accept_losses": func(w *world) *noderemove.Builder { return w.plan("w2").AcceptLosses("all") },
		"confirmation":  func(w *world) *noderemove.Builder { return w.asking("w2") },
		"digest":        func(w *world) *noderemove.Builder { return w.plan("w2").ExpectDigest(w.build(w.asking("w2")).Digest) },
	} {
		simulate(t, "the report says that it was accepted by "+by, usual, func(w *world) {
			w.addLocalVolumes(1, "w2")
			wantList(w, "losses", acceptances(w.succeeds(accept(w)).Findings), "last-copy by "+by)
		})
	}
	simulate(t, "the question names it", usual, func(w *world) {
		w.addLocalVolumes(1, "w2")
		w.mentions(w.build(w.asking("w2")).Question(), "last-copy")
	})
	simulate(t, "a name that is no loss is bad input", usual, func(w *world) {
		for _, name := range []string{"lastcopy", "budget", "last-copy:", ""} {
			w.refuses(w.plan("w2").AcceptLosses(name), noderemove.ErrInvalid, "accept_losses")
		}
	})
	simulate(t, "a pinned volume is no loss in a drain, but is one in the tags that finish the removal", usual, func(w *world) {
		w.addLocalVolumes(1, "w2")
		w.succeeds(w.plan("w2").Tags("pre-remove"))
		w.refuses(w.plan("w2").Tags("reset", "post-remove"), noderemove.ErrLossNotAccepted, "last-copy")
	})
}

func TestADeadNodesLossesHaveHappenedAlready(t *testing.T) {
	for by, b := range map[string]func(*noderemove.Builder) *noderemove.Builder{
		"allow_ungraceful_removal": func(b *noderemove.Builder) *noderemove.Builder {
			return b.ResetNodes(false).AllowUngracefulRemoval(true)
		},
		"node_powered_off": func(b *noderemove.Builder) *noderemove.Builder { return b.NodePoweredOff(true) },
	} {
		simulate(t, by, usual, func(w *world) {
			w.waive(simcluster.DrainedFirst)
			w.addLocalVolumes(1, "w2")
			w.Host("w2").PowerOff()
			wantList(w, "losses", acceptances(w.succeeds(b(w.plan("w2"))).Findings), "last-copy by "+by)
		})
	}
	simulate(t, "but a live Node's have not", usual, func(w *world) {
		w.addLocalVolumes(1, "w2")
		w.refuses(w.plan("w2").AllowUngracefulRemoval(true), noderemove.ErrLossNotAccepted)
	})
}

func TestALossThatAppearsLaterStopsTheRun(t *testing.T) {
	simulate(t, "before the first eviction, and the cordon is taken back", usual, func(w *world) {
		before := w.State()["w2 Node"]
		w.after("patch nodes w2", func() { w.addLocalVolumes(1, "w2") })
		w.fails(w.plan("w2"), noderemove.ErrLossNotAccepted, "last-copy")
		wantList(w, "evictions", []int{w.count("create pods/eviction default")}, 0)
		wantList(w, "the Node", []string{w.State()["w2 Node"]}, before)
	})
	simulate(t, "before the point of no return", usual, func(w *world) {
		report := w.fails(w.asking("w2").WithAfterHook(hookAt(noderemove.StepVolumes, func() error {
			w.addLocalVolumes(1, "w2")
			return nil
		})), noderemove.ErrLossNotAccepted, "last-copy")
		if w.whole("w2"); !report.Targets[0].CanUndo {
			w.Error("the report offers no undo")
		}
	})
}

// A pipeline stores a digest between an approval and a run, so only a deliberate change may alter it.
func TestTheDigestOfAKnownPlan(t *testing.T) {
	simulate(t, "without a published CA", usual, func(w *world) {
		w.API.Remove(simcluster.ConfigMap("kube-system", "kube-root-ca.crt", "", ""))
		b := w.plan("w2").ResetNodes(false).DrainSkipSelector("app=agent").DrainGracePeriod(time.Minute).Serial(1)
		wantList(w, "the digest", []string{w.build(b).Digest}, "c2ace31acc174992d5ab")
		w.build(b.Option("drain_grace_period", "60").DrainRetries(1).UpdateSurvivors(false).ExpectDigest("c2ace31acc174992d5ab"))
	})
}

func TestAPromptThatIsCancelledSaysSoWhateverTheCause(t *testing.T) {
	in, keyboard := io.Pipe()
	defer keyboard.Close()
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(errors.New("the program is shutting down"))
	if yes, err := noderemove.Prompt(in, io.Discard).Confirm(ctx, &noderemove.Plan{}); yes || !errors.Is(err, context.Canceled) {
		t.Errorf("got %t, %v", yes, err)
	}
}

package noderemove_test

import (
	"context"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

func (w *world) wantNoLogins() {
	w.Helper()
	for _, h := range w.Inventory() {
		if made, _ := w.Host(h.Name).Logins(); made > 0 {
			w.Errorf("%d logins to %s", made, h.Name)
		}
	}
}

func TestDrainOnly(t *testing.T) {
	simulate(t, "drains with no login, and an undo brings the Node back", usual, func(w *world) {
		before := endState(w)
		plan := w.build(w.described("w1").DrainOnly(true))
		w.mentions(plan.String(), "Drain 1 host")
		w.lacks(plan.String(), "emove")
		report := w.succeeds(w.described("w1").DrainOnly(true))
		w.wantSteps(report.Targets[0].Steps, "cordon=done drain=done volumes=done replacements=done")
		wantList(w, "left to do", report.FollowUps)
		w.wantCordoned("w1", true)
		w.succeeds(w.described("w1").Undo(true))
		w.wantState("after the undo", before)
		w.wantNoLogins()
	})
	for name, cfg := range map[string]simcluster.Config{"host etcd": usual, "stacked etcd": {Stacked: true}} {
		simulate(t, "warns if a reboot would stop "+name, cfg, func(w *world) {
			w.lacks(fmt.Sprint(codes(w.build(w.NewPlan("cp3").WithRESTConfig(w.RESTConfig("cp1")).DrainOnly(true)).Findings)), "reboot-loses-quorum")
			w.mentions(w.build(w.asking("cp2", "cp3").DrainOnly(true)).String(), "it needs 2 of its 3 members, and 1 would remain")
			w.Host("cp2").PowerOff()
			time.Sleep(time.Minute)
			w.mentions(fmt.Sprint(codes(w.build(w.asking("cp3").DrainOnly(true)).Findings)), "reboot-loses-quorum")
			w.wantNoLogins()
		})
	}
	simulate(t, "works on the only control plane, also over SSH alone", sized(1, 2, 0), func(w *world) {
		w.mentions(fmt.Sprint(codes(w.succeeds(w.inventoryOnly("cp1").DrainOnly(true).AcceptLosses("all")).Findings)), "reboot-loses-quorum")
		w.succeeds(w.inventoryOnly("cp1").Undo(true))
		w.wantCordoned("cp1", false)
	})
	simulate(t, "goes with neither tags nor an undo", usual, func(w *world) {
		w.refuses(w.plan("w1").DrainOnly(true).Tags("reset"), noderemove.ErrInvalid, "tags")
		w.refuses(w.plan("w1").DrainOnly(true).Undo(true), noderemove.ErrInvalid)
	})
	simulate(t, "its digest does not approve a removal", usual, func(w *world) {
		w.refuses(w.plan("w1").Tags("pre-remove").ExpectDigest(w.build(w.plan("w1").DrainOnly(true)).Digest), noderemove.ErrPlanOutdated)
	})
}

func TestSelector(t *testing.T) {
	label := func(w *world, names ...string) {
		for _, name := range names {
			w.patchNode(name, `{"metadata":{"labels":{"pool":"old"}}}`)
		}
	}
	pool := sized(1, 4, 0)
	simulate(t, "removes the Nodes that matched when the plan was built", pool, func(w *world) {
		label(w, "w1", "w2")
		plan := w.build(w.described().Selector("pool=old"))
		w.mentions(plan.String(), "pool=old matches 2 of 5 Nodes")
		label(w, "w3")
		w.Leaving("w1", "w2")
		_, err := plan.Run(w.Context())
		w.must(err)
		w.gone("w1", "w2")
		w.whole("w3")
	})
	simulate(t, "with names, both must match", pool, func(w *world) {
		label(w, "w1", "w2")
		names, err := w.plan("w2", "w3").Selector("pool=old").Match(w.Context())
		w.must(err)
		wantList(w, "targets", names, "w2")
		w.refuses(w.plan("w3").Selector("pool=old"), noderemove.ErrInvalid, "none of the named Nodes")
		w.refuses(w.plan("w2", "typo").Selector("pool=old"), noderemove.ErrInvalid, `"typo"`)
	})
	simulate(t, "is an error if it is blank, malformed or matches nothing", pool, func(w *world) {
		w.refuses(w.plan("w1").Selector(" "), noderemove.ErrInvalid, "blank")
		w.refuses(w.plan().Selector("pool in old"), noderemove.ErrInvalid, "the selector")
		w.refuses(w.plan().Selector("pool=old"), noderemove.ErrInvalid, "none of the cluster's 5 Nodes")
		if report := w.succeeds(w.plan().Selector("pool=old").IgnoreMissing(true)); report.Changed || len(report.Targets) > 0 {
			w.Errorf("the report: %+v", report)
		}
	})
}

func TestAStepsNameIsATag(t *testing.T) {
	simulate(t, "to choose", usual, func(w *world) {
		w.wantSteps(w.succeeds(w.plan("w1").Tags("cordon")).Targets[0].Steps, "cordon=done drain=skipped volumes=skipped replacements=skipped reset=skipped delete=skipped")
	})
	simulate(t, "a custom step goes with the step that it precedes, and never alone", usual, func(w *world) {
		destroy := noderemove.CustomStep{Name: "destroy", Run: func(context.Context, noderemove.Target) error { return io.EOF }}
		w.refuses(w.plan("cp3").WithStep(destroy).Tags("destroy"), noderemove.ErrInvalid, "unknown tag")
		w.succeeds(w.plan("w1").WithStep(destroy).SkipTags("delete"))
	})
	simulate(t, "to skip", usual, func(w *world) {
		w.wantSteps(w.succeeds(w.plan("w1").SkipTags("delete")).Targets[0].Steps, "cordon=done drain=done volumes=done replacements=done reset=done delete=skipped")
	})
	simulate(t, "but the step cordon is needed on a cordoned Node too, for its record and its label", usual, func(w *world) {
		w.patchNode("w1", `{"spec":{"unschedulable":true}}`)
		w.refuses(w.plan("w1").SkipTags("cordon"), noderemove.ErrInvalid, "include the tag cordon")
		w.refuses(w.plan("w1").Tags("load-balancers").LoadBalancerDelay(time.Minute), noderemove.ErrInvalid, "include the tag cordon")
	})
	simulate(t, "but the settings that name an etcd member stay as long as it does", usual, func(w *world) {
		w.refuses(w.described("cp3").Tags("references").UpdateSurvivors(true), noderemove.ErrDependedOn, "include the tag etcd")
	})
	simulate(t, "and the plan warns if volumes are not waited for", usual, func(w *world) {
		wantList(w, "findings", codes(w.build(w.plan("w1").SkipTags("volumes")).Findings), "not-drained")
	})
	simulate(t, "but a drain needs its cordon, and the last API server stays", sized(1, 2, 0), func(w *world) {
		w.refuses(w.plan("w1").SkipTags("cordon"), noderemove.ErrInvalid, "include the tag cordon")
		w.refuses(w.plan("cp1").Tags("api-server"), noderemove.ErrLastControlPlane)
	})
}

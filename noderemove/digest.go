package noderemove

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
)

// digest leaves out what changes by itself: other Nodes, replaceable pods, etcd's leader, and so the
// order of the targets.
func (v *survey) digest() string {
	c := v.cfg
	lines := []string{
		fmt.Sprintf("cluster %q %q", v.facts.Cluster.Name, v.facts.Cluster.Values[clusterfacts.RootCA]),
		fmt.Sprintf("drain %v %v %v %v %q", c.allowUngraceful, c.disableEviction, c.poweredOff, c.gracePeriod, c.skipSelector),
		fmt.Sprintf("%s %v %v", c.operation(), c.updateSurvivors, c.surge),
		// Where the snapshot goes does not matter, and a pipeline may name it after the day.
		fmt.Sprintf("care %v %v %q %v %v", c.serial, c.waitForReplacements, c.waitSelector, c.honorMarks, c.snapshotPath != ""),
	}
	for _, t := range v.targets {
		s := scopeOf(t)
		lines = append(lines, fmt.Sprintf("target %q %q %q %v %q %q %q", t.name, s.nodeUID, s.machineID, s.members, s.steps, s.paths, s.losses))
		for _, f := range t.preview.Findings {
			// The scope has the losses of data. These are losses of work, named by the controller and not by its pod.
			if f.Code == drain.CodeJobLosesWork || f.Code == drain.CodeDoNotDisrupt {
				lines = append(lines, fmt.Sprintf("finding %q %q %q", t.name, f.Code, f.Object))
			}
		}
		if o := c.resetOptions(t.machine.Layout); t.pending(StepReset) {
			lines = append(lines, fmt.Sprintf("reset %q %q %q %v %v %v %q %q %v %v", t.name, o.Profile, o.KeepPaths, o.KeepRuntime, o.KeepFirewall, o.KeepNetwork,
				o.Tags, o.SkipTags, c.hasResetGrace, c.resetGrace))
		}
	}
	slices.Sort(lines)
	return fmt.Sprintf("%.10x", sha256.Sum256([]byte(strings.Join(slices.Compact(lines), "\n"))))
}

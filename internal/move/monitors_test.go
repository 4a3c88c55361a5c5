package move_test

import (
	"slices"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
)

func TestEachMonitorNoticesItsBreach(t *testing.T) {
	overwrite := func(d *simcluster.Disk) { d.Directories["/data/data"] = simcluster.Directory{"rows": "other"} }
	for promise, breach := range map[simcluster.Promise]func(*simcluster.Cluster){
		simcluster.OriginalKept:  func(c *simcluster.Cluster) { c.Host("w1").ChangeDisk(overwrite) },
		simcluster.NoOverwriting: func(c *simcluster.Cluster) { c.Host("w2").ChangeDisk(overwrite) },
		simcluster.CurrentCopy:   func(c *simcluster.Cluster) { c.API.Add(simapi.PodWithClaims("pg", "cp1", "data")) },
		simcluster.ClaimKept: func(c *simcluster.Cluster) {
			claim, _ := simapi.LocalVolume("data", "w1", "")
			c.API.Remove(claim)
		},
	} {
		c, err := simcluster.New(simcluster.Config{Hosts: simcluster.Hosts(1, 2, 0)})
		if err != nil {
			t.Fatal(err)
		}
		c.Host("w2").ChangeDisk(func(d *simcluster.Disk) { d.Directories["/data/data"] = simcluster.Directory{"rows": "theirs"} })
		c.AddLocalVolume("data", "w1")
		breach(c)
		c.VolumeState()
		if !slices.ContainsFunc(c.Breaches(), func(b simcluster.Breach) bool { return b.Promise == promise }) {
			t.Errorf("%s: got %v", promise, c.Breaches())
		}
		c.Close()
	}
}

//go:build e2e

package draining

import (
	"sync"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/lab"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/e2e/draining/scenario"
)

func TestSlowScenarios(t *testing.T) { sideBySide(t, clusterOf(lab.Use(t)), scenario.All()) }

// sideBySide gives each test a stage. They mostly wait, so more run at once than there are cores.
func sideBySide(t *testing.T, cluster scenario.Cluster, tests map[string]func(*scenario.Stage)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() {
			t.Run(name, func(t *testing.T) { test(scenario.NewStage(t, cluster)) })
		})
	}
	running.Wait()
}

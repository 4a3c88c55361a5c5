package noderemove

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// config is copied into each Plan, so that later calls on the builder do not reach it.
type config struct {
	names []string
	// steps are those that this plan goes through, and builtIn the library's whole table.
	steps, builtIn []step

	skipConfirmation, resetNodes, allowUngraceful, anyErrorsFatal   bool
	disableEviction, uncordonOnFailure, poweredOff, updateSurvivors bool

	gracePeriod, drainTimeout, drainRetryDelay, volumeTimeout time.Duration
	loadBalancerDelay, deleteDelay, lockTimeout               time.Duration

	surge, honorMarks, waitForReplacements, ignoreMissing, expectsDigest, hasResetGrace bool
	waitSelector, expectedDigest                                                        string
	waitTimeout, hookTimeout, resetGrace                                                time.Duration
	expectedUIDs                                                                        map[string]types.UID

	drainOnly, undo, hasSelector bool
	nodeSelector, reason         string

	drainRetries, deleteRetries, forks, serial int
	skipSelector, snapshotPath                 string
	tags, skipTags                             []string
	reset                                      reset.Options

	client     kubernetes.Interface
	restConfig *rest.Config
	connector  Connector
	hosts      []Host
	// hints are what Build has learned for Run.
	hints gather.Hints
	// unchecked is what Build could not check. The report names it too.
	unchecked []finding.Skipped

	failsOnWarnings bool
	failingCodes    []string

	drainer     drain.Drainer
	memberships []etcdmember.EtcdMembership
	etcdConfigs []etcdmember.Config
	resetter    reset.Resetter
	deleter     NodeDeleter

	wrapDrainer  []func(drain.Drainer) drain.Drainer
	wrapEtcd     []func(etcdmember.EtcdMembership) etcdmember.EtcdMembership
	wrapResetter []func(reset.Resetter) reset.Resetter
	wrapDeleter  []func(NodeDeleter) NodeDeleter
	customSteps  []CustomStep
	checks       []func(context.Context, Target) error

	confirmer     Confirmer
	handlers      []func(Event)
	before, after []Hook
	log           *slog.Logger
	warnings      []string
}

func defaultConfig(names []string) config {
	return config{
		names:           slices.Clone(names),
		steps:           steps,
		builtIn:         steps,
		resetNodes:      true,
		anyErrorsFatal:  true,
		gracePeriod:     300 * time.Second,
		drainTimeout:    360 * time.Second,
		drainRetries:    3,
		drainRetryDelay: 10 * time.Second,
		volumeTimeout:   900 * time.Second,
		deleteRetries:   10,
		deleteDelay:     3 * time.Second,
		lockTimeout:     600 * time.Second,
		forks:           10,
		waitTimeout:     3600 * time.Second,
		hookTimeout:     24 * time.Hour,
		reset:           reset.Options{Profile: reset.ProfileKubeadm},
	}
}

// withLogger also keeps client-go from writing to standard error.
func (c *config) withLogger(ctx context.Context) context.Context {
	c.log = cmp.Or(c.log, slog.New(slog.DiscardHandler))
	return logr.NewContext(ctx, logr.FromSlogHandler(c.log.Handler()))
}

// isApproved means that somebody agrees to what the plan shows, so the run may lose no more than that.
func (c *config) isApproved() bool { return !c.skipConfirmation || c.expectedDigest != "" }

func (c *config) described() (machines topology.Machines) {
	for _, h := range c.hosts {
		machines = append(machines, h.machine())
	}
	return machines
}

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
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// config is copied into each Plan, so that later calls on the builder do not reach it.
type config struct {
	option.Values
	// unknownOptions are names that were given to [Builder.Option].
	unknownOptions []string

	names        []string
	hasSelector  bool
	nodeSelector string

	drainOnly, undo bool
	tags, skipTags  []string
	// steps is the table of steps, with the caller's own.
	steps []stepRow

	expectsDigest  bool
	expectedDigest string
	expectedUIDs   map[string]types.UID

	forks       int
	hookTimeout time.Duration

	client     kubernetes.Interface
	restConfig *rest.Config
	connector  Connector
	jumpHosts  func(Host) []string
	hosts      []Host
	layout     reset.Layout

	drainer     drain.Drainer
	memberships []etcdmember.EtcdMembership
	etcdConfigs []etcdmember.Config
	snapshotter etcdmember.Snapshotter
	resetter    reset.Resetter
	deleter     NodeDeleter
	mover       VolumeMover

	wrapDrainer  []func(drain.Drainer) drain.Drainer
	wrapEtcd     []func(etcdmember.EtcdMembership) etcdmember.EtcdMembership
	wrapResetter []func(reset.Resetter) reset.Resetter
	wrapDeleter  []func(NodeDeleter) NodeDeleter
	wrapMover    []func(VolumeMover) VolumeMover
	gates        []Gate
	customSteps  []CustomStep
	checks       []func(context.Context, Target) error

	confirmer     Confirmer
	handlers      []func(Event)
	before, after []Hook
	log           *slog.Logger
	warnings      []string
}

// withLogger also keeps client-go from writing to standard error.
func (c *config) withLogger(ctx context.Context) context.Context {
	c.log = cmp.Or(c.log, slog.New(slog.DiscardHandler))
	return logr.NewContext(ctx, logr.FromSlogHandler(c.log.Handler()))
}

func (c *config) described() (machines topology.Machines) {
	for _, h := range c.hosts {
		machines = append(machines, h.machine())
	}
	return machines
}

// Operation is what a plan does to its targets. Later versions may add operations.
type Operation string

// The operations.
const (
	OperationRemove Operation = "remove"
	OperationDrain  Operation = "drain" // see [Builder.DrainOnly]
	OperationUndo   Operation = "undo"  // see [Builder.Undo]
)

var operations = map[Operation]struct {
	purpose gather.Purpose
	// noun begins the reason of each Kubernetes Event, as in RemovalStarted.
	noun, question, headline string
}{
	OperationRemove: {gather.ToRemove, "Removal", "Remove %s", "Remove %s from %s (%s)"},
	OperationDrain:  {gather.ToDrain, "Drain", "Drain %s", "Drain %s of %s (%s)"},
	OperationUndo:   {gather.ToUndo, "Undo", "Put %s back in service", "Put %s back in service in %s (%s)"},
}

func (c *config) operation() Operation {
	switch {
	case c.undo:
		return OperationUndo
	case c.drainOnly:
		return OperationDrain
	}
	return OperationRemove
}

func (c *config) removes() bool { return c.operation() == OperationRemove }

// includes reports whether a step is a part of the operation.
func (c *config) includes(row stepRow) bool { return !c.drainOnly || row.tag == tagPreRemove }

// The tags of Kubespray's playbook.
const (
	tagPreRemove  = "pre-remove"
	tagEtcd       = "etcd"
	tagReset      = "reset"
	tagPostRemove = "post-remove"
	tagAll        = "all"
)

// tagGate is always selected, so that no choice of steps gets past the last gate by accident.
const tagGate = "gate"

func (c *config) selects(tag string) bool {
	return len(c.tags) == 0 || tag == tagGate || slices.Contains(c.tags, tagAll) || slices.Contains(c.tags, tag)
}

// chooses takes a step's name as a tag too.
func (c *config) chooses(row stepRow) bool {
	name := string(cmp.Or(row.goesWith, row.name))
	named := c.selects(row.tag) || c.selects(name) || row.tag == tagReset && len(resetTagsAmong(c.tags)) > 0
	return named && !slices.ContainsFunc(c.skipTags, func(tag string) bool { return tag == row.tag || tag == name || tag == tagAll })
}

// runs reports whether a step with one of the traits is a part of the operation, and the tags choose it.
func (c *config) runs(traits trait) bool {
	return !c.undo && slices.ContainsFunc(c.steps, func(row stepRow) bool { return row.has(traits) && c.includes(row) && c.chooses(row) })
}

func (c *config) mayLogIn() bool { return c.On(option.ResetNodes) && !c.On(option.PoweredOff) }
func (c *config) resets() bool   { return c.mayLogIn() && c.runs(wipesHost) }

func resetTagsAmong(tags []string) []string {
	return slices.DeleteFunc(slices.Clone(tags), func(tag string) bool { return !slices.Contains(reset.Tags(), tag) })
}

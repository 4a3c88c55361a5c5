//go:build e2e

// Package scheduling compares the finding no-room with what the real kube-scheduler does.
// It starts a control plane of its own, and needs no running lab.
package scheduling

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

var (
	clusters  = flag.Uint64("clusters", 20, "how many random clusters to compare")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first cluster")
)

// tally counts clusters.
type tally struct{ all, pending, foreseen, falseWarnings, notChecked int }

func (c *tally) add(o outcome) {
	c.all++
	warned := len(o.warnings) > 0
	switch {
	case len(o.pending) > 0 && warned:
		c.pending, c.foreseen = c.pending+1, c.foreseen+1
	case len(o.pending) > 0:
		c.pending++
	case warned:
		c.falseWarnings++
	}
	if o.notChecked {
		c.notChecked++
	}
}

func (c tally) String() string {
	return fmt.Sprintf("%d clusters; a pod stayed Pending in %d, and no-room warned in %d of those (%.1f%%); %d false warnings; %d not checked",
		c.all, c.pending, c.foreseen, 100*float64(c.foreseen)/float64(max(c.pending, 1)), c.falseWarnings, c.notChecked)
}

func TestNoRoomAgreesWithTheScheduler(t *testing.T) {
	client := startControlPlane(t)
	for _, name := range namespaces {
		_, err := client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		must(t, err)
	}
	var total tally
	var byFill [3]tally
	for seed := *firstSeed; seed < *firstSeed+*clusters; seed++ {
		c := draw(seed)
		o := compare(t, client, c)
		if len(o.warnings) > 0 && total.foreseen == 0 {
			followTheRemedy(t, client, c, len(o.pending))
		}
		empty(t, client)
		total.add(o)
		byFill[max(0, int(c.fill*5)-2)].add(o)
		switch {
		case len(o.pending) == 0 && len(o.warnings) > 0:
			t.Errorf("seed %d: the scheduler placed every pod, but the preview warned: %q", seed, o.warnings)
		case len(o.pending) > 0 && len(o.warnings) == 0:
			t.Logf("seed %d: no warning, but %d of %d pods stayed Pending: %s", seed, len(o.pending), o.evicted, o.pending[0])
		}
	}
	t.Logf("filled to 30-60%%: %v\nfilled to 60-80%%: %v\nfilled to 80-100%%: %v\nin all: %v", byFill[0], byFill[1], byFill[2], total)
	// The scheduler breaks ties at random, so a small sample can only show a gross error.
	wanted := 0.95
	if *clusters < 200 {
		wanted = 0.6
	}
	if float64(total.foreseen) < wanted*float64(total.pending) {
		t.Errorf("no-room warned in %d of the %d clusters with a Pending pod, want %.0f%%", total.foreseen, total.pending, 100*wanted)
	}
}

type outcome struct {
	evicted           int
	warnings, pending []string
	notChecked        bool
}

// compare previews a drain of the cluster's targets, drains them, and lets the scheduler place the replacements.
func compare(t *testing.T, client kubernetes.Interface, c *cluster) (o outcome) {
	ctx, drainer := t.Context(), drain.New(client)
	create(t, client, c)
	var reqs []drain.Request
	for _, name := range c.targets {
		reqs = append(reqs, drain.Request{Node: drain.Node{Name: name}, GracePeriod: new(time.Duration(0))})
	}
	previews, err := drainer.Preview(ctx, reqs...)
	must(t, err)
	for _, preview := range previews {
		for _, f := range preview.Findings {
			if f.Code == finding.NoRoom {
				o.warnings = append(o.warnings, f.Message)
			}
			o.notChecked = o.notChecked || f.Code == finding.NotChecked
		}
	}

	for _, req := range reqs {
		must(t, drainer.Cordon(ctx, req.Node))
		_, err := drainer.Drain(ctx, req)
		must(t, err)
	}
	// The test plays the controllers. In a real drain, the order of the replacements is a matter of chance.
	for _, i := range c.random.Perm(len(c.pods)) {
		if pod := c.pods[i].DeepCopy(); slices.Contains(c.targets, pod.Spec.NodeName) && pod.Status.Phase == corev1.PodRunning {
			pod.Name, pod.Spec.NodeName = pod.Name+"-new", ""
			_, err := client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
			must(t, err)
			o.evicted++
		}
	}
	// Nothing leaves from here on, so a pod that the scheduler has refused on all the nodes stays Pending.
	refusal := fmt.Sprintf("0/%d nodes are available", len(c.nodes))
	eventually(t, "the scheduler has tried every pod", func() error {
		unbound, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName="})
		if err != nil {
			return err
		}
		o.pending = nil
		for _, pod := range unbound.Items {
			if len(pod.Status.Conditions) == 0 || !strings.HasPrefix(pod.Status.Conditions[0].Message, refusal) {
				return fmt.Errorf("%s has the conditions %v", pod.Name, pod.Status.Conditions)
			}
			why, _, _ := strings.Cut(pod.Status.Conditions[0].Message, ". ")
			o.pending = append(o.pending, pod.Name+": "+why)
		}
		return nil
	})
	return o
}

// followTheRemedy adds nodes, and waits until the scheduler has placed the Pending pods on them.
func followTheRemedy(t *testing.T, client kubernetes.Interface, c *cluster, pending int) {
	for i := range pending {
		name := fmt.Sprint("added-", i)
		c.addNode(name, name)
		node := c.nodes[len(c.nodes)-1]
		node.Labels["disk"], node.Spec.Taints = "ssd", nil
		add(node.Status.Allocatable, quantities(8000, 8192))
		_, err := client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
		must(t, err)
	}
	eventually(t, "the added nodes have the Pending pods", func() error {
		unbound, err := client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName="})
		if err == nil && len(unbound.Items) > 0 {
			err = fmt.Errorf("%s is Pending", unbound.Items[0].Name)
		}
		return err
	})
}

func empty(t *testing.T, client kubernetes.Interface) {
	ctx := t.Context()
	// The Pending pods go first, or the scheduler would place them while the others are deleted.
	for _, selector := range []string{"spec.nodeName=", ""} {
		for _, namespace := range namespaces {
			must(t, client.CoreV1().Pods(namespace).DeleteCollection(ctx, *metav1.NewDeleteOptions(0), metav1.ListOptions{FieldSelector: selector}))
		}
	}
	must(t, client.CoreV1().Nodes().DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
}

// create plays the kubelets: it registers the Nodes, and reports the phase of each pod for which that matters.
func create(t *testing.T, client kubernetes.Interface, c *cluster) {
	for _, node := range c.nodes {
		_, err := client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
		must(t, err)
	}
	var group errgroup.Group
	group.SetLimit(8)
	for _, pod := range c.pods {
		group.Go(func() error {
			pods := client.CoreV1().Pods(pod.Namespace)
			stored, err := pods.Create(t.Context(), pod.DeepCopy(), metav1.CreateOptions{})
			if err == nil && (pod.Status.Phase == corev1.PodSucceeded || slices.Contains(c.targets, pod.Spec.NodeName)) {
				stored.Status.Phase, stored.Status.Conditions = pod.Status.Phase, pod.Status.Conditions
				_, err = pods.UpdateStatus(t.Context(), stored, metav1.UpdateOptions{})
			}
			return err
		})
	}
	must(t, group.Wait())
}

// Controller removes every Node that gets the annotation example.com/remove, and resets its host.
// It does not ask. It keeps no state: after a restart it starts each removal again, which finishes it.
//
//	go run ./examples/controller -kubeconfig admin.conf -user deploy
//	kubectl annotate node node5 example.com/remove=yes
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/workqueue"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

const annotation = "example.com/remove"

func main() {
	kubeconfig := flag.String("kubeconfig", "", "the cluster's kubeconfig; in a pod, leave it out")
	user := flag.String("user", "", "the SSH user, who needs sudo without a password")
	flag.Parse()
	cfg, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	run(ctx, kubernetes.NewForConfigOrDie(cfg), func(names ...string) *noderemove.Builder {
		return noderemove.NewPlan(names...).WithRESTConfig(cfg).WithSSH(executor.SSHConfig{User: *user}, executor.SudoConfig{})
	})
}

// key tells a Node from a later one of the same name.
type key struct {
	name string
	uid  types.UID
}

type removal struct {
	*noderemove.Removal
	cancel context.CancelFunc
}

type controller struct {
	nodes    corelisters.NodeLister
	queue    workqueue.TypedRateLimitingInterface[key]
	newPlan  func(names ...string) *noderemove.Builder
	removals map[key]removal // only the one worker uses it
}

// run returns when ctx has ended and every removal has stopped.
func run(ctx context.Context, client kubernetes.Interface, newPlan func(names ...string) *noderemove.Builder) {
	factory := informers.NewSharedInformerFactory(client, 0)
	nodes := factory.Core().V1().Nodes()
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[key](time.Second, 5*time.Minute))
	c := &controller{nodes: nodes.Lister(), queue: queue, newPlan: newPlan, removals: map[key]removal{}}
	enqueue := func(node *corev1.Node) { queue.Add(key{node.Name, node.UID}) }
	if _, err := nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(node any) { enqueue(node.(*corev1.Node)) },
		UpdateFunc: func(old, now any) { // a removal's own changes must not cut a back-off short
			if node := now.(*corev1.Node); node.UID != old.(*corev1.Node).UID || node.Annotations[annotation] != old.(*corev1.Node).Annotations[annotation] {
				enqueue(node)
			}
		},
	}); err != nil {
		log.Fatal(err)
	}
	factory.Start(ctx.Done())
	defer factory.Shutdown()
	context.AfterFunc(ctx, queue.ShutDown)
	for k, closed := queue.Get(); !closed; k, closed = queue.Get() {
		c.reconcile(ctx, k)
		queue.Done(k)
	}
	for _, r := range c.removals {
		<-r.Done()
	}
}

// reconcile never waits for the cluster.
func (c *controller) reconcile(ctx context.Context, k key) {
	node, err := c.nodes.Get(k.name)
	exists := err == nil && node.UID == k.uid
	wanted := exists && node.Annotations[annotation] != ""
	r, started := c.removals[k]
	switch {
	case !started && wanted:
		ctx, cancel := context.WithCancel(ctx)
		r = removal{cancel: cancel, Removal: c.newPlan(k.name).
			ExpectNodeUID(k.name, k.uid).
			IgnoreMissing(true).
			SkipConfirmation(true).
			WithEventHandler(func(e noderemove.Event) { log.Print(e) }).
			Start(ctx)}
		c.removals[k] = r
		go func() { <-r.Done(); c.queue.Add(k) }()
	case !started:
		c.queue.Forget(k)
	case r.Status().Done:
		r.cancel()
		delete(c.removals, k)
		c.finish(k, r.Status().Err)
	case exists && !wanted:
		r.cancel()
	}
}

func (c *controller) finish(k key, err error) {
	if noderemove.IsRetryable(err) {
		log.Printf("%s will be tried again: %v", k.name, err)
		c.queue.AddRateLimited(k)
		return
	}
	if c.queue.Forget(k); err != nil {
		log.Printf("%s needs a person; change the annotation's value to try again: %v", k.name, err)
	} else {
		log.Printf("%s has been removed", k.name)
	}
}

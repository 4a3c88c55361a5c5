package drain

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
)

const pageSize = 500

// readPages hands use one page at a time, until the list ends or use returns false.
func readPages[L metav1.ListInterface](ctx context.Context, c *Client, list func(context.Context, metav1.ListOptions) (L, error),
	options metav1.ListOptions, use func(L) (more bool),
) error {
	for options.Limit = pageSize; ; {
		page, err := read(ctx, c, list, options)
		if err != nil {
			return err
		}
		if options.Continue = page.GetContinue(); !use(page) || options.Continue == "" {
			return nil
		}
	}
}

// nodesPerPage is about how many nodes it takes to fill a page with their pods.
const nodesPerPage = 16

// inNamespacesOf calls read, side by side, for the namespace of each pod. It calls it once for all namespaces
// if the cluster is so small that this takes fewer requests.
func (o *previewFacts) inNamespacesOf(ctx context.Context, pods []*corev1.Pod, read func(ctx context.Context, namespace string) error) error {
	namespaces := slices.Compact(slices.Sorted(slices.Values(namespacesOf(pods))))
	if len(namespaces) > max(fewNamespaces, len(o.nodes)/nodesPerPage) {
		namespaces = []string{metav1.NamespaceAll}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxInFlight / 8) // Each holds a page in memory.
	for _, namespace := range namespaces {
		group.Go(func() error { return read(ctx, namespace) })
	}
	return group.Wait()
}

// getJSON reads a path of an API that client-go has no types for.
func (c *Client) getJSON(path string) *rest.Request {
	return c.kube.CoreV1().RESTClient().Get().AbsPath(path).SetHeader("Accept", runtime.ContentTypeJSON)
}

// serves reports whether the cluster has an API, such as "longhorn.io/v1beta2". Every user may ask that,
// whereas a list is refused to a user without the permission even if the API does not exist.
func (c *Client) serves(ctx context.Context, groupVersion string) (bool, error) {
	if c.fake {
		return false, nil
	}
	err := c.retry(ctx, func(ctx context.Context) error { return c.getJSON("/apis/" + groupVersion).Do(ctx).Error() })
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

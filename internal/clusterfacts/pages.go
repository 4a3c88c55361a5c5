package clusterfacts

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/retry"
)

const pageSize = 500

type lister[List metav1.ListInterface] func(context.Context, metav1.ListOptions) (List, error)

// eachPage hands use one page at a time, so that no list has to be in memory whole.
func eachPage[List metav1.ListInterface](ctx context.Context, labelSelector string, list lister[List], use func(List)) error {
	for options := (metav1.ListOptions{LabelSelector: labelSelector, Limit: pageSize}); ; {
		page, err := list(ctx, options)
		if err != nil {
			return err
		}
		use(page)
		if options.Continue = page.GetContinue(); options.Continue == "" {
			return nil
		}
	}
}

// retried gives each page a deadline and tries of its own, so that a long list is not cut short.
func retried[List metav1.ListInterface](list lister[List]) lister[List] {
	return func(ctx context.Context, options metav1.ListOptions) (List, error) {
		return retry.Get(ctx, func(ctx context.Context) (List, error) { return list(ctx, options) })
	}
}

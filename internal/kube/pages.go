package kube

import (
	"cmp"
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const pageSize = 500

// Lister is the List method of a typed client.
type Lister[List metav1.ListInterface] func(context.Context, metav1.ListOptions) (List, error)

// EachPage hands use one page at a time, until the list ends or use returns false. No list has to
// be in memory whole, and each page has its own deadline and attempts. A caller that expects to
// stop early can set the size of the first page in options.Limit.
func EachPage[List metav1.ListInterface](ctx context.Context, list Lister[List], options metav1.ListOptions, use func(List) bool) error {
	for options.Limit = cmp.Or(options.Limit, pageSize); ; options.Limit = pageSize {
		page, err := Get(ctx, func(ctx context.Context) (List, error) { return list(ctx, options) })
		if err != nil {
			return err
		}
		options.Continue = page.GetContinue()
		if !use(page) || options.Continue == "" {
			return nil
		}
	}
}

package drain

import (
	"context"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

// Preview reports what draining these nodes together would do, with one result
// for each request. None of these nodes counts as a destination for evicted
// pods. It changes nothing.
//
// It needs only [Permissions]. A check that lacks an additional permission, or
// gets no answer in time, is skipped. The first result then has one finding
// with [CodeNotChecked] for all such checks.
func (c *Client) Preview(ctx context.Context, reqs ...Request) ([]Preview, error) {
	return c.preview(ctx, reqs, slices.Concat(lossChecks, serviceChecks))
}

// PreviewLosses is a cheaper [Client.Preview], for a final check before a
// drain. Its only findings are those with [CodeLastCopy], [CodeJobLosesWork],
// [CodeDoNotDisrupt] and [CodeNotChecked].
func (c *Client) PreviewLosses(ctx context.Context, reqs ...Request) ([]Preview, error) {
	return c.preview(ctx, reqs, lossChecks)
}

// previewCheck starts the optional reads that a check needs, and returns its judge. The judge is called
// for each target once all reads have ended.
type previewCheck func(*Client, *previewFacts, *optionalReads) judge

type judge func(*findings, *target)

// lossChecks find what a drain destroys. serviceChecks find what it interrupts, and what holds it up.
var (
	lossChecks    = []previewCheck{checkVolumes, checkLonghorn, checkRook, checkJobs, checkMarks}
	serviceChecks = []previewCheck{checkReplicas, checkRoom, checkEvictions, checkWebhooks, checkAttachments, checkNode}
)

func (c *Client) preview(ctx context.Context, reqs []Request, checks []previewCheck) ([]Preview, error) {
	if len(reqs) == 0 {
		return nil, nil
	}
	if slices.ContainsFunc(reqs, func(req Request) bool { return req.Node.Name == "" }) {
		return nil, errNoNode
	}
	o, err := c.readPreviewFacts(ctx, reqs)
	if err != nil {
		return nil, err
	}
	reads := &optionalReads{ctx: ctx}
	var judges []judge
	for _, check := range checks {
		judges = append(judges, check(c, o, reads))
	}
	unchecked := reads.wait()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	previews := make([]Preview, len(reqs))
	for i, t := range o.targets {
		var found findings
		for _, judge := range judges {
			judge(&found, t)
		}
		previews[i] = t.preview()
		previews[i].Findings = found.about(t.name)
		previews[i].LeftToDo = found.leftToDo
	}
	previews[0].Skipped = unchecked
	previews[0].Findings = append(previews[0].Findings, finding.OfSkipped(unchecked)...)
	return previews, nil
}

func (t *target) preview() Preview {
	p := Preview{Pods: namesOf(t.leaving), Surge: namesOf(t.surging), Awaited: namesOf(t.awaited)}
	for _, pod := range t.evicted {
		if unmanaged(pod) {
			p.Unmanaged = append(p.Unmanaged, nameOf(pod))
		}
		if hasEmptyDir(pod) {
			p.EmptyDir = append(p.EmptyDir, nameOf(pod))
		}
	}
	return p
}

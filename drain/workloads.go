package drain

import "context"

// Workloads returns the controllers of the pods that a drain would evict, Jobs aside, with their
// ready pods as they are now. It only reads. Call it before [Client.Drain], and keep the result for
// [Client.WaitForReplacements].
func (c *Client) Workloads(ctx context.Context, req Request) ([]Workload, error) {
	found, err := c.survey(ctx, req)
	if err != nil {
		return nil, err
	}
	return c.countReady(ctx, req.Node.Name, found.leaving)
}

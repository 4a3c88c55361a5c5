// Package noderemove removes machines from a Kubernetes cluster: it cordons and
// drains them, removes their etcd members, resets the hosts and deletes the
// Nodes.
//
//	plan, err := noderemove.NewPlan("node5", "node6").
//		WithRESTConfig(cfg).
//		WithSSH(executor.SSHConfig{User: "deploy"}, executor.SudoConfig{}).
//		WithConfirmer(noderemove.Prompt(os.Stdin, os.Stdout)).
//		Build(ctx)
//	if err != nil {
//		return err
//	}
//	report, err := plan.Run(ctx)
//
// [Builder.Build] changes nothing. It matches each name to one host, Node and
// etcd member, and refuses a removal that would harm the cluster or the wrong
// machine. The [Plan] prints as a dry run.
//
// [Plan.Run] asks for confirmation, checks everything again, and then acts.
// After a failure or an interruption, build and run the same plan again: steps
// that are already done are skipped.
//
// A program adds its own rules with [Builder.WithCheck] and its own work with
// [Builder.WithStep]. A controller uses [Builder.Start],
// [Builder.ExpectNodeUID], [Builder.IgnoreMissing] and [IsRetryable]. Package
// noderemovetest is a simulated cluster for its tests.
//
// The components that make changes can be replaced: [drain.Drainer],
// [etcdmember.EtcdMembership], [reset.Resetter] and [NodeDeleter]. The plan
// remains responsible for the order, the retries, the quorum decision and
// verifying each result. Package kubespray makes a builder from an inventory.
package noderemove

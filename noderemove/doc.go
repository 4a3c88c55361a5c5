// Package noderemove takes machines out of a Kubernetes cluster: it cordons and drains them, lets
// them leave etcd, resets the hosts and deletes the Nodes.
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
// [Builder.Build] only reads. It ties each name to one host, Node and etcd member, and refuses a
// removal that would harm the cluster or the wrong machine. The [Plan] prints as a dry run.
//
// [Plan.Run] asks for confirmation, checks everything again, and then acts. After a failure or an
// interruption, build and run the same plan again: what is done is found to be done.
//
// A program adds its own rules with [Builder.WithCheck] and its own work with [Builder.WithStep].
// A controller uses [Builder.Start], [Builder.ExpectNodeUID], [Builder.IgnoreMissing] and
// [IsRetryable]. Package noderemovetest is a simulated cluster for its tests.
//
// The parts that act can be swapped: [drain.Drainer], [etcdmember.EtcdMembership],
// [reset.Resetter] and [NodeDeleter]. Order, retries, the quorum decision and reading each result
// back stay with the plan. Package kubespray makes a builder from an inventory.
package noderemove

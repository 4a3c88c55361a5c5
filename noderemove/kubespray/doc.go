// Package kubespray turns a Kubespray inventory and a playbook's arguments into
// a configured [noderemove.Builder], with no Python and no Ansible.
//
// These two do the same:
//
//	ansible-playbook -i inventory.ini -b remove-node.yml -e node=node5
//
//	inv, err := kubespray.Load(ctx, kubespray.Config{
//		Inventories: []string{"inventory.ini"},
//		ExtraVars:   []string{"node=node5"},
//		Become:      true,
//	})
//	builder, err := inv.NewPlan()
//	plan, err := builder.WithConfirmer(noderemove.Prompt(os.Stdin, os.Stdout)).Build(ctx)
//	report, err := plan.Run(ctx)
//
// [Load] reads what Ansible would: INI, YAML, scripts and directories,
// group_vars and host_vars, vaults, ansible.cfg and the ANSIBLE_ variables.
// [Inventory.Hosts] shows the result. Nothing in this package connects to a
// host before the builder's Build is called.
//
// A variable is evaluated when it is needed, so a template that this package
// cannot compute matters only if the removal uses it. Every error from bad
// input matches [noderemove.ErrInvalid], and names the file and line where
// there is one.
//
// Only use an inventory that you trust, because it can run commands: it may be
// a script, and may set a ProxyCommand.
//
// If no inventory is found, targets are plain Node names, and the caller must
// give the builder a connection to the cluster. See [Inventory.Found].
package kubespray

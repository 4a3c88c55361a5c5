// Command noderemove removes nodes from a Kubernetes cluster. It accepts the
// arguments of Kubespray's remove-node.yml, and works without an inventory too.
// See noderemove --help.
package main

import (
	"os"

	"github.com/kubenoderemove/kube-noderemove/internal/cli"
)

func main() { os.Exit(cli.Main()) }

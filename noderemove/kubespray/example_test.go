package kubespray_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"path/filepath"

	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/noderemove/kubespray"
)

func ExampleInventory_Hosts() {
	inv, err := kubespray.Load(context.Background(), kubespray.Config{
		Inventories: []string{"testdata/cluster/inventory.ini"},
		ExtraVars:   []string{"node=kube_node"},
	})
	if err != nil {
		log.Fatal(err)
	}
	hosts, err := inv.Hosts()
	if err != nil {
		log.Fatal(err)
	}
	for _, h := range hosts {
		fmt.Println(h.Name, h.Roles, h.Address, h.Vars["bin_dir"], filepath.Base(h.Sources["bin_dir"]))
	}
	// Output:
	// node5 [worker] 192.0.2.25 /opt/bin all.yml:1
	// node6 [worker] 2001:db8::26 /opt/bin all.yml:1
}

// Bad input is found before there is a builder, and so before any connection.
func ExampleInventory_NewPlan() {
	inv, err := kubespray.Load(context.Background(), kubespray.Config{
		Inventories: []string{"testdata/cluster/inventory.ini"},
		ExtraVars:   []string{"node=node5", "reset_nodes=flase"},
	})
	if err != nil {
		log.Fatal(err)
	}
	_, err = inv.NewPlan()
	fmt.Println(errors.Is(err, noderemove.ErrInvalid))
	fmt.Println(err)
	// Output:
	// true
	// -e: reset_nodes is "flase" for node5, and must be true or false
}

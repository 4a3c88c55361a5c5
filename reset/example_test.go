package reset_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/executor/executortest"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

func ExampleOptions_Validate() {
	options := reset.Options{Profile: reset.ProfileKubespray, Layout: reset.Layout{EtcdDataDir: "/var/lib"}}
	err := options.Validate()
	fmt.Println(errors.Is(err, reset.ErrRefused))
	fmt.Println(err)
	// Output:
	// true
	// reset refused: etcd_data_dir is "/var/lib", which is or contains a system or home directory
}

// A failed reset names its action, and wraps the executor's error.
func ExampleShell_Reset() {
	// A real host would be executor.Sudo around an executor.SSH.
	host := new(executortest.Fake).Fail("inspect the host", executor.ErrConnectionLost)

	_, err := reset.New().Reset(context.Background(), reset.Request{Host: "node5", Executor: host})
	if failed, ok := errors.AsType[*reset.ActionError](err); ok && errors.Is(err, executor.ErrConnectionLost) {
		fmt.Printf("stopped at %q; it is safe to run again\n", failed.Action)
	}
	// Output: stopped at "inspect the host"; it is safe to run again
}

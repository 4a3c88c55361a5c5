//go:build unix

package executor_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/kubenoderemove/kube-noderemove/executor"
)

func ExampleLocal() {
	res, err := executor.Local{}.Run(context.Background(), executor.Command{
		Name:   "shout",
		Script: "tr a-z A-Z; echo hoarse >&2; exit 3",
		Stdin:  []byte("hello\n"),
	})
	fmt.Printf("%s", res.Stdout)
	if exit, ok := errors.AsType[*executor.ExitError](err); ok {
		fmt.Println(exit)
	}
	// Output:
	// HELLO
	// shout: exit status 3: hoarse
}

// Nothing is dialled until the first Run or DialContext.
func ExampleNewSSH() {
	host, err := executor.NewSSH(executor.SSHConfig{
		Host:     "[2001:db8::21]:2222",
		User:     "deploy",
		KeyFiles: []string{"~/.ssh/cluster"},
		Jump:     []executor.SSHConfig{{Host: "bastion.example.com"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer host.Close()
	fmt.Println(host)
	// Output: deploy@[2001:db8::21]:2222
}

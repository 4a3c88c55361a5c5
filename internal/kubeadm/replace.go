package kubeadm

import (
	"context"
	"crypto/sha256"
	_ "embed" // for the scripts
	"fmt"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/kubenoderemove/kube-noderemove/executor"
)

var (
	//go:embed replace.sh
	replaceScript string
	//go:embed reload.sh
	reloadScript string
)

// Replace swaps the file for content in one rename, keeping its owner and mode, unless somebody else
// has changed it. It may be repeated. A proxy or a kubelet is reloaded by the same command, so that no
// interruption can come between the two.
func Replace(ctx context.Context, host executor.Executor, file File, content string) error {
	script := fmt.Sprintf("file=%s old=%x new=%x\n%s",
		shellescape.Quote(file.Path), sha256.Sum256([]byte(file.Content)), sha256.Sum256([]byte(content)), replaceScript)
	switch file.Kind {
	case Nginx:
		script += "program=nginx signal=HUP inside=/etc/nginx/nginx.conf\n" + reloadScript
	case KubeletConfig:
		script += "systemctl try-restart kubelet.service\n"
	case HAProxy:
		script += "program=haproxy signal=USR2 inside=/usr/local/etc/haproxy/haproxy.cfg\n" + reloadScript
	}
	_, err := host.Run(ctx, executor.Command{Name: "replace " + file.Path, Script: script, Stdin: []byte(content)})
	return err
}

// RunningArgs returns the arguments, one a line, of the processes of a program.
func RunningArgs(ctx context.Context, host executor.Executor, program string) (string, error) {
	out, err := host.Run(ctx, executor.Command{
		Name: "look for " + program,
		Script: "program=" + shellescape.Quote(program) + `
for comm in $(grep -lx -- "$program" /proc/[0-9]*/comm 2>/dev/null); do cat "${comm%comm}cmdline" 2>/dev/null; done; true`,
	})
	return strings.ReplaceAll(string(out.Stdout), "\x00", "\n"), err
}

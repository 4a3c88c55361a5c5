package cli

import (
	"cmp"
	"encoding"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/manual"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/noderemove/kubespray"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// TestSurface lists what scripts depend on. .ci/compatible compares the list with those of the releases.
func TestSurface(t *testing.T) {
	now := slices.Concat(flagLines(), variableLines(t),
		fieldLines("host", reflect.TypeFor[kubespray.Host]()), fieldLines("plan", reflect.TypeFor[noderemove.Plan]()),
		fieldLines("event", reflect.TypeFor[noderemove.Event]()), fieldLines("report", reflect.TypeFor[outcome]()),
		[]string{fmt.Sprintf("exit done=%d failed=%d usage=%d refused=%d interrupted=%d", exitDone, exitFailed, exitUsage, exitRefused, exitInterrupted)})
	for _, tag := range reset.Tags() {
		now = append(now, "tag "+tag)
	}
	for _, o := range option.Rows() {
		now = append(now, "variable "+o.Name)
	}
	slices.Sort(now)
	manual.WantFile(t, "testdata/surface.list", strings.Join(slices.Compact(now), "\n")+"\n")
}

func flagLines() (lines []string) {
	cmd := new(app).command()
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		kind, usual := f.Value.Type(), f.DefValue
		if _, isOption := f.Value.(*optionValue); isOption && kind == "bool" { // its variable has the real default
			usual = "false"
		} else if isOption {
			kind = "string"
		}
		lines = append(lines, fmt.Sprintf("flag --%s %s default=%s", f.Name, kind, usual))
		if f.Shorthand != "" {
			lines = append(lines, fmt.Sprintf("flag -%s is --%s", f.Shorthand, f.Name))
		}
	})
	for _, row := range rowsOf(new(flags).table()) {
		for _, value := range row.only {
			lines = append(lines, fmt.Sprintf("flag --%s takes %s", row.name(), value))
		}
		for _, other := range row.spellings()[1:] {
			lines = append(lines, fmt.Sprintf("flag --%s is --%s", other, cmd.Flags().Lookup(other).Name))
		}
	}
	return lines
}

// withoutDefault are the variables that are listed only when they are set.
const withoutDefault = "ip=192.0.2.1 access_ip=192.0.2.1 ip6=2001:db8::1 access_ip6=2001:db8::1 " +
	"reset_keep_paths=/srv/a drain_skip_selector=a=b load_balancer_delay=30 etcd_snapshot_path=/srv/b " +
	"drain_wait_selector=a=b drain_surge=false reset_grace_period=15 fail_on_warnings=last-copy"

func variableLines(t *testing.T) (lines []string) {
	dir := t.TempDir()
	inventory, config := filepath.Join(dir, "hosts.ini"), filepath.Join(dir, "ansible.cfg")
	t.Setenv("HOME", dir)
	t.Setenv("ANSIBLE_CONFIG", config)
	err := cmp.Or(os.WriteFile(config, nil, 0o600),
		os.WriteFile(inventory, []byte("[kube_control_plane]\ncp1 "+withoutDefault+"\n[etcd]\ncp1\n"), 0o600))
	inv, loadErr := kubespray.Load(t.Context(), kubespray.Config{Inventories: []string{inventory}})
	if err = cmp.Or(err, loadErr); err != nil {
		t.Fatal(err)
	}
	hosts, err := inv.Hosts()
	if err != nil {
		t.Fatal(err)
	}
	for name, value := range hosts[0].Vars {
		lines = append(lines, fmt.Sprintf("variable %s %T %v", name, value, value))
	}
	return lines
}

func fieldLines(path string, typ reflect.Type) (lines []string) {
	switch {
	case typ.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return []string{"json " + path + " string"}
	case typ.Kind() == reflect.Pointer:
		return fieldLines(path, typ.Elem())
	case typ.Kind() == reflect.Slice:
		return fieldLines(path+"[]", typ.Elem())
	case typ.Kind() != reflect.Struct:
		return []string{"json " + path + " " + typ.Kind().String()}
	}
	for field := range typ.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous {
			lines = append(lines, fieldLines(path, field.Type)...)
		} else if field.IsExported() && name != "-" {
			lines = append(lines, fieldLines(path+"."+cmp.Or(name, field.Name), field.Type)...)
		}
	}
	return lines
}

package reset

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestPodsStopBeforeTheAgentsThatTheyNeed(t *testing.T) {
	m := machine{more: []record{pods(
		"10 1 kube-proxy aaaaaaaa-1 1",
		"20 1 pause bbbbbbbb-1 2", "100 1 sh bbbbbbbb-1 3", "21 100 worker bbbbbbbb-1 3", "200 1 debugger bbbbbbbb-1 3",
		"30 1 kube-apiserver cccccccc 4",
		"40 1 kube-vip dddddddd 5",
		"50 1 nginx eeeeeeee 6", "60 1 nginx ffffffff-1 7",
	)}}
	for grace, want := range map[time.Duration][]string{
		5 * time.Second: {"40", "wait 10", "100", "200", "60", "wait 5", "remove 3", "30", "wait 1", "10", "50", "wait 5"},
		0:               {"40", "wait 10", "remove 3"},
	} {
		var got []string
		calls, _ := m.plan(t, Request{Options: Options{GracePeriod: &grace}}).stopPodsCalls()
		for _, c := range calls {
			switch c[0] {
			case "signal_container":
				got = append(got, c[3:]...)
			case "remove_sandboxes":
				got = append(got, fmt.Sprint("remove ", len(c)-1))
			case "await_containers":
				got = append(got, "wait "+c[1])
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("with %s: got %q, want %q", grace, got, want)
		}
	}
}

func TestAVirtualAddressIsALeftoverUnlessItIsTheHostsOnlyOne(t *testing.T) {
	p := machine{more: []record{
		rec("settings", topicKeepalived, "7", "virtual_ipaddress {\n  192.0.2.99/24 dev eth0\n  198.51.100.7\n}"),
		rec("addresses", "2: eth0    inet 192.0.2.21/24 scope global eth0\n2: eth0    inet 192.0.2.99/24 scope global secondary eth0\n"+
			"3: eth1    inet 198.51.100.7/32 scope global eth1"),
	}}.plan(t, Request{})
	if !slices.Equal(p.leftovers, []string{"virtual address 192.0.2.99"}) {
		t.Errorf("leftovers: %q", p.leftovers)
	}
	wantMention(t, p.warnings(), "198.51.100.7/32 from eth1")
}

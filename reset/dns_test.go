package reset

import "testing"

func TestSharedFilesLoseOnlyTheClustersLines(t *testing.T) {
	const begin, end = "# Ansible entries BEGIN\n", "# Ansible entries END\n"
	const unchanged = "unchanged"
	for _, tc := range []struct{ file, before, after string }{
		{resolvConf, begin + "domain k8s.local\nsearch default.svc.k8s.local svc.k8s.local\nnameserver 169.254.25.10\nnameserver 192.0.2.53\noptions ndots:2\n" + end + "# mine",
			"nameserver 192.0.2.53\n# mine"},
		{resolvConf, begin + "domain example.org\nnameserver 192.0.2.53\n" + end, unchanged},
		{resolvConf, begin + "nameserver 10.233.0.3\nnameserver 192.0.2.53\n", unchanged},
		{"/etc/dhclient.conf", "timeout 30;\n" + begin + "supersede domain-name \"cluster.local\";\n" + end + "retry 60;\n", "timeout 30;\nretry 60;\n"},
		{"/etc/dhclient.conf", begin + "retry 60;\n", unchanged},
		{"/etc/hosts", "192.0.2.1 lb-apiserver.kubernetes.local\n192.0.2.2 lb-apiserver.kubernetes.local nas\n", "192.0.2.2 lb-apiserver.kubernetes.local nas\n"},
		{"/etc/NetworkManager/conf.d/dns.conf",
			"[main]\ndns=default\n[global-dns]\nsearches = default.svc.cluster.local,svc.cluster.local\noptions = ndots:2\n\n[global-dns-domain-*]\nservers = 10.233.0.3,192.0.2.53\n",
			"[main]\ndns=default\n[global-dns-domain-*]\nservers = 192.0.2.53\n"},
		{"/etc/NetworkManager/conf.d/dns.conf", "[global-dns]\noptions=ndots:3\n", unchanged},
	} {
		got := unchanged
		for _, e := range (machine{files: map[string]string{tc.file: tc.before}}).plan(t, everything).edits {
			got = e.after
		}
		if got != tc.after {
			t.Errorf("%s: %q became %q, want %q", tc.file, tc.before, got, tc.after)
		}
	}
}

func TestAHostThatWouldHaveNoNameServerIsNamed(t *testing.T) {
	m := machine{files: map[string]string{resolvConf: "# Ansible entries BEGIN\nnameserver 10.233.0.3\n# Ansible entries END\n"}}
	wantMention(t, m.plan(t, everything).warnings(), "will have no name server")
}

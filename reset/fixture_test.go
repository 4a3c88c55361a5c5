package reset

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// machine describes a host for the planner. No test of this package runs a script.
type machine struct {
	// files maps a path to its text. A path that ends in a slash is an empty directory.
	files map[string]string
	// links lead to absolute paths.
	links map[string]string
	// mounts are "PARENT-ID DEVICE ROOT POINT TYPE". Their IDs count from 2; the root's is 1.
	mounts []string
	// more are further records of the survey.
	more []record
}

func files(paths ...string) map[string]string {
	all := map[string]string{}
	for _, p := range paths {
		all[p] = ""
	}
	return all
}

func rec(kind string, fields ...string) record { return record{kind, fields} }

func mountinfo(mounts ...string) string {
	lines := []string{"1 0 8:1 / / rw - ext4 /dev/sda1 rw"}
	for i, m := range mounts {
		f := strings.Split(m, " ")
		lines = append(lines, fmt.Sprintf("%d %s %s %s %s rw shared:1 - %s source rw", i+2, f[0], f[1], f[2], f[3], f[4]))
	}
	return strings.Join(lines, "\n")
}

func (m machine) resolve(p string) string {
	if p == "/" {
		return p
	}
	p = path.Join(m.resolve(path.Dir(p)), path.Base(p))
	if to, ok := m.links[p]; ok {
		return m.resolve(to)
	}
	return p
}

func (m machine) entries(dir string) (entries []string, isDir bool) {
	for _, p := range slices.Concat(slices.Collect(maps.Keys(m.files)), slices.Collect(maps.Keys(m.links))) {
		if rest, ok := strings.CutPrefix(p, strings.TrimSuffix(dir, "/")+"/"); ok {
			isDir = true
			if name, _, _ := strings.Cut(rest, "/"); name != "" {
				entries = append(entries, dir+"/"+name)
			}
		}
	}
	slices.Sort(entries)
	return slices.Compact(entries), isDir
}

// answer prints what the survey's function would.
func (m machine) answer(c call) []record {
	switch c[0] {
	case "look":
		place, end := path.Join(m.resolve(path.Dir(c[1])), path.Base(c[1])), m.resolve(c[1])
		_, isFile := m.files[end]
		_, isDir := m.entries(end)
		found, destination := kindAbsent, ""
		switch {
		case place != end && isDir:
			found, destination = kindDirectoryLink, end
		case place != end:
			found, destination = kindLink, end
		case isDir:
			found = kindDirectory
		case isFile:
			found = kindFile
		}
		return []record{rec("path", c[1], string(found), place, destination)}
	case "list":
		entries, _ := m.entries(m.resolve(c[1]))
		return []record{{"entries", append([]string{c[1]}, entries...)}}
	case "settings":
		var records []record
		for _, file := range c[3:] {
			if text, ok := m.files[m.resolve(file)]; ok {
				records = append(records, rec("settings", c[1], file, text))
			}
		}
		return records
	case "unit_settings":
		return m.answer(call{"settings", c[1], c[2], "/usr/lib/systemd/system/" + c[3], "/etc/systemd/system/" + c[3]})
	case "text":
		return []record{rec("text", c[1], m.files[m.resolve(c[1])])}
	case "certificate":
		return []record{rec("certificate", c[1], m.files[m.resolve(c[1])])}
	case "read_files":
		at := m.resolve(c[1])
		records := []record{rec("searched", c[1], at)}
		for file, text := range m.files {
			if text != "" && isInside(file, at) {
				records = append(records, rec("file", file, text, "", "1"))
			}
		}
		for link := range m.links {
			if isBelow(link, at) {
				records = append(records, rec("file", link, "", unreadLink))
			}
		}
		return records
	case "show_kube_dirs":
		var records []record
		for _, dir := range []string{"/root/.kube", "/home/ann/.kube"} {
			if _, exists := m.entries(dir); exists {
				records = append(records, m.answer(call{"trace", dir})[0], rec("kube-dir", dir))
			}
		}
		return records
	case "docker_containers":
		return []record{rec("docker-containers", c[1])}
	case "trace":
		return []record{rec("trace", c[1], "present", m.resolve(c[1]))}
	case "show_mounts":
		records := []record{rec("mounts", mountinfo(m.mounts...)), rec("user", "0")}
		for _, tool := range append([]string{"kubeadm", "crictl"}, requiredTools...) {
			records = append(records, rec("tool", tool, "/usr/bin/"+tool))
		}
		return append(records, m.more...)
	}
	return nil
}

func (m machine) plan(t testing.TB, req Request) *plan {
	t.Helper()
	f := newFacts()
	draft := newPlan(req, f, stageCA)
	questions := slices.Concat(draft.settledQueries(), draft.stateQueries(), []call{{"show_mounts"}})
	for range 20 {
		for _, question := range questions {
			if err := f.add(m.answer(question)); err != nil {
				t.Fatal(err)
			}
		}
		p := newPlan(req, f, stageCA)
		if questions = p.questions; len(questions) == 0 {
			return p
		}
	}
	t.Fatalf("no answer to %q", questions)
	return nil
}

const (
	memberCert   = "ETCD_CERT_FILE=/etc/ssl/etcd/ssl/member-cp1.pem\n"
	usualEtcdEnv = memberCert + "ETCD_DATA_DIR=/var/lib/etcd"
)

// node is a control plane as Kubespray leaves it, with more files.
func node(more map[string]string) machine {
	m := machine{
		files: files("/etc/kubernetes/ssl/ca.crt", "/etc/kubernetes/ssl/ca.key", "/etc/kubernetes/kubelet.conf",
			"/etc/kubernetes/manifests/kube-apiserver.yaml", "/var/lib/kubelet/pods/file", "/var/lib/containerd/tmpmounts/file",
			"/var/lib/etcd/member/db", "/etc/ssl/etcd/ssl/ca.pem", "/usr/local/bin/kubelet"),
		links: map[string]string{"/etc/kubernetes/pki": "/etc/kubernetes/ssl"},
		more: []record{rec("units", strings.Join([]string{
			activeUnit(kubeletUnit), activeUnit("etcd.service"), activeUnit("containerd.service"), activeUnit("systemd-networkd.service"),
		}, "\n\n"))},
	}
	m.files[etcdEnv], m.files["/etc/systemd/system/etcd.service"] = usualEtcdEnv, "EnvironmentFile="+etcdEnv
	maps.Copy(m.files, more)
	return m
}

func activeUnit(name string) string {
	return "Id=" + name + "\nLoadState=loaded\nActiveState=active\nActiveEnterTimestampMonotonic=7"
}

var everything = Request{Options: Options{Profile: ProfileKubespray}, WipeEtcd: true}

// deletedIn returns the stage whose script deletes p or a directory around it without sparing it.
func deletedIn(plan *plan, p string) (stage, bool) {
	for s := stageData; s <= stageCA; s++ {
		for _, c := range plan.deleteCalls(s) {
			reaches := false
			switch c[0] {
			case "delete_tree", "delete_file":
				reaches = isInsideAny(p, c[1:])
			case "delete_contents":
				reaches = isBelow(p, c[1])
			}
			if reaches {
				return s, true
			}
		}
	}
	return 0, false
}

func wantDeleted(t *testing.T, plan *plan, want bool, paths ...string) {
	t.Helper()
	for _, p := range paths {
		if _, got := deletedIn(plan, p); got != want {
			t.Errorf("%s: deleted is %v, want %v", p, got, want)
		}
	}
}

func actionNames(p *plan) []string {
	var names []string
	for _, a := range p.actions() {
		names = append(names, a.name)
	}
	return names
}

func wantMention(t *testing.T, lines []string, words string) {
	t.Helper()
	if !strings.Contains(strings.Join(lines, "\n"), words) {
		t.Errorf("no mention of %q in %q", words, lines)
	}
}

func (p *plan) warnings() []string {
	var h host
	h.report(p.findings...)
	return text.Strings(h.findings)
}

// pods is what the survey prints for processes that are each "PID PARENT NAME POD-UID CONTAINER-DIGIT".
func pods(processes ...string) record {
	var cgroups, statuses strings.Builder
	for _, process := range processes {
		f := strings.Fields(process)
		fmt.Fprintf(&cgroups, "/proc/%s/cgroup:0::/kubepods/pod%s/%s\n", f[0], f[3], strings.Repeat(f[4], 64))
		fmt.Fprintf(&statuses, "/proc/%[1]s/status:Name:\t%[2]s\n/proc/%[1]s/status:PPid:\t%[3]s\n", f[0], f[2], f[1])
	}
	return rec("pods", cgroups.String(), statuses.String(), "")
}

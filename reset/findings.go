package reset

import (
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

// note adds a finding. Package finding has the table of codes.
func (p *plan) note(code, object, remedy, format string, args ...any) {
	p.findings = append(p.findings, Finding{Code: code, Object: object, Message: fmt.Sprintf(format, args...), Remedy: remedy})
}

// noteWhatIsKept names what stays on purpose, and what is done in another way than usual.
func (p *plan) noteWhatIsKept() {
	if keptItems := p.etcd.keptItems(); len(keptItems) > 0 {
		p.note("etcd-stays", "", "if it was this cluster's and is no longer a member, stop it and delete its data yourself",
			"etcd is kept, because nothing shows that it is a former member of this cluster: %s", text.Some(keptItems, 5))
	}
	if snapshots := p.snapshots(); len(snapshots) > 0 {
		p.note("etcd-snapshot", p.layout.EtcdBackupDir, "move or delete them before the host leaves your control",
			"these etcd snapshots are kept, and they contain every Secret of the cluster: %s", text.Some(snapshots, 5))
	}
	if p.runtimeUser != "" {
		p.note("runtime-stays", p.layout.ContainerManager, "set reset_keep_runtime=true to confirm this, or remove the runtime yourself",
			"the container runtime is kept, because %s", p.runtimeUser)
	}
	if p.cniUser != "" && p.removes[partInstall] {
		p.note("cni-stays", "", "", "the CNI plugins and their settings are kept, because %s needs them", p.cniUser)
	}
	_, obstacle := p.kubeadmTargets()
	if p.hasKubeadm() && obstacle != "" {
		p.note("kubeadm-skipped", "", "",
			"kubeadm reset is skipped, because it would delete %s; the reset does the same cleanup without it", obstacle)
	}
	if p.facts.tools["crictl"] == "" && (!p.hasKubeadm() || obstacle != "") && !p.stopsRuntime() && len(p.facts.containers) > 0 {
		p.note("no-cri-client", "", "remove them later with crictl rmp --all",
			"the runtime keeps its records of the stopped pods, because the host has no crictl and kubeadm reset is skipped")
	}
	if !p.Options.chosen(tagServices) {
		p.note("tags-overridden", "", "", "the kubelet and its pods are stopped regardless of the tags")
	}
	for _, t := range p.strangers {
		p.note("unexpected-file", t.path, "",
			"%s is kept, because it is a link, a mounted file, or not the kind of file that a cluster creates there", t.path)
	}
	_, needed := p.facts.heldAddresses()
	for _, a := range needed {
		p.note("address-stays", a.prefix.Addr().String(), "check after the reset that the host no longer has it",
			"the reset does not delete the virtual address %s from %s, because it may be the host's own address", a.prefix, a.device)
	}
	p.noteFirewall()
	p.noteUnknowns()
	p.findings = shortened(p.findings)
}

func (p *plan) noteUnknowns() {
	f := p.facts
	for _, dir := range f.unclearDataDirs() {
		p.note("not-checked", dir, "delete it yourself",
			"the host's settings name the data directory %q, which is kept, because it is not a plain, absolute path", dir)
	}
	for _, manager := range []string{containerd, crio} {
		if _, unreadable := f.tomlRoots(manager); len(unreadable) > 0 && p.removes[part(manager)] {
			p.note("not-checked", unreadable[0], "correct the file, or delete those directories yourself",
				"%s is not valid TOML, so any directories that it names are kept", unreadable[0])
		}
	}
	if f.packagesUnread {
		p.note("not-checked", "packages", "repair the package database, or add the packages' files to reset_keep_paths",
			"the host's package database could not be read, so a file that a package owns may be deleted")
	}
}

// shortened keeps a plan readable on a host with thousands of volumes or users.
func shortened(findings []Finding) []Finding {
	const mostNamed = 20
	var short []Finding
	for _, group := range finding.ByCode(findings) {
		short = append(short, group[:min(len(group), mostNamed)]...)
		if code, more := group[0].Code, len(group)-mostNamed; more > 0 {
			short = append(short, finding.New(code, "the finding %s applies to %d more volumes or files", code, more))
		}
	}
	return short
}

// report collects the findings of a host. What is said of one object is said once.
func (h *host) report(findings ...Finding) {
	for _, f := range finding.Add(nil, h.req.Host, findings...) {
		if !slices.ContainsFunc(h.findings, f.HasSubjectOf) {
			h.findings = append(h.findings, f)
		}
	}
}

package remaining

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
)

// Reference is a setting that points at a target.
type Reference struct {
	Target string `json:"target"`
	// Host is the host that has the file at Place. It is empty if Place is an object of the cluster.
	Host  string `json:"host,omitempty"`
	Place string `json:"place"`
	// Edit tells people how to correct it.
	Edit string `json:"edit"`
	// Corrected says in a plan that the run will correct it, and in a report that it has done so.
	Corrected bool `json:"corrected"`
}

// String returns the place and the edit.
func (r Reference) String() string {
	if r.Host == "" {
		return text.Line(r.Place + ": " + r.Edit)
	}
	return text.Line(r.Place + " on " + r.Host + ": " + r.Edit)
}

// Overview lists the references that the run corrects, and then the others. Unless details are asked
// for, it names only their first few places.
func Overview(refs []Reference, details bool) (lines []string) {
	for _, corrected := range []bool{true, false} {
		label := "  by hand    "
		if corrected {
			label = "  corrected  "
		}
		var places []string
		for _, ref := range refs {
			place := strings.TrimPrefix(ref.Host+":"+ref.Place, ":")
			switch {
			case ref.Corrected != corrected:
			case details:
				lines = append(lines, label+ref.String())
			case !slices.Contains(places, place):
				places = append(places, place)
			}
		}
		if len(places) > 0 {
			lines = append(lines, label+text.Line(text.Some(places, 5)))
		}
	}
	return lines
}

// edit is a setting that names a target, with the change that would correct it.
type edit struct {
	*setting
	change
}

func (e edit) reference(target string, corrected bool) Reference {
	ref := Reference{Target: target, Place: e.Path, Edit: strings.Join(e.steps, "; "), Corrected: corrected}
	if e.host != nil {
		ref.Host = e.host.Name
	}
	return ref
}

func (e edit) String() string { return e.reference("", false).String() }

// editsFor searches every setting for these targets. What a correction would leave behind is an edit of its own.
func (c *Cluster) editsFor(targets ...*topology.Machine) (edits []edit) {
	goneOn := map[*topology.Machine]address.Set{}
	for _, s := range c.settings() {
		if goneOn[s.host] == nil {
			goneOn[s.host] = c.gone(s.host, targets...)
		}
		correction, named := rewrite(s.File, goneOn[s.host], c.successor)
		if named {
			edits = append(edits, edit{s, correction})
		}
		rest := &setting{File: kubeadm.File{Kind: kubeadm.OtherText, Path: s.Path, Content: correction.result}, host: s.host}
		if left, named := rewrite(rest.File, goneOn[s.host], ""); named && !correction.byHand {
			edits = append(edits, edit{rest, left})
		}
	}
	return edits
}

func (c *Cluster) names(s *setting, targets ...*topology.Machine) bool {
	return mentions(s.File, c.gone(s.host, targets...))
}

// alwaysCorrected are corrected in every run, because no node can join while they are wrong.
var alwaysCorrected = []clusterfacts.Setting{clusterfacts.ClusterInfo, clusterfacts.KubeadmConfig}

// Rights are the permissions that those corrections need.
func (c *Cluster) Rights() (rights []kube.Right) {
	if len(c.leaving) == 0 {
		return nil
	}
	for _, s := range alwaysCorrected {
		rights = append(rights, kube.Right{Verb: "update", Resource: "configmaps", Namespace: s.Namespace, Name: s.Name})
	}
	return rights
}

// corrects says whether a run makes this edit itself.
func (c *Cluster) corrects(e edit) bool {
	switch {
	case e.isDeployment:
		return c.editHosts && c.successor != ""
	case e.byHand:
		return false
	case e.host == nil:
		return slices.Contains(alwaysCorrected, e.object)
	case !c.editHosts || e.host.Host == nil:
		return false
	case e.Kind.StaticPod() != "":
		etcdBearsIt := e.Kind != kubeadm.EtcdManifest || len(c.facts.Etcd) > 0 && c.facts.Etcd[0].State.Tolerates() > 0
		return etcdBearsIt && len(c.facts.Machines.RemainingControlPlanes().Without(e.host)) > 0
	}
	return e.Kind != kubeadm.ComponentKubeconfig
}

// canRedirect says whether a setting that would be left without a working address can be pointed at the successor.
func (c *Cluster) canRedirect(e edit) bool {
	return c.successor != "" && (e.Kind == kubeadm.Nginx || e.Kind == kubeadm.HAProxy || e.Kind == kubeadm.KubeletConfig)
}

func (c *Cluster) redirects(t *topology.Machine) (edits []edit) {
	for _, d := range c.dependents {
		if c.editHosts && c.canRedirect(d.edit) && c.names(d.setting, t) {
			edits = append(edits, d.edit)
		}
	}
	return edits
}

// References are the settings that name a target, each with whether the run will correct it.
func (c *Cluster) References(t *topology.Machine, redirect bool) (refs []Reference) {
	redirected := text.Strings(c.redirects(t))
	for _, e := range c.editsFor(t) {
		refs = append(refs, e.reference(t.Name, c.corrects(e) || redirect && slices.Contains(redirected, e.String())))
	}
	return refs
}

// DescribeRedirect says what [Editor.Redirect] would do, or returns "" if it would do nothing.
func (c *Cluster) DescribeRedirect(t *topology.Machine) string {
	edits := c.redirects(t)
	if len(edits) == 0 {
		return ""
	}
	return "point " + text.Count(len(edits), "setting") + " at another API server" + describeRestarts(edits)
}

// DescribeCorrections says what [Editor.CorrectAll] would do, or returns "" if an earlier run has done it.
func (c *Cluster) DescribeCorrections(t *topology.Machine) string {
	switch {
	case c.editHosts:
		isLeftOut := func(e edit) bool { return !c.corrects(e) || e.Kind == kubeadm.KubeletConfig } // the redirect names the kubelets
		return "correct the ConfigMaps and the remaining hosts" + describeRestarts(slices.DeleteFunc(c.editsFor(t), isLeftOut))
	case t.Node != nil || len(t.Members) > 0 || slices.ContainsFunc(c.editsFor(t), c.corrects):
		return "correct the ConfigMaps, report the rest"
	}
	return ""
}

func describeRestarts(edits []edit) (description string) {
	hosts := map[string][]string{}
	for _, e := range edits {
		program := e.Kind.StaticPod()
		if e.Kind == kubeadm.KubeletConfig {
			program = "kubelet"
		}
		if program != "" {
			hosts[program] = append(hosts[program], e.host.Name)
		}
	}
	for _, program := range slices.Sorted(maps.Keys(hosts)) {
		description += fmt.Sprintf("; restarts %s on %s, one at a time", program, text.Some(hosts[program], 10))
	}
	return description
}

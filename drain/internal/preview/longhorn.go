package preview

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

const longhornAPI = "longhorn.io/v1beta2"

type longhornReplicaList struct {
	metav1.ListMeta `json:"metadata"`
	Items           []struct {
		Metadata struct {
			Namespace         string `json:"namespace"`
			DeletionTimestamp string `json:"deletionTimestamp"`
		} `json:"metadata"`
		Spec struct {
			NodeID     string `json:"nodeID"`
			VolumeName string `json:"volumeName"`
			HealthyAt  string `json:"healthyAt"`
			FailedAt   string `json:"failedAt"`
		} `json:"spec"`
	} `json:"items"`
}

func (f *facts) listLonghornReplicas(ctx context.Context, options metav1.ListOptions) (*longhornReplicaList, error) {
	result := f.GetJSON("/apis/"+longhornAPI+"/replicas").VersionedParams(&options, scheme.ParameterCodec).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ := result.Raw()
	var list longhornReplicaList
	return &list, json.Unmarshal(body, &list)
}

// longhornAtRisk returns the Longhorn volumes, as NAMESPACE/NAME, that have no healthy replica on a remaining
// node. With each come the nodes that have had all its data, because Longhorn salvages a failed replica.
func (f *facts) longhornAtRisk(ctx context.Context) (map[string][]string, error) {
	holders, safe := map[string][]string{}, sets.New[string]()
	err := api.EachPage(ctx, f.Client, f.listLonghornReplicas, metav1.ListOptions{}, func(page *longhornReplicaList) bool {
		for _, r := range page.Items {
			name, node := r.Metadata.Namespace+"/"+r.Spec.VolumeName, r.Spec.NodeID
			if r.Spec.HealthyAt == "" || r.Metadata.DeletionTimestamp != "" {
				continue
			}
			holders[name] = append(holders[name], node)
			// Longhorn does not mark a replica of a detached volume as failed when its node dies.
			if r.Spec.FailedAt == "" && !f.Leaving.Has(node) && kube.IsReady(f.Nodes[node]) {
				safe.Insert(name)
			}
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(holders, func(name string, _ []string) bool { return safe.Has(name) })
	return holders, nil
}

// checkLonghorn reports the Longhorn volumes whose data may be only on the targets.
func checkLonghorn(f *facts, reads *optionalReads) func(*Target) {
	var holders map[string][]string
	installed := slices.ContainsFunc(f.volumes, func(v volume) bool { return v.driver == pods.LonghornDriver })
	reads.start("Longhorn's replicas", optionalTimeout, func(ctx context.Context) (err error) {
		if !installed {
			installed, err = f.Serves(ctx, longhornAPI)
		}
		if installed {
			holders, err = f.longhornAtRisk(ctx)
		}
		return err
	}, "list replicas.longhorn.io")
	return func(t *Target) {
		if installed && holders == nil && !t.Temporary {
			t.add(finding.New(finding.LastCopy, "Longhorn could not be asked whether this node has the last replica of a volume").
				About("CSIDriver " + pods.LonghornDriver).WithRemedy("let this user list replicas.longhorn.io, and try again"))
		}
		for _, volume := range slices.Sorted(maps.Keys(holders)) {
			if slices.Contains(holders[volume], t.Node) {
				f.addLonghornVolume(t, volume)
			}
		}
	}
}

func (f *facts) addLonghornVolume(t *Target, volume string) {
	namespace, name, _ := strings.Cut(volume, "/")
	for _, v := range f.volumes {
		if v.driver == pods.LonghornDriver && v.handle == name {
			// Its pod may run on another target.
			for _, other := range f.targets {
				other.strandUsers(v)
			}
		}
	}
	object := "Longhorn volume " + volume
	unhealthy := object + " has no healthy replica on a remaining node that is Ready"
	evict := `{"spec":{"allowScheduling":false,"evictionRequested":true}}`
	lost := finding.New(finding.LastCopy, "%s, so its data is lost with this node", unhealthy).About(object).
		WithRemedy("let Longhorn move the replicas, and wait until it has finished: %s",
			pods.Kubectl("-n", namespace, "patch", "nodes.longhorn.io", t.Node, "--type=merge", "-p", evict))
	t.addUnlessTemporary(lost, unhealthy+", so it cannot be used until this one is back")
	t.leave("%s had no healthy replica on a remaining node. Restore it from a backup if this shows it as faulted: %s",
		object, pods.Kubectl("-n", namespace, "get", "volumes.longhorn.io", name))
}

package drain

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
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

func (c *Client) listLonghornReplicas(ctx context.Context, options metav1.ListOptions) (*longhornReplicaList, error) {
	result := c.getJSON("/apis/"+longhornAPI+"/replicas").VersionedParams(&options, scheme.ParameterCodec).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ := result.Raw()
	var list longhornReplicaList
	return &list, json.Unmarshal(body, &list)
}

// healthyLonghornReplicas returns, for each Longhorn volume, the nodes that have all its data.
func (c *Client) healthyLonghornReplicas(ctx context.Context) (map[types.NamespacedName][]string, error) {
	if installed, err := c.serves(ctx, longhornAPI); !installed {
		return nil, err
	}
	holders := map[types.NamespacedName][]string{}
	err := readPages(ctx, c, c.listLonghornReplicas, metav1.ListOptions{}, func(page *longhornReplicaList) bool {
		for _, r := range page.Items {
			if r.Spec.HealthyAt != "" && r.Spec.FailedAt == "" && r.Metadata.DeletionTimestamp == "" {
				name := types.NamespacedName{Namespace: r.Metadata.Namespace, Name: r.Spec.VolumeName}
				holders[name] = append(holders[name], r.Spec.NodeID)
			}
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	return holders, nil
}

// checkLonghorn warns of Longhorn volumes that have no healthy replica on a remaining node.
func checkLonghorn(c *Client, o *previewFacts, reads *optionalReads) judge {
	var holders map[types.NamespacedName][]string
	reads.start("Longhorn's replicas", optionalTimeout, func(ctx context.Context) (err error) {
		holders, err = c.healthyLonghornReplicas(ctx)
		// Longhorn does not mark a replica of a detached volume as failed when its node dies.
		maps.DeleteFunc(holders, func(_ types.NamespacedName, nodes []string) bool {
			return slices.ContainsFunc(nodes, func(node string) bool { return !o.names.Has(node) && nodeReady(o.nodes[node]) })
		})
		return err
	}, "list replicas.longhorn.io")
	return func(found *findings, t *target) {
		for _, v := range slices.SortedFunc(maps.Keys(holders), byName) {
			if !slices.Contains(holders[v], t.name) {
				continue
			}
			found.add(Finding{
				Code: CodeLastCopy, Object: "Longhorn volume " + v.String(),
				Message: fmt.Sprintf("Longhorn volume %s has no healthy replica on a remaining node that is Ready, so its data is lost with this node", v),
				Remedy: "let Longhorn move the replicas, and wait until it has finished: " + kubectlCommand("-n", v.Namespace, "patch", "nodes.longhorn.io", t.name,
					"--type=merge", "-p", `{"spec":{"allowScheduling":false,"evictionRequested":true}}`),
			})
			found.leave("Longhorn volume %s had no healthy replica on a remaining node. Restore it from a backup if this shows it as faulted: %s",
				v, kubectlCommand("-n", v.Namespace, "get", "volumes.longhorn.io", v.Name))
		}
	}
}

func byName(a, b types.NamespacedName) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

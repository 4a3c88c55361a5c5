package move

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// recordPrefix starts the name of each annotation of the old Node that holds a record, as JSON. It is
// not kept on the claim, whose namespace's users could then make a run create any volume.
const recordPrefix = "kube-noderemove/move-"

// intent is the record of an unfinished move of volumes that must stay together.
type intent struct {
	To string `json:"to"`
	// Ready is how many pods are to be ready afterwards.
	Ready int `json:"ready"`
	// Volumes are what to create if a PersistentVolume is missing: the original until the moved one
	// exists, and then that one. They have the user's reclaim policy.
	Volumes []*corev1.PersistentVolume `json:"volumes"`
	// Switched names the volumes that a run may have created for the new Node, where pods may have written since.
	Switched []string `json:"switched,omitempty"`
}

func recordName(firstVolume string) string {
	return fmt.Sprintf("%s%.8x", recordPrefix, sha256.Sum256([]byte(firstVolume)))
}

func recordsOn(node *corev1.Node) (records []intent, err error) {
	if node == nil {
		return nil, nil
	}
	for _, name := range slices.Sorted(maps.Keys(node.Annotations)) {
		if !strings.HasPrefix(name, recordPrefix) {
			continue
		}
		var r intent
		invalid := func(pv *corev1.PersistentVolume) bool {
			return pv == nil || pv.Spec.ClaimRef == nil || pathOf(pv) == ""
		}
		err := json.Unmarshal([]byte(node.Annotations[name]), &r)
		if err != nil || len(r.Volumes) == 0 || slices.ContainsFunc(r.Volumes, invalid) || name != recordName(r.Volumes[0].Name) {
			return nil, fmt.Errorf("the annotation %s of Node %s is not the record of a move; "+
				"check that the PersistentVolumes in it exist, and then remove it", name, node.Name)
		}
		records = append(records, r)
	}
	return records, nil
}

// Unfinished returns the moves off a Node that a run has begun, and that no run has finished or undone.
func Unfinished(node *corev1.Node) (groups [][]Volume, err error) {
	records, err := recordsOn(node)
	for _, r := range records {
		var group []Volume
		for _, pv := range r.Volumes {
			group = append(group, describe(pv, node.Name, r.To))
		}
		groups = append(groups, group)
	}
	return groups, err
}

func (a *attempt) save(ctx context.Context, r intent) error {
	stored, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return a.store(ctx, new(string(stored)))
}

func (a *attempt) forget(ctx context.Context) error { return a.store(ctx, nil) }

// store needs the lock, since the run that has taken it over depends on the record.
func (a *attempt) store(ctx context.Context, value *string) error {
	if err := a.Guard(ctx); err != nil {
		return err
	}
	patch := annotationPatch(a.from.UID, map[string]*string{recordName(a.intent.Volumes[0].Name): value})
	options := metav1.PatchOptions{FieldManager: kube.FieldManager}
	return kube.Retry(ctx, func(ctx context.Context) error {
		_, err := a.CoreV1().Nodes().Patch(ctx, a.from.Name, types.MergePatchType, patch, options)
		return err
	})
}

// annotationPatch fails on an object with another UID. A nil value removes its annotation.
func annotationPatch(uid types.UID, annotations map[string]*string) []byte {
	var patch struct {
		Metadata struct {
			UID         types.UID          `json:"uid"`
			Annotations map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.UID, patch.Metadata.Annotations = uid, annotations
	encoded, _ := json.Marshal(patch) // strings always encode
	return encoded
}

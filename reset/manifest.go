package reset

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

// parsePod reads a static pod's manifest as the kubelet does. With an error, it returns what it could read.
func parsePod(manifest string) (corev1.PodSpec, error) {
	var pod struct {
		Spec corev1.PodSpec `json:"spec"`
	}
	converted, err := yaml.YAMLToJSON([]byte(manifest))
	if err == nil {
		err = json.Unmarshal(converted, &pod)
	}
	return pod.Spec, err
}

// podPaths returns where the paths in a static pod's flags lie on the host. After a restore from a
// snapshot, etcd's data is often not at the path that the container sees.
func podPaths(manifest, flags string) (paths []string) {
	pod, _ := parsePod(manifest) // the kubelet cannot run a broken manifest either, and checkEtcdManifest refuses etcd's
	hostPaths := map[string]string{}
	for _, volume := range pod.Volumes {
		if volume.HostPath != nil {
			hostPaths[volume.Name] = volume.HostPath.Path
		}
	}
	for _, container := range pod.Containers {
		words := slices.Concat(container.Command, container.Args)
		for i, word := range words {
			flag, at, joined := strings.Cut(word, "=")
			if !matchesAny(flag, flags) {
				continue
			}
			if !joined && i+1 < len(words) {
				at = words[i+1]
			}
			at = path.Clean(at)
			var deepest corev1.VolumeMount
			for _, m := range container.VolumeMounts {
				m.MountPath = path.Clean(m.MountPath)
				if isInside(at, m.MountPath) && len(m.MountPath) > len(deepest.MountPath) {
					deepest = m
				}
			}
			if hostPath := hostPaths[deepest.Name]; hostPath != "" && deepest.MountPath != "" {
				paths = append(paths, path.Join(hostPath, deepest.SubPath, strings.TrimPrefix(at, deepest.MountPath)))
			}
		}
	}
	return paths
}

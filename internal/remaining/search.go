package remaining

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
)

// configMapPage is small, because each ConfigMap may have a megabyte.
const configMapPage = 20

// search goes through the objects of every namespace, and keeps only the addresses that matter.
type search struct {
	*Cluster
	gone address.Set
	// onNodes has the ConfigMaps that a DaemonSet uses, as namespace/name.
	onNodes sets.Set[string]
}

// searchObjects can do without any list but that of the DaemonSets, since only they run on every node.
func (c *Cluster) searchObjects(ctx context.Context) error {
	s := &search{Cluster: c, gone: addressesOf(c.leaving), onNodes: sets.New[string]()}
	client := c.session.Client
	err := list(ctx, s, "DaemonSets", "daemonsets.apps", client.AppsV1().DaemonSets("").List)
	if err != nil && !apierrors.IsForbidden(err) {
		return fmt.Errorf("reading the DaemonSets: %w", err)
	}
	_ = list(ctx, s, "Deployments", "deployments.apps", client.AppsV1().Deployments("").List)
	_ = list(ctx, s, "StatefulSets", "statefulsets.apps", client.AppsV1().StatefulSets("").List)
	_ = list(ctx, s, "CronJobs", "cronjobs.batch", client.BatchV1().CronJobs("").List)
	_ = list(ctx, s, "ConfigMaps", "configmaps", func(ctx context.Context, options metav1.ListOptions) (*corev1.ConfigMapList, error) {
		options.Limit = configMapPage
		return client.CoreV1().ConfigMaps("").List(ctx, options)
	})
	return ctx.Err()
}

type objectList interface {
	metav1.ListInterface
	runtime.Object
}

// list also notes its error among the skipped checks.
func list[List objectList](ctx context.Context, s *search, kind, resource string, lister kube.Lister[List]) error {
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	err := kube.EachPage(ctx, lister, metav1.ListOptions{}, func(page List) bool {
		return meta.EachListItem(page, s.visit) == nil
	})
	switch subject := "the " + kind + " that may name a target"; {
	case apierrors.IsForbidden(err):
		s.skipped = append(s.skipped, finding.Skipped{Subject: subject, Permissions: []string{"list " + resource}})
	case err != nil:
		s.skipped = append(s.skipped, finding.Skipped{Subject: subject, Reason: err.Error()})
	}
	return err
}

func (s *search) visit(object runtime.Object) error {
	switch o := object.(type) {
	case *appsv1.DaemonSet:
		s.visitDaemonSet(o)
	case *appsv1.Deployment:
		s.visitDeployment(o)
	case *appsv1.StatefulSet:
		s.addPod(kubeadm.OtherText, pathOf("StatefulSet", o), &o.Spec.Template.Spec)
	case *batchv1.CronJob:
		s.addPod(kubeadm.OtherText, pathOf("CronJob", o), &o.Spec.JobTemplate.Spec.Template.Spec)
	case *corev1.ConfigMap:
		s.visitConfigMap(o)
	}
	return nil
}

func pathOf(kind string, o metav1.Object) string {
	return kind + " " + o.GetNamespace() + "/" + o.GetName()
}

func (s *search) visitDaemonSet(set *appsv1.DaemonSet) {
	pod, path := &set.Spec.Template.Spec, pathOf("DaemonSet", set)
	for _, name := range configMapsOf(pod) {
		s.onNodes.Insert(set.Namespace + "/" + name)
	}
	for _, host := range takeAPIHosts(pod) {
		s.objects = append(s.objects, &setting{File: kubeadm.File{Kind: kubeadm.Addresses, Path: path, Content: host}})
	}
	s.addPod(kubeadm.NodeText, path, pod)
}

// visitDeployment lets a run correct those of the cluster itself, such as Cilium's operator.
func (s *search) visitDeployment(deployment *appsv1.Deployment) {
	pod, path := &deployment.Spec.Template.Spec, pathOf("Deployment", deployment)
	if deployment.Namespace == metav1.NamespaceSystem {
		object := clusterfacts.Setting{Namespace: deployment.Namespace, Name: deployment.Name}
		for _, host := range takeAPIHosts(pod) {
			file := kubeadm.File{Kind: kubeadm.Addresses, Path: path, Content: host}
			s.objects = append(s.objects, &setting{File: file, object: object, isDeployment: true})
		}
	}
	s.addPod(kubeadm.OtherText, path, pod)
}

func (s *search) visitConfigMap(cm *corev1.ConfigMap) {
	for _, key := range slices.Sorted(maps.Keys(cm.Data)) {
		file := kubeadm.File{Kind: kubeadm.OtherText, Path: pathOf("ConfigMap", cm) + ", key " + key, Content: cm.Data[key]}
		isKnown := func(k clusterfacts.Setting) bool {
			return k.Namespace == cm.Namespace && k.Name == cm.Name && k.Key == key
		}
		switch {
		case slices.ContainsFunc(clusterfacts.ConfigMaps, isKnown):
		case !s.onNodes.Has(cm.Namespace + "/" + cm.Name):
			s.addText(file)
		case key == clusterfacts.APIHostVariable:
			file.Kind = kubeadm.Addresses
			s.objects = append(s.objects, &setting{File: file})
		default:
			file.Kind = kubeadm.NodeText
			s.addText(file)
		}
	}
}

// jsonToLines puts each string of a JSON document, and each line of a string, on a line of its own.
var jsonToLines = strings.NewReplacer(`"`, "\n", `\n`, "\n", `\t`, " ")

func (s *search) addPod(kind kubeadm.Kind, path string, pod *corev1.PodSpec) {
	encoded, _ := json.Marshal(pod) // this type cannot fail
	s.addText(kubeadm.File{Kind: kind, Path: path, Content: jsonToLines.Replace(string(encoded))})
}

// addText keeps the API's other servers too, which may be the targets under another name.
func (s *search) addText(file kubeadm.File) {
	var found []string
	port := ":" + cmp.Or(s.apiPort(), "6443")
	for line := range strings.Lines(file.Content) {
		if strings.Contains(line, port) || mayName(line, s.gone) {
			found = append(found, addressesIn(line)...)
		}
	}
	found = slices.DeleteFunc(found, func(a string) bool { return !s.gone.Has(a) && !s.isOnAPIPort(a) })
	if len(found) > 0 {
		file.Content = strings.Clone(strings.Join(found, "\n")) // a substring would keep the whole text in memory
		s.objects = append(s.objects, &setting{File: file})
	}
}

// apiHostVariables returns the variables by which a pod finds the API before Services work.
func apiHostVariables(pod *corev1.PodSpec) (variables []*corev1.EnvVar) {
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		for i, variable := range container.Env {
			if variable.Name == clusterfacts.APIHostVariable && variable.Value != "" {
				variables = append(variables, &container.Env[i])
			}
		}
	}
	return variables
}

// takeAPIHosts blanks those variables, so that the search of the rest does not report them again.
func takeAPIHosts(pod *corev1.PodSpec) (hosts []string) {
	for _, variable := range apiHostVariables(pod) {
		hosts, variable.Value = append(hosts, variable.Value), ""
	}
	return slices.Compact(hosts)
}

func configMapsOf(pod *corev1.PodSpec) (names []string) {
	for _, volume := range pod.Volumes {
		if volume.ConfigMap != nil {
			names = append(names, volume.ConfigMap.Name)
		}
		for _, source := range cmp.Or(volume.Projected, &corev1.ProjectedVolumeSource{}).Sources {
			if source.ConfigMap != nil {
				names = append(names, source.ConfigMap.Name)
			}
		}
	}
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, source := range container.EnvFrom {
			if source.ConfigMapRef != nil {
				names = append(names, source.ConfigMapRef.Name)
			}
		}
		for _, variable := range container.Env {
			if variable.ValueFrom != nil && variable.ValueFrom.ConfigMapKeyRef != nil {
				names = append(names, variable.ValueFrom.ConfigMapKeyRef.Name)
			}
		}
	}
	return names
}

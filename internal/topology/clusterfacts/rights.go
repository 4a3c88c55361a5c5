package clusterfacts

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// Rights are those that [Read] needs.
func Rights() []kube.Right {
	rights := []kube.Right{
		{Verb: "list", Resource: "nodes"},
		{Verb: "get", Resource: "nodes"},
		{Verb: "list", Resource: "pods", Namespace: metav1.NamespaceSystem},
		{Verb: "list", Group: "apps", Resource: "daemonsets", Namespace: metav1.NamespaceSystem},
		{Verb: "list", Group: "discovery.k8s.io", Resource: "endpointslices", Namespace: metav1.NamespaceDefault},
	}
	for _, s := range ConfigMaps {
		rights = append(rights, kube.Right{Verb: "get", Resource: "configmaps", Namespace: s.Namespace, Name: s.Name})
	}
	return rights
}

apiVersion: v1
kind: ServiceAccount
metadata: {name: noderemove, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: noderemove}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get, list]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-root-ca.crt, cluster-info, kubeadm-config, kube-proxy, calico-config, kubernetes-services-endpoint]
    verbs: [get]
  # To remove control-plane and etcd hosts.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info, kubeadm-config], verbs: [update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [noderemove], verbs: [get, update]}
  # The rest is optional.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [""], resources: [pods, nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [services, configmaps], verbs: [list]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get, list]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list]}
  - {apiGroups: [longhorn.io], resources: [replicas], verbs: [list]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: noderemove}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: noderemove}
subjects: [{kind: ServiceAccount, name: noderemove, namespace: kube-system}]

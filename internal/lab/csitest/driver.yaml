apiVersion: v1
kind: Namespace
metadata: {name: lab-csi}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: disks.lab.example}
spec: {attachRequired: true}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: lab-disks}
provisioner: disks.lab.example
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: node-plugin, namespace: lab-csi}
spec:
  selector: {matchLabels: {app: node-plugin}}
  template:
    metadata: {labels: {app: node-plugin}}
    spec:
      containers:
        - name: plugin
          image: localhost/lab/busybox:1
          command: [/plugin, disks.lab.example, $(NODE)]
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          securityContext: {privileged: true}
          volumeMounts:
            - {name: program, mountPath: /plugin}
            - {name: plugins, mountPath: /var/lib/kubelet/plugins, mountPropagation: Bidirectional}
            - {name: pods, mountPath: /var/lib/kubelet/pods, mountPropagation: Bidirectional}
            - {name: registry, mountPath: /var/lib/kubelet/plugins_registry}
      volumes:
        - {name: program, hostPath: {path: /opt/lab-csi, type: File}}
        - {name: plugins, hostPath: {path: /var/lib/kubelet/plugins}}
        - {name: pods, hostPath: {path: /var/lib/kubelet/pods}}
        - {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry}}

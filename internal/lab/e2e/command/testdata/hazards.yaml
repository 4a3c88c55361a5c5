# What a removal of w1 and of "sick", a Node without a machine, would harm.
apiVersion: v1
kind: Namespace
metadata: {name: hazards}
---
apiVersion: v1
kind: Node
metadata:
  name: sick
  labels: {kubernetes.io/hostname: sick}
  annotations: {karpenter.sh/do-not-disrupt: "true"}
  finalizers: [example.com/hold]
spec:
  taints: [{key: example.com/sick, effect: NoExecute}]
status:
  capacity: {pods: "10", cpu: "1", memory: 1Gi}
  conditions: [{type: Ready, status: "False", message: container runtime is down}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop, namespace: hazards}
spec:
  replicas: 2
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      nodeSelector: {kubernetes.io/hostname: w1}
      containers: [{name: idle, image: "localhost/lab/busybox:1"}]
---
apiVersion: v1
kind: Service
metadata: {name: shop, namespace: hazards}
spec: {selector: {app: shop}, ports: [{port: 80}]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: report, namespace: hazards}
spec:
  backoffLimit: 0
  template:
    spec:
      nodeName: w1
      restartPolicy: Never
      containers: [{name: work, image: "localhost/lab/busybox:1", command: [sh, -c, "trap 'exit 143' TERM; sleep 600 & wait"]}]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: hazards-directory}
spec:
  capacity: {storage: 1Mi}
  accessModes: [ReadWriteOnce]
  storageClassName: directory
  hostPath: {path: /var/tmp/hazard data, type: DirectoryOrCreate}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: directory, namespace: hazards}
spec: {accessModes: [ReadWriteOnce], storageClassName: directory, resources: {requests: {storage: 1Mi}}}
---
# Both an OSD and a marked pod with a hostPath volume, since each pod takes time to start.
apiVersion: apps/v1
kind: Deployment
metadata: {name: rook-ceph-osd-3, namespace: hazards}
spec:
  selector: {matchLabels: {app: rook-ceph-osd}}
  template:
    metadata:
      labels: {app: rook-ceph-osd, ceph-osd-id: "3", portable: "false"}
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
    spec:
      nodeSelector: {kubernetes.io/hostname: w1}
      containers: [{name: idle, image: "localhost/lab/busybox:1", volumeMounts: [{name: data, mountPath: /data}]}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: directory}}]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: hazards-local}
spec:
  capacity: {storage: 1Mi}
  accessModes: [ReadWriteOnce]
  storageClassName: local
  local: {path: /var/tmp}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [sick]}]}]}}
---
# Larger, so that a claim takes it only when the one above has gone.
apiVersion: v1
kind: PersistentVolume
metadata: {name: hazards-spare}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  storageClassName: local
  local: {path: /var/tmp}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [w2]}]}]}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: hazards}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      tolerations: [{key: example.com/sick, operator: Exists}, {key: node.kubernetes.io/not-ready, operator: Exists}]
      containers: [{name: idle, image: "localhost/lab/busybox:1", volumeMounts: [{name: data, mountPath: /data}]}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], storageClassName: local, resources: {requests: {storage: 1Mi}}}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: hazards-stale}
spec: {attacher: csi.example.com, nodeName: w1, source: {persistentVolumeName: deleted-long-ago}}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: hazards-held, finalizers: [example.com/attacher]}
spec: {attacher: csi.example.com, nodeName: w1, source: {persistentVolumeName: deleted-too}}
---
apiVersion: longhorn.io/v1beta2
kind: Node
metadata: {name: w1, namespace: hazards}
spec: {allowScheduling: true}
---
apiVersion: longhorn.io/v1beta2
kind: Replica
metadata: {name: photos-r-1, namespace: hazards}
spec: {volumeName: photos, nodeID: w1, healthyAt: "2026-01-01T00:00:00Z", failedAt: ""}
---
apiVersion: longhorn.io/v1beta2
kind: Replica
metadata: {name: photos-r-2, namespace: hazards}
spec: {volumeName: photos, nodeID: w2, healthyAt: "2026-01-01T00:00:00Z", failedAt: "2026-02-01T00:00:00Z"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: hazards}
webhooks:
  - name: guard.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {service: {namespace: hazards, name: absent}}
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: hazards}}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}]

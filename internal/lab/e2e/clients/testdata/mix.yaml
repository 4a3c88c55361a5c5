# Everything on one worker that a removal can lose or interrupt. The test keeps these pods off w2 at first.
apiVersion: v1
kind: Namespace
metadata: {name: mix}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: default, namespace: mix}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: mix-local}
spec:
  capacity: {storage: 1Mi}
  accessModes: [ReadWriteOnce]
  storageClassName: local
  local: {path: /var/tmp/mix}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [w1]}]}]}}
---
# It needs a few seconds to flush, and asks for 900.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: mix}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      terminationGracePeriodSeconds: 900
      containers:
        - name: db
          image: localhost/lab/busybox:1
          command: [sh, -c, "trap 'sleep 4; echo flushed >/data/log; exit 0' TERM; sleep 3600 & wait"]
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], storageClassName: local, resources: {requests: {storage: 1Mi}}}
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: mix-owned
  ownerReferences: [{apiVersion: v1, kind: Node, name: w1, uid: NODE_UID}]
spec:
  capacity: {storage: 1Mi}
  accessModes: [ReadWriteOnce]
  storageClassName: owned
  hostPath: {path: /var/tmp/mix-owned}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: owned, namespace: mix}
spec: {accessModes: [ReadWriteOnce], storageClassName: owned, resources: {requests: {storage: 1Mi}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: mix-linstor}
spec:
  capacity: {storage: 1Mi}
  accessModes: [ReadWriteOnce]
  storageClassName: linstor
  csi: {driver: linstor.csi.linbit.com, volumeHandle: mix}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: replicated, namespace: mix}
spec: {accessModes: [ReadWriteOnce], storageClassName: linstor, resources: {requests: {storage: 1Mi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: bare, namespace: mix}
spec: {containers: [{name: idle, image: "localhost/lab/busybox:1"}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: marked, namespace: mix}
spec:
  selector: {matchLabels: {app: marked}}
  template:
    metadata: {labels: {app: marked}, annotations: {karpenter.sh/do-not-disrupt: "true"}}
    spec: {containers: [{name: idle, image: "localhost/lab/busybox:1"}]}
---
# Only w1 has this image.
apiVersion: apps/v1
kind: Deployment
metadata: {name: cached, namespace: mix}
spec:
  selector: {matchLabels: {app: cached}}
  template:
    metadata: {labels: {app: cached}}
    spec: {containers: [{name: idle, image: "localhost/lab/cached:1", imagePullPolicy: Never}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: quorum, namespace: mix}
spec:
  replicas: 3
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: quorum}}
  template:
    metadata: {labels: {app: quorum}}
    spec: {containers: [{name: idle, image: "localhost/lab/busybox:1"}]}
---
# This Job and the workflow's step end when the test says so.
apiVersion: batch/v1
kind: Job
metadata: {name: report, namespace: mix}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: work
          image: localhost/lab/busybox:1
          command: [sh, -c, "trap 'exit 143' TERM; until [ -e /mix/finish ]; do sleep 1; done; echo $HOSTNAME >>/mix/finished"]
          volumeMounts: [{name: mix, mountPath: /mix}]
      volumes: [{name: mix, hostPath: {path: /var/tmp/mix}}]
---
# Any lasting object can stand in for a workflow engine's own.
apiVersion: v1
kind: Pod
metadata:
  name: step
  namespace: mix
  ownerReferences: [{apiVersion: v1, kind: Namespace, name: default, uid: NAMESPACE_UID, controller: true}]
spec:
  restartPolicy: Never
  containers:
    - name: work
      image: localhost/lab/busybox:1
      command: [sh, -c, "trap 'exit 143' TERM; until [ -e /mix/finish ]; do sleep 1; done; echo $HOSTNAME >>/mix/finished"]
      volumeMounts: [{name: mix, mountPath: /mix}]
  volumes: [{name: mix, hostPath: {path: /var/tmp/mix}}]
---

# Removes the Node TARGET. See "From inside the cluster" in docs/runbooks.md.
apiVersion: batch/v1
kind: Job
metadata: {name: remove-TARGET, namespace: kube-system}
spec:
  # Another attempt finishes a removal that failed or was killed. It would only repeat a refusal.
  backoffLimit: 3
  podFailurePolicy:
    rules:
      - {action: FailJob, onExitCodes: {operator: In, values: [2, 3]}}
  template:
    spec:
      serviceAccountName: noderemove
      restartPolicy: Never
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchFields: [{key: metadata.name, operator: NotIn, values: [TARGET]}]
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: noderemove
          image: localhost/noderemove:release
          args:
            - TARGET
            - --yes
            - --user=deploy
            - --private-key=/ssh/key
            - --ssh-common-args=-o UserKnownHostsFile=/ssh/known_hosts
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: ssh, mountPath: /ssh, readOnly: true}]
      volumes:
        - {name: ssh, secret: {secretName: noderemove-ssh, defaultMode: 0440}}

apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: standard
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: kind-e2e.local/folder
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: local-volumes, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: local-volumes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: local-volumes}
subjects: [{kind: ServiceAccount, name: local-volumes, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: local-volumes}
rules:
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: local-volumes, namespace: kube-system}
spec:
  selector: {matchLabels: {app: local-volumes}}
  template:
    metadata: {labels: {app: local-volumes}}
    spec:
      serviceAccountName: local-volumes
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 0
      tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
      containers:
        - name: provisioner
          image: kind-e2e.local/volumes:1
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          volumeMounts:
            - {name: folders, mountPath: /var/local-volumes}
            - {name: kubectl, mountPath: /usr/local/bin/kubectl, readOnly: true}
      volumes:
        - {name: folders, hostPath: {path: /var/local-volumes, type: DirectoryOrCreate}}
        - {name: kubectl, hostPath: {path: /usr/bin/kubectl, type: File}}

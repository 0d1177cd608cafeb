apiVersion: v1
kind: ServiceAccount
metadata: {name: etcd-operator, namespace: etcd-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: etcd-operator}
rules:
  - {apiGroups: [etcd.example.com], resources: [etcdclusters], verbs: [list, watch]}
  - {apiGroups: [etcd.example.com], resources: [etcdclusters/status], verbs: [patch]}
  - {apiGroups: [apps], resources: [statefulsets, deployments], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch, create, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: etcd-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: etcd-operator}
subjects: [{kind: ServiceAccount, name: etcd-operator, namespace: etcd-operator}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: etcd-operator, namespace: etcd-operator}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {app: etcd-operator}}
  template:
    metadata: {labels: {app: etcd-operator}}
    spec:
      serviceAccountName: etcd-operator
      # Away from the workers, which tests break on purpose.
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
      containers:
        - name: operator
          image: etcd-operator:e2e
          securityContext: {runAsNonRoot: true, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}

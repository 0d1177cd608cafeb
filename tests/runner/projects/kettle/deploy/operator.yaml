apiVersion: v1
kind: ServiceAccount
metadata: {name: kettle}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kettle}
rules:
  - apiGroups: [kitchen.example.com, apps, autoscaling, coordination.k8s.io, rbac.authorization.k8s.io]
    resources: ["*"]
    verbs: ["*"]
  - apiGroups: [""]
    resources: [configmaps, events, persistentvolumeclaims, services]
    verbs: ["*"]
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kettle}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kettle}
subjects: [{kind: ServiceAccount, name: kettle, namespace: kitchen}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kettle-operator}
spec:
  selector: {matchLabels: {app: kettle-operator}}
  template:
    metadata: {labels: {app: kettle-operator}}
    spec:
      serviceAccountName: kettle
      containers: [{name: manager, image: kettle}]

apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: beds.example.com, annotations: {cert-manager.io/inject-ca-from: op/serving}}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Bed, plural: beds}
  versions:
    - {name: v1, served: true, storage: true, schema: &any {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
    - {name: v2, served: true, storage: false, schema: *any}
  conversion:
    strategy: Webhook
    webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: op, name: hooks, path: /convert}}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: beds, annotations: {cert-manager.io/inject-ca-from: op/serving}}
webhooks:
  - name: beds.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    rules: [{apiGroups: [example.com], apiVersions: [v1], resources: [beds], operations: [CREATE]}]
    clientConfig: {service: {namespace: op, name: hooks, path: /validate}}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: self-signed, namespace: op}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: serving, namespace: op}
spec: {secretName: serving, dnsNames: [hooks.op.svc], issuerRef: {name: self-signed}}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: op, namespace: op}
---
apiVersion: v1
kind: Service
metadata: {name: hooks, namespace: op}
spec: {selector: {app: op}, ports: [{port: 443, targetPort: hooks}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: op, namespace: op}
spec:
  selector: {matchLabels: {app: op}}
  template:
    metadata: {labels: {app: op}}
    spec:
      containers:
        - name: manager
          image: op:e2e
          args: [--webhook-port, "19443", --certs=/etc/certs]
          ports: [{name: hooks, containerPort: 19443}]
          volumeMounts: [{name: certs, mountPath: /etc/certs}]
      volumes: [{name: certs, secret: {secretName: serving}}]

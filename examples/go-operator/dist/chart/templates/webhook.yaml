{{- $host := printf "%s.%s.svc" .Release.Name .Release.Namespace }}
{{- $new := genSelfSignedCert $host nil (list $host) 3650 }}
{{- $keys := dict "tls.crt" ($new.Cert | b64enc) "tls.key" ($new.Key | b64enc) }}
{{- /* An upgrade keeps the certificate that the running pod has. */}}
{{- $keys = (lookup "v1" "Secret" .Release.Namespace .Release.Name).data | default $keys }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
data: {{ $keys | toJson }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {app: {{ .Release.Name }}}
  ports:
    - {port: 443, targetPort: 9443}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ .Release.Name }}
webhooks:
  - name: notes.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    rules:
      - {apiGroups: [notes.example.com], apiVersions: [v1alpha1], resources: [notes], operations: [CREATE, UPDATE]}
    clientConfig:
      caBundle: {{ index $keys "tls.crt" }}
      service:
        name: {{ .Release.Name }}
        namespace: {{ .Release.Namespace }}
        path: /validate-notes-example-com-v1alpha1-note

apiVersion: pingcap.com/v1alpha1
kind: TidbCluster
metadata:
  name: demo
spec:
  version: v8.5.2
  pvReclaimPolicy: Delete
  pd:
    baseImage: pingcap/pd
    replicas: 3
    maxFailoverCount: 0
    requests: {storage: 1Gi}
    config: {}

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
  tikv:
    baseImage: pingcap/tikv
    replicas: 3
    maxFailoverCount: 0
    evictLeaderTimeout: 30s
    requests: {storage: 1Gi}
    config: |
      storage.reserve-space = "0MB"
      storage.block-cache.capacity = "256MB"
  tidb:
    baseImage: pingcap/tidb
    replicas: 2
    maxFailoverCount: 0
    service: {type: ClusterIP}
    config: {}

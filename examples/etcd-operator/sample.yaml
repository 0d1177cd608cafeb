apiVersion: etcd.example.com/v1
kind: EtcdCluster
metadata:
  name: demo
spec:
  # Nodes that are built from packages have Debian's etcd under this name. Others pull it.
  image: registry.k8s.io/etcd:3.5.16-0
  members:
    replicas: 3
  gateway:
    replicas: 2

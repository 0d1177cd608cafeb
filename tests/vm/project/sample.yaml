apiVersion: etcd.example.com/v1
kind: EtcdCluster
metadata:
  name: demo
spec:
  image: registry.k8s.io/etcd:3.5.16-0
  members:
    replicas: 1
  gateway:
    replicas: 1

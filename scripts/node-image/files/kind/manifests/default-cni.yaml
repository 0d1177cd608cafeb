# kind needs an object here. The pod network itself is set up by containerd and route-pods.
apiVersion: v1
kind: ConfigMap
metadata: {name: pod-network, namespace: kube-system}
data: {plugins: "ptp, host-local, portmap"}

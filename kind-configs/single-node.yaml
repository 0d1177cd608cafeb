# One node, for cases that need a kubelet but no workers.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
kubeadmConfigPatches:
  # A throwaway cluster needs neither durable writes nor a choice of leader.
  - |
    kind: ClusterConfiguration
    etcd:
      local:
        extraArgs:
          unsafe-no-fsync: "true"
    controllerManager:
      extraArgs:
        leader-elect: "false"
        kube-api-qps: "200"
        kube-api-burst: "400"
    scheduler:
      extraArgs:
        leader-elect: "false"
  # RSA keys take seconds to make. kind writes kubeadm's v1beta4 from Kubernetes 1.36 on, and skips a
  # patch for another version, so this one and the next are here in both.
  - |
    kind: ClusterConfiguration
    apiVersion: kubeadm.k8s.io/v1beta3
    featureGates:
      PublicKeysECDSA: true
  - |
    kind: ClusterConfiguration
    apiVersion: kubeadm.k8s.io/v1beta4
    encryptionAlgorithm: ECDSA-P256
  # The second phase restarts the kubelet, for a rotation of its certificate in a year. This replaces
  # kind's own list, so with `kubeProxyMode: none` add addon/kube-proxy.
  - |
    kind: InitConfiguration
    apiVersion: kubeadm.k8s.io/v1beta3
    skipPhases: [preflight, kubelet-finalize]
  - |
    kind: InitConfiguration
    apiVersion: kubeadm.k8s.io/v1beta4
    skipPhases: [preflight, kubelet-finalize]
  # A Service leads to a pod soon after that is ready.
  - |
    kind: KubeProxyConfiguration
    iptables:
      minSyncPeriod: 100ms
  # A broken node is noticed after 12 s, which is six missed renewals of its lease.
  - |
    kind: ClusterConfiguration
    controllerManager:
      extraArgs:
        node-monitor-grace-period: 12s
        node-monitor-period: 1s
        node-eviction-rate: "100"
        pvclaimbinder-sync-period: 1s
  - |
    kind: KubeletConfiguration
    nodeLeaseDurationSeconds: 8
    nodeStatusUpdateFrequency: 2s
    # Its default would otherwise follow the line above.
    nodeStatusReportFrequency: 5m

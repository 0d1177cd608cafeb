#!/usr/bin/env bash
# Usage: build-payload.sh FOLDER. Writes FOLDER.img, the disk with all that the guest cannot fetch.
set -euo pipefail
payload=$1 target=$(rustc --print host-tuple)
example=examples/etcd-operator

scripts/release.sh --bin etcd-operator
rm -rf "$payload" "$payload.img"
mkdir -p "$payload/bin" "$payload/host"
cp -r tests/vm/guest tests/vm/project target/dist/"kind-e2e-$target".tar.gz{,.sha256} "$payload"
cp -r $example/deploy $example/Dockerfile "$payload/project"
install -D "target/$target/release/etcd-operator" "$payload/project/root/etcd-operator"

# A cluster on the host's private engine yields the node image, and the kind and kubectl that fit it.
shape=$PWD/kind-configs/single-node.yaml
PATH=$PWD/target/dist/kind-e2e-$target:$PATH
cd "$payload/host"
trap 'kind-e2e down' EXIT
kind-e2e run --provider kind --engine private --kind-config "$shape" --keep volumes::attachment_versions
# shellcheck disable=SC2016 # the inner shell has the cluster's variables
kind-e2e exec -- sh -ec '
  docker tag "$(docker inspect --format "{{.Config.Image}}" "$KIND_CLUSTER_NAME-control-plane")" kind-e2e.local/node:vm
  docker save --output ../node.tar kind-e2e.local/node:vm
  docker rmi kind-e2e.local/node:vm
  cp "$(command -v kind)" "$(command -v kubectl)" ../bin'

# The first patch tells kubeadm the version of the etcd in that image. The others undo the quick node
# heartbeats, which take much of an emulated processor, and which it then misses.
{
  sed 's|- role: control-plane|&\n    image: kind-e2e.local/node:vm|' "$shape"
  echo "  - '{kind: ClusterConfiguration, etcd: {local: {imageTag: 3.5.16-0}}}'"
  echo "  - '{kind: ClusterConfiguration, controllerManager: {extraArgs: {node-monitor-grace-period: 10m, node-monitor-period: 10s, pvclaimbinder-sync-period: 1m}}}'"
  echo "  - '{kind: KubeletConfiguration, nodeLeaseDurationSeconds: 120, nodeStatusUpdateFrequency: 20s}'"
} >../project/kind.yaml
chmod -R a+rX "$payload"
mke2fs -q -t ext4 -d "$payload" "$payload.img" 3G

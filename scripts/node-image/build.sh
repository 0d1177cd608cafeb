#!/usr/bin/env bash
# Usage: build.sh TAG VERSION ROOTFS_FOLDER PROGRAM...
# Builds a kind node image from the output of rootfs.sh and the Kubernetes and CoreDNS programs.
set -euo pipefail
tag=$1 version=$2 rootfs=$3
shift 3
here=$(dirname "$0")
base=kind-e2e-base:$$ builder=kind-e2e-builder-$$

trap 'docker rm --force --volumes "$builder" >/dev/null; docker rmi --no-prune "$base" >/dev/null' EXIT
docker import "$rootfs/rootfs.tar" "$base"
mounts=(--volume "$here:/recipe:ro")
for program in "$rootfs/etcd/usr/bin/etcd" "$@"; do
  mounts+=(--volume "$(realpath "$program"):/programs/$(basename "$program"):ro")
done
docker run --name "$builder" --privileged --network none --tmpfs /run --tmpfs /tmp:exec \
  "${mounts[@]}" "$base" bash /recipe/assemble.sh "$version"
docker commit --change 'ENTRYPOINT ["/kind/bin/boot"]' --change 'CMD []' \
  --change 'ENV container=docker' --change 'STOPSIGNAL SIGRTMIN+3' \
  --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' "$builder" "$tag"

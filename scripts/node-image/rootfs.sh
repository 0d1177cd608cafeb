#!/usr/bin/env bash
# Usage: rootfs.sh FOLDER. Writes the root file system that nodes of every version share.
set -euo pipefail
# shellcheck source=scripts/debian.sh
. "$(dirname "$0")/../debian.sh"

install_missing mmdebstrap mmdebstrap
uri=$(mirror)
packages=systemd,systemd-sysv,dbus,containerd,runc,containernetworking-plugins,iptables,iproute2
packages+=,conntrack,kmod,procps,mount,catatonit,busybox-static
mmdebstrap --mode=root --variant=essential --include="$packages" --aptopt='Acquire::Retries "3"' \
  --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
  --dpkgopt='path-exclude=/usr/share/locale/*' \
  "$source_release" "$1/rootfs.tar" "deb [signed-by=$keyring] $uri $source_release main"
mkdir "$1/etcd"
unpack "$source_release" "$1/etcd" etcd-server

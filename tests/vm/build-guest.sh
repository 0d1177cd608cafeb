#!/usr/bin/env bash
# Usage: build-guest.sh FOLDER. Writes the disk, the kernel and the initrd of a Debian 13 guest there.
set -euo pipefail
# shellcheck source=scripts/debian.sh
. "$(dirname "$0")/../../scripts/debian.sh"
root=$1/root

packages=linux-image-cloud-amd64,systemd,systemd-sysv,udev,dbus,dbus-user-session,libpam-systemd,login
packages+=,iproute2,iptables,nftables,kmod,procps,ca-certificates,jq,docker.io,docker-cli,docker-buildx,docker-registry
packages+=,podman,crun,uidmap,passt,netavark,aardvark-dns,catatonit,busybox-static
mmdebstrap --mode=root --variant=apt --include="$packages" --aptopt='Acquire::Retries "3"' \
  --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
  "$source_release" "$root" "deb [signed-by=$keyring] $(mirror) $source_release main"

chroot "$root" useradd --create-home --shell /bin/bash tester
# Each lane starts only the engine that it is about.
chroot "$root" systemctl disable docker.service docker.socket containerd.service docker-registry.service
echo guest >"$root/etc/hostname"
echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
echo 'nameserver 127.0.0.1' >"$root/etc/resolv.conf"
# The kernel's command line names this unit. All that changes often is on the second disk.
cat >"$root/etc/systemd/system/lane@.service" <<'UNIT'
[Unit]
Requires=multi-user.target
After=multi-user.target
SuccessAction=poweroff-force
FailureAction=poweroff-force

[Service]
Type=oneshot
ExecStart=mount -o ro /dev/vdb /mnt
ExecStart=/mnt/guest/prepare.sh %i
StandardOutput=append:/dev/ttyS1
UNIT

cp "$root"/boot/vmlinuz-* "$1/kernel"
cp "$root"/boot/initrd.img-* "$1/initrd"
mke2fs -q -t ext4 -d "$root" "$1/disk" 16G
rm -r "$root"

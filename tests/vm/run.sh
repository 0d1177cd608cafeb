#!/usr/bin/env bash
# Usage: run.sh LANE... Boots a Debian 13 guest for each lane. A lane that fails does not stop the later ones.
set -euo pipefail
cd "$(dirname "$0")/../.."
out=$PWD/target/vm

for lane in "${@:?name a lane}"; do
  case $lane in
  docker | podman | remote | podman-rootful) rm -rf "$out/reports/$lane" ;;
  *) echo "there is no lane \"$lane\"; pick from docker, podman, remote and podman-rootful" >&2 && exit 2 ;;
  esac
done
if [ "$(id -u) $(uname -m)" != "0 x86_64" ] || ! grep -qx ID=debian /etc/os-release; then
  echo "make vm builds the guest and its node image from packages, so it needs root on Debian 12 or 13 for x86-64" >&2
  exit 3
fi

tests/vm/host-packages.sh
guest=$out/guest-$(cat tests/vm/build-guest.sh scripts/debian.sh | sha256sum | cut -c 1-12)
if [ ! -d "$guest" ]; then
  rm -rf "$out"/guest-*
  mkdir -p "$guest.partial"
  tests/vm/build-guest.sh "$guest.partial"
  mv "$guest.partial" "$guest"
fi
tests/vm/build-payload.sh "$out/payload"

# /dev/kvm can exist on a processor that does not offer virtualization, and then boots no guest.
if [ -w /dev/kvm ] && grep -qwE 'vmx|svm' /proc/cpuinfo; then
  machine=(-accel kvm -cpu host) scale=2
else
  machine=(-accel 'tcg,thread=multi,tb-size=2048' -cpu Nehalem) scale=10
fi

status=0
for lane in "$@"; do
  reports=$out/reports/$lane started=$SECONDS
  mkdir -p "$reports"
  rm -f "$out/results.tar"
  truncate --size 256M "$out/results.tar"
  echo "== lane $lane"
  # The first serial port is the kernel's, and the second the lane's. Writes to the guest's disk are dropped.
  timeout --foreground 1h qemu-system-x86_64 "${machine[@]}" -smp 2 -m 6144 -nic none -display none -no-reboot \
    -kernel "$guest/kernel" -initrd "$guest/initrd" -device virtio-rng-pci \
    -append "root=/dev/vda rw console=ttyS0 panic=1 mitigations=off nokaslr init_on_alloc=0 tsc=reliable systemd.unit=lane@$lane.service systemd.setenv=E2E_TIMEOUT_SCALE=$scale" \
    -drive "file=$guest/disk,format=raw,if=virtio,snapshot=on" \
    -drive "file=$out/payload.img,format=raw,if=virtio,readonly=on" \
    -drive "file=$out/results.tar,format=raw,if=virtio" \
    -serial "file:$reports/console.log" -serial file:/dev/stdout </dev/null | tee "$reports/lane.log" || true
  tar -xf "$out/results.tar" -C "$reports" --no-same-owner
  if [ -e "$reports/passed" ]; then verdict=passed; else verdict=FAILED status=1; fi
  echo "== lane $lane $verdict in $((SECONDS - started)) s; its reports are in $reports"
done
exit "$status"

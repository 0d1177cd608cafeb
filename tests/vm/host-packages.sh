#!/usr/bin/env bash
# Installs what the host needs to build the guest and to boot it.
set -euo pipefail
# shellcheck source=scripts/debian.sh
. "$(dirname "$0")/../../scripts/debian.sh"

install_missing mmdebstrap mmdebstrap
install_missing mke2fs e2fsprogs
if [ "$host_release" != bookworm ]; then
  install_missing qemu-system-x86_64 qemu-system-x86
elif ! qemu-system-x86_64 --version 2>/dev/null | grep -qE 'version [1-9][0-9]\.'; then
  # Debian 12's own QEMU 7.2 makes the guest's kernel panic. The host's apt sources stay as they are.
  state=$(mktemp -d)
  trap 'rm -r "$state"' EXIT
  for release in bookworm bookworm-backports; do
    echo "deb [signed-by=$keyring] $(mirror) $release main"
  done >"$state/sources.list"
  mkdir -p "$state/lists/partial"
  apt=(apt-get -qq -o APT::Sandbox::User=root -o "Dir::State::Lists=$state/lists"
    -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=/dev/null)
  "${apt[@]}" update
  DEBIAN_FRONTEND=noninteractive "${apt[@]}" install --no-install-recommends \
    --target-release bookworm-backports qemu-system-x86
fi

#!/usr/bin/env bash
# Usage: unshare --net --mount start.sh FOLDER. Becomes a dockerd that keeps its state there.
set -euo pipefail

# The only interface: nothing that a node sends can leave the machine.
ip link set lo up
# Hides the sockets of an installed Docker and containerd, which dockerd would otherwise use.
mount -t tmpfs tmpfs /run

echo '{}' >"$1/daemon.json"
exec dockerd --config-file "$1/daemon.json" --data-root "$1/data" --host "unix://$1/docker.sock" \
  --group root --bridge none --dns 127.0.0.1 --dns-search . --shutdown-timeout 5

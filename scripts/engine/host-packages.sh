#!/usr/bin/env bash
# Installs what dockerd needs from the host. Neither package has a service.
set -euo pipefail
# shellcheck source=scripts/debian.sh
. "$(dirname "$0")/../debian.sh"

install_missing iptables iptables
install_missing ip iproute2

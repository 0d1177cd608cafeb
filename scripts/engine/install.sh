#!/usr/bin/env bash
# Usage: install.sh FOLDER. Unpacks a Docker engine there. No package script runs.
set -euo pipefail
# shellcheck source=scripts/debian.sh
. "$(dirname "$0")/../debian.sh"

unpack "$source_release" "$1" docker.io docker-cli
# These two link against the host's libraries.
unpack "$host_release" "$1" containerd runc

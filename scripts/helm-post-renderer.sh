#!/usr/bin/env bash
# Usage: helm-post-renderer.sh FOLDER. Hands Helm's manifests to the runner, and prints its answer.
set -euo pipefail
cd "$1"
cat >rendering
mv rendering rendered
until [ -e adapted ]; do sleep 0.05; done
cat adapted

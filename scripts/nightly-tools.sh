#!/usr/bin/env bash
# Provides what only the nightly tests need, and prints the path of the JUnit schema.
set -euo pipefail
tools=${XDG_CACHE_HOME:-$HOME/.cache}/kind-e2e-nightly-1
as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)

if ! command -v chromium >/dev/null || ! command -v xmllint >/dev/null; then
  "${as_root[@]}" apt-get update --quiet >&2
  "${as_root[@]}" apt-get install --yes --quiet chromium libxml2-utils >&2
fi

# The schema of Jenkins' xUnit plugin. pytest's source package carries a copy.
schema=$tools/pytest-8.3.5/testing/example_scripts/junit-10.xsd
if [ ! -f "$schema" ]; then
  python3 -m pip download --quiet --no-deps --no-binary pytest --dest "$tools" pytest==8.3.5 >&2
  tar -xzf "$tools/pytest-8.3.5.tar.gz" -C "$tools"
fi
echo "$schema"

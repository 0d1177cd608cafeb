#!/usr/bin/env bash
# Fails if a program that was written against the last release would no longer compile.
set -euo pipefail
cd "$(dirname "$0")/.."

released=733f4ca
tool=${XDG_CACHE_HOME:-$HOME/.cache}/kind-e2e-semver-checks-0.51.0
if [ ! -x "$tool/bin/cargo-semver-checks" ]; then
  # It runs for seconds, so an unoptimised build is the faster choice.
  CARGO_PROFILE_DEV_DEBUG=false cargo install --locked --debug --root "$tool" cargo-semver-checks@0.51.0
fi

# Between two versions 0.1.0 the tool would assume a patch release. Additions are allowed here, and breaks are not.
PATH=$tool/bin:$PATH cargo semver-checks --package kind-e2e --baseline-rev $released --release-type minor

#!/usr/bin/env bash
# Everything, on every supported version. A part that fails does not stop the later ones.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

out=target/nightly
status=0
rm -rf "$out"

matrix() {
  cargo test --locked --test e2e -- --include-ignored --audit-gates --fail-if-all-skipped \
    --provider "$1" --k8s "$2" --artifacts "$out/$1-$2" || status=1
}

JUNIT_SCHEMA=$(scripts/nightly-tools.sh) cargo test --locked --test runner -- --ignored || status=1
matrix bare 1.9.8,1.15.0,1.15.4,1.30.3,1.31.4,1.34.3
# One version at a time, because a case that fills the disk would disturb its twin on another version.
for version in 1.30 1.31 1.34; do matrix kind "$version"; done
make macos || status=1
make semver || status=1
make vm || status=1
cargo run --locked --quiet --bin kind-e2e -- report "$out"/bare-* "$out"/kind-* --artifacts "$out" || status=1
exit "$status"

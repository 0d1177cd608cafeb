#!/usr/bin/env bash
# Everything, on every supported version. A part that fails does not stop the later ones.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

out=target/nightly
status=0
verdicts=()
rm -rf "$out"

# Usage: part NAME COMMAND...
part() {
  local started=$SECONDS verdict=passed
  "${@:2}" || verdict=FAILED status=1
  verdicts+=("== nightly: $1 $verdict in $((SECONDS - started)) s")
  echo "${verdicts[-1]}"
}

matrix() {
  part "$1 $2" cargo test --locked --test e2e -- --include-ignored --audit-gates --fail-if-all-skipped \
    --provider "$1" --k8s "$2" --artifacts "$out/$1-$2"
}

for target in macos semver vm; do part "$target" make "$target"; done
part "the runner's tests" env JUNIT_SCHEMA="$(scripts/nightly-tools.sh)" cargo test --locked --test runner -- --ignored
matrix bare 1.9.8,1.15.0,1.15.4,1.30.3,1.31.4,1.34.3
# One version at a time, because a case that fills the disk would disturb its twin on another version.
for version in 1.30 1.31 1.34; do matrix kind "$version"; done
part "the merged report" cargo run --locked --quiet --bin kind-e2e -- report "$out"/bare-* "$out"/kind-* --artifacts "$out"

# Hours of output lie between the parts, so the end repeats their verdicts.
printf '%s\n' '' "${verdicts[@]}"
exit "$status"

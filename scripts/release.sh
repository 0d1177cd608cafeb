#!/usr/bin/env bash
# Usage: release.sh [CARGO ARGUMENT...]
# Builds the command for this machine, and writes its archive and checksum into target/dist.
set -euo pipefail
cd "$(dirname "$0")/.."

target=$(rustc --print host-tuple)
# With --target, this flag spares build scripts and procedural macros, which cannot be static.
[[ $target != *-linux-* ]] || export RUSTFLAGS='-C target-feature=+crt-static'
cargo build --locked --release --target "$target" --target-dir target --config 'profile.release.strip=true' \
  --bin kind-e2e "$@"

name=kind-e2e-$target
rm -rf "target/dist/$name"
mkdir -p "target/dist/$name/completions"
cp "target/$target/release/kind-e2e" LICENSE README.md "target/dist/$name"
cd target/dist
"$name/kind-e2e" completions bash >"$name/completions/kind-e2e.bash"
"$name/kind-e2e" completions zsh >"$name/completions/_kind-e2e"
"$name/kind-e2e" completions fish >"$name/completions/kind-e2e.fish"
tar -czf "$name.tar.gz" "$name"
shasum --algorithm 256 "$name.tar.gz" >"$name.tar.gz.sha256"

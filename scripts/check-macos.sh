#!/usr/bin/env bash
# Type-checks everything for macOS on Apple silicon, from Linux. It links and runs nothing.
set -euo pipefail
cd "$(dirname "$0")/.."

target=aarch64-apple-darwin
# conda-forge has no standard library for macOS of Rust 1.95.
rust=${XDG_CACHE_HOME:-$HOME/.cache}/kind-e2e-rust-macos-1
if [ ! -d "$rust/lib/rustlib/$target" ]; then
  micromamba create --yes --quiet --prefix "$rust" --override-channels --channel conda-forge \
    rust=1.96.0 "rust-std-$target=1.96.0"
fi

# ring's C code needs Apple's headers. A type check does not use what it compiles to.
export CC_aarch64_apple_darwin=true AR_aarch64_apple_darwin=true
PATH=$rust/bin:$PATH cargo check --locked --all-targets --target "$target" --target-dir target/macos

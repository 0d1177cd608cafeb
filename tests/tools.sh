#!/usr/bin/env bash
# Runs a command with the tools that the tests need on PATH. Those that the machine lacks are fetched into the cache.
set -euo pipefail

tools=${XDG_CACHE_HOME:-$HOME/.cache}/kind-e2e-test-tools
export PATH=$PATH:$tools/bin:$tools/go/bin:$tools/python/bin

if ! command -v micromamba >/dev/null; then
  platform=linux-$(uname -m | sed s/x86_64/64/)
  url=${MICROMAMBA_RELEASE:-https://github.com/mamba-org/micromamba-releases/releases/download/2.3.2-0}/micromamba-$platform
  mkdir -p "$tools/bin"
  curl --fail --silent --show-error --location --output "$tools/download" "$url"
  echo "$(curl --fail --silent --show-error --location "$url.sha256" | cut -d ' ' -f 1)  $tools/download" | sha256sum --check --quiet
  install "$tools/download" "$tools/bin/micromamba"
fi

install_unless_found() {
  command -v "$1" >/dev/null ||
    micromamba create --yes --quiet --prefix "$tools/$2" --override-channels --channel conda-forge "$3"
}
install_unless_found go go 'go-nocgo=1.25'
install_unless_found python3 python 'python=3.13'

exec "$@"

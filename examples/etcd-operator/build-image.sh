#!/usr/bin/env bash
# Builds the operator into the image $IMAGE, with no base image to pull.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
if [ "$(uname)" != Linux ]; then
  echo "this script copies a program built on this machine into an image, so it needs Linux" >&2
  exit 1
fi

program=$(cargo build --manifest-path "$here/../../Cargo.toml" --bin etcd-operator --message-format json-render-diagnostics |
  sed -n 's/.*"executable":"\([^"]*etcd-operator\)".*/\1/p')

context=$(mktemp -d)
trap 'rm -r "$context"' EXIT
install -d -m 755 "$context/root"
strip -o "$context/root/etcd-operator" "$program"
ldd "$program" | grep -o '/[^ ]*' | xargs cp -L --parents -t "$context/root"
chmod -R a+rX "$context/root"
cp "$here/Dockerfile" "$context"
docker build --quiet --tag "$IMAGE" "$context"

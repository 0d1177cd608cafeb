#!/usr/bin/env bash
# Builds the operator into the image $IMAGE, which has no base image.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
engine=${CONTAINER_TOOL:-docker}

# Prints the build context as an archive, because Docker from a snap cannot read /tmp.
print_context() {
  program=$(cargo build --locked --manifest-path "$here/../../Cargo.toml" --bin etcd-operator \
    --message-format json-render-diagnostics | sed -n 's/.*"executable":"\([^"]*etcd-operator\)".*/\1/p')
  context=$(mktemp -d)
  trap 'rm -r "$context"' EXIT
  install -D --strip "$program" "$context/root/etcd-operator"
  # `cp --parents` would copy the mode of Fedora's /usr/lib64, in which only root can write.
  ldd "$program" | grep -o '/[^ ]*' | xargs -I {} install -D {} "$context/root{}"
  cp "$here/Dockerfile" "$context"
  tar -C "$context" -c Dockerfile root
}

if [ "${1:-}" = --print-context ]; then
  print_context
elif [ "$(uname)" = Linux ]; then
  print_context | "$engine" build --quiet --tag "$IMAGE" -
else
  # A node runs Linux programs, so the compiler runs in a container. The volume keeps its work for the next build.
  "$engine" run --rm --volume "$here/../..:/src:ro" --volume kind-e2e-example-build:/cache \
    --env CARGO_HOME=/cache/home --env CARGO_TARGET_DIR=/cache/target docker.io/library/rust:1.95 \
    /src/examples/etcd-operator/build-image.sh --print-context | "$engine" build --quiet --tag "$IMAGE" -
fi

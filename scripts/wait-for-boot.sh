#!/usr/bin/env bash
# kind finds this script on PATH as `docker` or `podman`. kind gives a node a fixed 30 s from the end of `run` until
# systemd is up, so for a node, `run` ends only once it is.
[[ $1 == run && "$*" =~ --name\ ([^ ]+).*io\.x-k8s\.kind\.role=(control-plane|worker) ]] || exec "$KIND_E2E_ENGINE" "$@"
node=${BASH_REMATCH[1]}
"$KIND_E2E_ENGINE" "$@" || exit

# The log ends if the node stops. After that or a long silence, kind reports the failure itself.
while IFS= read -r -t "$KIND_E2E_BOOT_SECONDS" line && [[ $line != *"Reached target "*"Multi-User System"* ]]; do
  :
done < <(exec "$KIND_E2E_ENGINE" logs --follow "$node" 2>&1)
kill $! 2>/dev/null || true

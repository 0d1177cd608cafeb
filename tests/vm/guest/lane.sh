#!/usr/bin/env bash
# Usage: lane.sh LANE. What the user does in the guest. The first check that fails ends it.
set -euxo pipefail
lane=$1 engine=docker
[[ $lane != podman* ]] || engine=podman

[ "$(stat --file-system --format %T /sys/fs/cgroup)" = cgroup2fs ]
[ "$lane" = podman-rootful ] || [ "$(id -u)" != 0 ]

(cd /mnt && sha256sum --check kind-e2e-*.sha256)
tar -xzf /mnt/kind-e2e-*.tar.gz
install -D kind-e2e-*/kind-e2e .local/bin/kind-e2e
PATH=$HOME/.local/bin:/mnt/bin:$PATH
# As root on Debian, `auto` would prefer a private engine.
[ "$lane" != podman-rootful ] || export E2E_ENGINE=podman
# Debian's default inotify limits make doctor exit with 3. They stay, because one node should fit in them.
kind-e2e doctor | tee doctor.txt || [ $? = 3 ]
[ "$(grep -cE '^ok +(engine|cgroups) ' doctor.txt)" = 2 ]

$engine load --input /mnt/node.tar
mkdir -p probe/bin
cp /usr/bin/busybox probe/bin
for program in sh awk sleep timeout nslookup nc true; do ln -s busybox probe/bin/$program; done
probe=127.0.0.1:5000/probe
tar -C probe -c bin | $engine import --change 'ENV PATH=/bin' - $probe
$engine push $probe
$engine rmi $probe
$engine pull $probe
by_digest=$($engine image inspect --format '{{index .RepoDigests 0}}' $probe)
$engine rmi $probe

cp -r /mnt/project .
cd project
sed -i "s|@PROBE@|$by_digest|" e2e.toml
kind-e2e run --artifacts /tmp/results off_by_default resolves_cluster_dns
jq --exit-status '[.runs[].cases[].outcome] == ["passed", "passed"]' /tmp/results/report.json

# An assignment fails with its command, so an engine that does not answer cannot look empty.
containers=$($engine ps --all --quiet)
volumes=$($engine volume ls --quiet)
clusters=$(ls -A ~/.cache/kind-e2e/clusters)
processes=$(ps -e -o args= | awk '/[e]2e-[0-9a-f]{8}|[k]ubelet|[k]ill -TERM 0/')
[ -z "$containers$volumes$clusters$processes" ]
[ ! -e ~/.kube ]

#!/usr/bin/env bash
# Usage: prepare.sh LANE. Runs as root in the guest: sets the machine up as its owner would, and logs the user in.
set -euxo pipefail
lane=$1 user=tester
variables=(--setenv "E2E_TIMEOUT_SCALE=$E2E_TIMEOUT_SCALE")
trap 'journalctl --no-pager >/tmp/results/journal.log; tar -cf /dev/vdc -C /tmp/results .; sync' EXIT
install -d -o tester /tmp/results

# An emulated processor pays dearly for each switch between processes, and Go's programs wake up thousands
# of times a second. These settings let wake-ups bunch up. Everything started from here on inherits them.
if [ "$(systemd-detect-virt)" = qemu ]; then
  echo 4000000 | tee /proc/1/timerslack_ns /proc/$$/timerslack_ns
  echo NO_WAKEUP_PREEMPTION >/sys/kernel/debug/sched/features
  echo 24000000 >/sys/kernel/debug/sched/base_slice_ns
fi


# Each engine pulls the probe image from a registry on its own loopback, which no node can reach.
registry=(docker-registry serve /mnt/guest/registry.yaml)
case $lane in
docker)
  usermod --append --groups docker tester
  systemctl start docker
  systemd-run "${registry[@]}"
  ;;
podman*)
  rm /usr/bin/docker
  printf '[[registry]]\nlocation = "127.0.0.1:5000"\ninsecure = true\n' >/etc/containers/registries.conf.d/local.conf
  systemd-run "${registry[@]}"
  [ "$lane" = podman ] || user=root
  ;;
remote)
  ip netns add daemon
  ip link add client type veth peer name eth0 netns daemon
  ip address add 10.200.0.1/24 dev client
  ip link set client up
  ip -netns daemon -batch - <<<$'address add 10.200.0.2/24 dev eth0\nlink set eth0 up\nlink set lo up'
  echo '10.200.0.2 docker' >>/etc/hosts
  # This is the image store of Docker Desktop and of Docker 29. The lane `docker` has the classic one.
  echo '{"features": {"containerd-snapshotter": true}}' >/etc/docker/daemon.json
  elsewhere=(systemd-run --property NetworkNamespacePath=/run/netns/daemon)
  "${elsewhere[@]}" "${registry[@]}"
  "${elsewhere[@]}" --service-type notify --property Delegate=yes --property NotifyAccess=all \
    --property TimeoutStartSec=600 dockerd --host tcp://10.200.0.2:2375 --tls=false
  variables+=(--setenv DOCKER_HOST=tcp://docker:2375)
  ;;
esac

# PAM makes this a login session, with the user's own systemd beside it.
systemd-run --uid $user --property PAMName=login --property 'WorkingDirectory=~' --wait --pipe --quiet \
  "${variables[@]}" /mnt/guest/lane.sh "$lane" 2>&1 </dev/null | cat
touch /tmp/results/passed

#!/usr/bin/env bash
# Usage: assemble.sh VERSION. Runs inside the future node image, with the programs in /programs.
set -euo pipefail
version=$1

cp -r /recipe/files/. /
chmod 755 /kind/bin/*
install /programs/{kubeadm,kubelet,kubectl} /usr/bin/
printf '%s' "v$version" >/kind/version
mkdir -p /etc/kubernetes/manifests /etc/cni/net.d
systemctl enable containerd kubelet
# A node shares the host's kernel, so it must not set that kernel's modules, clock or formats.
systemctl mask systemd-binfmt systemd-modules-load systemd-sysctl getty-static console-getty

# kind copies /var into a new volume for each node. Outside it, all nodes share these layers.
mkdir -p /kind/content /var/lib/containerd
ln -s /kind/content /var/lib/containerd/io.containerd.content.v1.content

kubeadm config images list --kubernetes-version "v$version" >/tmp/images
named() { grep "/$1:" /tmp/images; }
sed -i "s|@PAUSE_IMAGE@|$(named pause)|" /etc/containerd/config.toml

containerd --log-level error &
containerd_pid=$!
root=/tmp/root

# add FOLDER PROGRAM...: copies programs into the next image, with the libraries they load.
add() {
  local folder=$root$1
  shift
  mkdir -p "$folder"
  cp -L "$@" "$folder"
  # Some programs look static to ldd yet need glibc's loader, which `true` brings along.
  { ldd "$@" /usr/bin/true 2>/dev/null || true; } |
    awk '/^\t/ { for (i = 1; i <= NF; i++) if ($i ~ /^\//) print $i }' |
    sort -u | xargs -r cp -L --parents -t "$root"
}

add_shell() {
  add /bin /usr/bin/busybox
  for applet in $(busybox --list); do [ -e "$root/bin/$applet" ] || ln -s busybox "$root/bin/$applet"; done
}

# finish NAME CONFIG [VARIABLE]: imports what was added as an image. CONFIG is JSON members.
# Unless VARIABLE replaces that, a Go program runs on one thread, as the node's own services do.
finish() {
  install -d -m 1777 "$root/tmp"
  tar -C "$root" -cf /tmp/layer.tar .
  printf '{"architecture":"%s","os":"linux","config":{"Env":["PATH=%s","%s"],%s},
    "rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' "$(dpkg --print-architecture)" \
    /usr/local/bin:/usr/sbin:/bin "${3:-GOMAXPROCS=1}" "$2" "$(sha256sum /tmp/layer.tar | cut -d' ' -f1)" >/tmp/config.json
  printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' "$1" >/tmp/manifest.json
  tar -C /tmp -c manifest.json config.json layer.tar | ctr -n k8s.io images import --no-unpack -
  rm -r "$root"
}

for component in kube-apiserver kube-controller-manager kube-scheduler; do
  add /usr/local/bin "/programs/$component"
  finish "$(named $component)" "\"Cmd\":[\"$component\"]" GOGC=200
done

add /usr/local/bin /programs/kube-proxy
add /usr/sbin /usr/sbin/{ip,ip6}tables{,-save,-restore} /usr/sbin/conntrack
extensions=$(echo /usr/lib/*/xtables)
add "$extensions" "$extensions"/*
cp --parents /etc/protocols "$root" 2>/dev/null || true
finish "$(named kube-proxy)" '"Cmd":["kube-proxy"]'

# Tagged with its real version. The runner gives kubeadm the same tag.
add /usr/local/libexec /programs/etcd
install -D /kind/bin/start-etcd "$root/usr/local/bin/etcd"
add_shell
finish "$(named etcd | cut -d: -f1):3.5.16-0" '"Cmd":["etcd"]'

add /usr/local/bin /programs/coredns /kind/bin/{start-coredns,wait-for-api}
add_shell
finish "$(named coredns)" '"Entrypoint":["start-coredns"]'

add /usr/local/bin /usr/bin/catatonit
finish "$(named pause)" '"Entrypoint":["catatonit","-P"],"User":"65535"'

add_shell
finish kind-e2e.local/probe:1 '"Cmd":["sh"]'

# kubectl comes from the node at run time; only its libraries are needed here.
add /usr/local/bin /usr/bin/kubectl /kind/bin/{provision-volumes,wait-for-api}
rm "$root/usr/local/bin/kubectl"
add_shell
finish kind-e2e.local/volumes:1 '"Entrypoint":["provision-volumes"]'

kill "$containerd_pid"
wait

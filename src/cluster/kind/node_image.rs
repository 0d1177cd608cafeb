//! Node images built from packages, for an engine that reaches no registry.

use anyhow::{Context, Result};
use semver::Version;

use crate::{
    engine::Engine,
    output::progress,
    tools::{PINS, Program, cache, scripts},
    version::WantedVersion,
};

/// Before 1.24 kind uses another cgroup driver than the image's containerd does.
const OLDEST: Version = Version::new(1, 24, 0);
const PROGRAMS: [&str; 7] = [
    "kubeadm",
    "kubelet",
    "kube-proxy",
    "kubectl",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];

pub(super) const PROBE_IMAGE: &str = "kind-e2e.local/probe:1";
/// Tells kubeadm that the image has etcd 3.5, which it would otherwise look for under a newer tag.
pub(super) const KUBEADM_PATCH: &str = "kind: ClusterConfiguration\netcd: {local: {imageTag: 3.5.16-0}}\n";

/// Returns the node image's tag. The image is built unless the engine has one from the current scripts.
pub(super) async fn ensure(engine: &Engine, wanted: WantedVersion) -> Result<String> {
    let version = PINS.release(wanted, &OLDEST)?;
    let inputs =
        cache::fingerprint([scripts::fingerprint(&["debian.sh", "node-image"]), PINS.coredns.to_string()]);
    let tag = format!("kind-e2e.local/node:v{version}-{inputs}");

    let _building = cache::lock("node-image").await?;
    let of_this_version = format!("kind-e2e.local/node:v{version}-");
    let names = engine.images().await?.into_iter().map(|(name, _)| name);
    let built: Vec<_> = names.filter(|name| name.starts_with(&of_this_version)).collect();
    if built.contains(&tag) {
        return Ok(tag);
    }

    let mut programs = Vec::new();
    for name in PROGRAMS {
        let located = Program::kubernetes(name, &version).locate().await;
        programs.push(located.with_context(|| PINS.no_release(wanted, &OLDEST))?);
    }
    programs.push(Program::coredns().locate().await?);
    let rootfs = format!("rootfs-{}", scripts::fingerprint(&["debian.sh", "node-image/rootfs.sh"]));
    let rootfs = cache::entry(&rootfs, |dir| async {
        let label = "Building a Debian 13 root file system (installs mmdebstrap if it is missing)";
        progress::step(label, scripts::command("node-image/rootfs.sh").await?.arg(dir).run()).await.map(drop)
    });
    let build =
        scripts::command("node-image/build.sh").await?.env(&engine.env()).args([&tag, &version.to_string()]);
    let build = build.arg(rootfs.await?).args(programs);
    progress::step(format!("Building the node image for {version}"), build.run()).await?;

    // Outdated images waste disk. The engine refuses to remove one that a kept cluster uses, which is fine.
    for outdated in built {
        let _ = engine.remove_image(&outdated).await;
    }
    Ok(tag)
}

//! Choosing a version of the `kind` program, and building its command lines.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, time::Duration};

use anyhow::{Context, Result};
use semver::Version;

use super::Nodes;
use crate::{
    deadline,
    engine::{Engine, EngineKind},
    tools::{Cmd, Env, Located, Program, scripts},
};

pub(super) const KUBECONFIG: &str = "kind.kubeconfig";

/// Finds a `kind` that supports this engine and, if given, this minor version of Kubernetes.
pub(in crate::cluster) async fn find(engine: &Engine, minor: Option<u64>) -> Result<Located> {
    let podman = if engine.kind == EngineKind::Podman { Some(engine.info().await?) } else { None };
    let podman = podman.and_then(|info| info.version.split('.').next()?.parse().ok());
    oldest_for(minor, podman).map_or_else(Program::kind, |oldest| Program::kind_from(&oldest)).find().await
}

fn oldest_for(kubernetes_minor: Option<u64>, podman_major: Option<u64>) -> Option<Version> {
    // kind before 0.33 cannot list Podman 6's containers. Before 0.32 it writes v1beta3, which 1.37 rejects.
    let needs = [(podman_major >= Some(6), 33), (kubernetes_minor >= Some(37), 32)];
    needs.into_iter().find(|(applies, _)| *applies).map(|(_, minor)| Version::new(0, minor, 0))
}

/// Names the engine, because kind would otherwise detect one itself and might pick another.
pub(super) fn on_engine(env: Env, engine: &Engine) -> Env {
    env.set("KIND_EXPERIMENTAL_PROVIDER", engine.program())
}

/// The network that the cluster has to itself, if any. Nodes that are built from packages answer ARP requests
/// for their pods, so on one network, two clusters would get each other's packets.
pub(super) fn own_network(nodes: &Nodes) -> Option<&str> {
    nodes.engine.is_isolated().then_some(&nodes.state.name)
}

/// The command `kind VERB cluster` for the cluster of these nodes.
pub(super) fn command(kind: &Located, verb: &str, nodes: &Nodes) -> Cmd {
    let mut env = on_engine(nodes.engine.env_for_containers(), &nodes.engine);
    if let Some(network) = own_network(nodes) {
        env = env.set("KIND_EXPERIMENTAL_DOCKER_NETWORK", network);
    }
    let command = Cmd::new(&kind.path).args([verb, "cluster"]).env(&env);
    command.flag("name", &nodes.state.name).flag("kubeconfig", nodes.state.dir.join(KUBECONFIG))
}

/// The variables with which `kind create` waits for a slow node. `dir` gets a wrapper of the engine's program.
pub(super) async fn waiting_for_boot(engine: &Engine, dir: &Path) -> Result<Env> {
    let (name, env) = (engine.program(), engine.env());
    let real =
        which::which_in(name, env.get("PATH"), "/").with_context(|| format!("{name} is not on PATH"))?;
    fs::copy(scripts::path("wait-for-boot.sh").await?, dir.join(name))?;
    fs::set_permissions(dir.join(name), fs::Permissions::from_mode(0o700))?;
    let seconds = deadline::seconds(Duration::from_mins(3)).to_string();
    Ok(env.prepend_path(dir).set("KIND_E2E_ENGINE", real).set("KIND_E2E_BOOT_SECONDS", seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_kind_is_asked_for_only_where_it_is_needed() {
        let oldest = |minor, podman| oldest_for(Some(minor), podman).map(|version| version.minor);
        assert_eq!([oldest(36, None), oldest(36, Some(5))], [None, None]);
        assert_eq!(
            [oldest(37, None), oldest(34, Some(6)), oldest(37, Some(6))],
            [Some(32), Some(33), Some(33)]
        );
    }
}

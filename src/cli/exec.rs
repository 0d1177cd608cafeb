//! `kind-e2e exec`: runs a command against the kept cluster.

use std::{ffi::OsString, os::unix::process::ExitStatusExt, path::Path};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use crate::{cluster, config::ProviderName, run::Exit, tools::Cmd};

/// Runs `command` with KUBECONFIG set to the kept cluster, and a matching kubectl on PATH.
pub(super) async fn exec(
    project: &Path,
    provider: Option<ProviderName>,
    command: &[OsString],
) -> Result<Exit> {
    let cluster = cluster::open_kept(project, provider).await?;
    let env = cluster.env_with_kubectl().await;

    // This process must survive Ctrl-C, because the child may reach the cluster through its tunnel or relay.
    let _ignored = signal(SignalKind::interrupt())?;
    let child = Cmd::new(&command[0]).args(&command[1..]).env(&env);
    let status = tokio::task::spawn_blocking(|| child.attach()).await??;
    let code = status.code().or(status.signal().map(|number| 128 + number));
    Ok(Exit::Child(code.and_then(|code| code.try_into().ok()).unwrap_or(1)))
}

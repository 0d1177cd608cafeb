use std::{ffi::OsString, os::unix::process::ExitStatusExt, path::Path};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use crate::{cluster, config::ProviderName, run::Exit, tools::Cmd};

/// Runs `command` with KUBECONFIG set to the kept cluster, and the programs that fit it on PATH.
pub(super) async fn exec(
    project: &Path,
    provider: Option<ProviderName>,
    command: &[OsString],
) -> Result<Exit> {
    let cluster = cluster::open_kept(project, provider).await?;
    let env = cluster.env_with_kubectl().await;

    // Ctrl-C is for the child, which may need this process to reach the cluster.
    let _ignored = signal(SignalKind::interrupt())?;
    let child = Cmd::new(&command[0]).args(&command[1..]).env(&env);
    let status = tokio::task::spawn_blocking(|| child.attach()).await??;
    let code = status.code().or(status.signal().map(|number| 128 + number));
    Ok(Exit::Child(code.and_then(|code| code.try_into().ok()).unwrap_or(1)))
}

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::private_engine;
use crate::{
    config::EngineChoice,
    tools::{Cmd, Env, on_path},
};

const WAYS_OUT: &str = "kind needs a container engine. Install and start Docker, or run as root on Debian 12 or 13, \
    where kind-e2e sets up a private one. Cases that need no kubelet also run with --provider bare";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Engine {
    Docker,
    Private,
}

impl Engine {
    pub async fn choose(choice: EngineChoice) -> Result<Self> {
        let no_docker = match choice {
            EngineChoice::Private => {
                return private_engine::check_host().map(|()| Self::Private).context(WAYS_OUT);
            }
            EngineChoice::Docker => return check_docker().await.map(|()| Self::Docker).context(WAYS_OUT),
            EngineChoice::Auto => match check_docker().await {
                Ok(()) => return Ok(Self::Docker),
                Err(why) => why,
            },
        };
        if let Err(no_private) = private_engine::check_host() {
            bail!("{WAYS_OUT}.\nDocker: {no_docker:#}\nA private engine: {no_private:#}");
        }

        Ok(Self::Private)
    }

    /// Makes sure that it runs, and returns the environment in which `docker` reaches it.
    pub async fn start(self) -> Result<Env> {
        match self {
            Self::Docker => Ok(Env::default()),
            Self::Private => private_engine::start().await,
        }
    }
}

/// Tells the daemon that `docker` reaches now from any other.
pub(super) async fn docker_id() -> Result<String> {
    Cmd::new("docker").args(["info", "--format={{.ID}}"]).timeout(Duration::from_secs(20)).run().await
}

async fn check_docker() -> Result<()> {
    let docker = on_path("docker").context("there is no `docker` on PATH")?;
    let versions = Cmd::new(docker).arg("version").timeout(Duration::from_secs(20)).run().await?;
    ensure!(!versions.contains("Podman"), "`docker` leads to Podman, which is not supported");
    Ok(())
}

//! Container engines behind one interface. Nothing outside this folder starts `docker` or `podman`.
//!
//! The two programs take the same arguments for all that is done here, except `info`. The private
//! engine is a Docker daemon that the runner starts itself.

mod choice;
mod containers;
mod images;
mod info;
mod private;
mod reference;
#[cfg(target_os = "linux")]
mod relay;
mod tunnel;

use std::sync::Arc;

use anyhow::Result;
use derive_more::Display;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

pub(crate) use self::{
    info::Info,
    private::stop_unless as stop_private_engine_unless,
    reference::full_name,
    tunnel::{Route, Tunnel},
};
use crate::tools::{Cmd, Env, PROXY_VARIABLES};

/// Which engine a cluster is on. A cluster's record.json stores it.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum EngineKind {
    Docker,
    Podman,
    #[display("the private engine")]
    Private,
}

impl EngineKind {
    /// Returns a handle on the engine. It starts the private one if needed, but never Docker or Podman.
    pub async fn open(self) -> Result<Engine> {
        let env = match self {
            Self::Docker => Env::default(),
            // kubebuilder's Makefiles build with the program that this variable names.
            Self::Podman => Env::default().set("CONTAINER_TOOL", "podman"),
            Self::Private => private::start().await?,
        };
        Ok(Engine { kind: self, env, info: Arc::default() })
    }
}

/// A running engine. It is cheap to clone.
#[derive(Clone)]
pub(crate) struct Engine {
    pub kind: EngineKind,
    env: Env,
    info: Arc<OnceCell<Info>>,
}

impl Engine {
    /// The name of its command-line program.
    pub fn program(&self) -> &'static str {
        if self.kind == EngineKind::Podman { "podman" } else { "docker" }
    }

    /// The environment in which a child process, such as a build script, reaches this engine.
    pub fn env(&self) -> Env {
        self.env.clone()
    }

    /// Like `env`, for a program that hands its proxy variables on to containers.
    pub fn env_for_containers(&self) -> Env {
        if self.is_isolated() { self.env().remove(&PROXY_VARIABLES) } else { self.env() }
    }

    /// Whether the engine and its containers have no route out, and so reach no registry or proxy.
    pub fn is_isolated(&self) -> bool {
        self.kind == EngineKind::Private
    }

    fn command(&self) -> Cmd {
        Cmd::new(self.program()).env(&self.env)
    }
}

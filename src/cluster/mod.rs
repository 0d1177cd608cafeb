//! Clusters from every provider, behind one interface.
//!
//! A [`Lease`] is taken before anything is made, so whatever a failed or cancelled start leaves
//! behind is removed by [`Lease::release`], or by the next run if this one is killed.

mod bare;
mod borrowed;
mod host;
mod kept;
mod kind;
mod lease;
mod slot;

use std::{io::Write, os::unix::fs::symlink, path::Path};

use anyhow::Result;
use kube::config::Kubeconfig;
use tempfile::{NamedTempFile, TempDir};
use tokio::sync::OnceCell;

pub(crate) use borrowed::RUN_LABEL;
pub(crate) use host::examine;
pub(crate) use kept::{down, open_kept};
pub(crate) use kind::{Fault, Nodes, open_faults, wait_until_usable};
pub(crate) use lease::{Afterwards, Lease};

use crate::{
    api::Server,
    config::Provider,
    engine::Tunnel,
    event::progress,
    tools::{Env, PINS, Program},
};

/// A cluster that answers.
pub(crate) struct Cluster {
    pub server: Server,
    pub provider: Provider,
    /// A private folder that goes when the cluster does.
    pub dir: std::path::PathBuf,
    pub probe_image: String,
    /// The node containers, on kind.
    pub nodes: Option<Nodes>,
    /// Held for as long as the API server is reached through it.
    tunnel: Option<Tunnel>,
    kubeconfig: NamedTempFile,
    kubectl: OnceCell<Option<TempDir>>,
}

impl Cluster {
    async fn connect(provider: Provider, kubeconfig: &Kubeconfig, dir: &Path) -> Result<Self> {
        // Mode 0600, and gone when this value is.
        let mut file = NamedTempFile::with_prefix_in("kubeconfig-", dir)?;
        file.write_all(&serde_json::to_vec_pretty(kubeconfig)?)?;
        Ok(Self {
            server: Server::connect(kubeconfig).await?,
            provider,
            dir: dir.to_owned(),
            probe_image: PINS.probe_image.clone(),
            nodes: None,
            tunnel: None,
            kubeconfig: file,
            kubectl: OnceCell::new(),
        })
    }

    pub fn name(&self) -> String {
        self.dir.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// What a child process needs to reach this cluster, and its engine.
    pub fn env(&self) -> Env {
        let engine = self.nodes.as_ref().map(Nodes::env).unwrap_or_default();
        engine.set("KUBECONFIG", self.kubeconfig.path()).set("KUBECACHEDIR", self.dir.join("kubectl-cache"))
    }

    /// Like `env`, with a kubectl that fits the server first on PATH, if one can be had, and on kind that program.
    pub async fn env_with_kubectl(&self) -> Env {
        let warn = |error| progress::note(format_args!("warning: {error:#}"));
        let provide = async || {
            // A folder with these alone, so that their neighbours shadow none of the user's programs.
            let folder = tempfile::tempdir_in(&self.dir)?;
            if let Some(nodes) = &self.nodes {
                symlink(kind::find_program(nodes.engine(), None).await?.path, folder.path().join("kind"))?;
            }
            match Program::kubectl_for(self.server.version.number()).locate().await {
                Ok(kubectl) => symlink(kubectl, folder.path().join("kubectl"))?,
                Err(error) => warn(error),
            }
            anyhow::Ok(folder)
        };
        match self.kubectl.get_or_init(async || provide().await.map_err(warn).ok()).await {
            Some(folder) => self.env().prepend_path(folder.path()),
            None => self.env(),
        }
    }
}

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

use std::{io::Write, path::Path};

use anyhow::Result;
use kube::config::Kubeconfig;
use tempfile::NamedTempFile;

pub(crate) use borrowed::RUN_LABEL;
pub(crate) use host::examine;
pub(crate) use kept::{down, open_kept};
pub(crate) use kind::{Fault, Nodes, open_faults, wait_until_usable};
pub(crate) use lease::{Afterwards, Lease};

use crate::{
    api::Server,
    config::Provider,
    tools::{Env, PINS},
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
    kubeconfig: NamedTempFile,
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
            kubeconfig: file,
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
}

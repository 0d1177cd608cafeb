//! The interface that every provider implements.

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::oneshot;

use super::{Cluster, Nodes, StateDir};
use crate::{config::Target, engine::EngineKind};

/// What a cluster can do. Code outside this folder checks these flags, never the provider's name.
#[derive(Clone, Copy)]
pub(crate) struct Capabilities {
    /// The cluster has kubelets, so pods start and Services route to them.
    pub runs_pods: bool,
    /// The nodes are containers, so the runner can load images into them and inject faults.
    pub controls_nodes: bool,
    /// The runner created the cluster and will delete it, so cases may change anything in it.
    pub is_ours: bool,
}

/// Hands over a new cluster's nodes as they start to boot, so that images can be built meanwhile.
pub(crate) type Booting = oneshot::Sender<Nodes>;

/// Starts, reopens and removes one sort of cluster.
#[async_trait(?Send)]
pub(super) trait Provider {
    fn capabilities(&self) -> Capabilities;

    /// The container engine that the cluster will be on. This starts nothing.
    async fn choose_engine(&self, _: &Target) -> Result<Option<EngineKind>> {
        Ok(None)
    }

    /// Fetches or builds all that the cluster needs, short of creating it.
    async fn prepare(&self, target: &Target, state: &StateDir) -> Result<Box<dyn Prepared>>;

    /// Connects to a cluster that an earlier run has kept, or that another run is using.
    async fn reopen(&self, state: &StateDir) -> Result<Cluster>;

    /// The logs of a cluster that failed to start, each with a file name.
    async fn logs(&self, _: &StateDir) -> Result<Vec<(String, String)>> {
        Ok(Vec::new())
    }

    /// Removes the cluster, even one that only half started. The caller removes the state folder.
    async fn remove(&self, state: &StateDir) -> Result<()>;
}

/// A cluster that is ready to be created.
#[async_trait(?Send)]
pub(super) trait Prepared {
    /// Identifies the version and configuration. A kept cluster is reused only if its fingerprint matches.
    fn fingerprint(&self) -> String;

    async fn create(&self, state: &StateDir, booting: Booting) -> Result<Cluster>;
}

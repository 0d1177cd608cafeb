//! The interface that every provider implements.

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::oneshot;

use super::{Cluster, Nodes, StateDir};
use crate::{config::Target, engine::EngineKind};

/// What a cluster can do. Code outside this folder asks for these, and never which provider it is.
#[derive(Clone, Copy)]
pub(crate) struct Capabilities {
    /// It has kubelets, so pods start and Services lead to them.
    pub runs_pods: bool,
    /// Its nodes are containers on an engine. The runner can load images into them, and break them.
    pub controls_nodes: bool,
    /// The runner made it, so cases may change anything, and all of it goes with the cluster.
    pub is_ours: bool,
}

/// Gets the nodes of a new cluster as they start to boot, so that their engine can build images meanwhile.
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

    /// Removes the cluster, however far its start has got. The caller removes its folder.
    async fn remove(&self, state: &StateDir) -> Result<()>;
}

/// A cluster that is ready to be created.
#[async_trait(?Send)]
pub(super) trait Prepared {
    /// A kept cluster with the same fingerprint can be used in its place.
    fn fingerprint(&self) -> String;

    async fn create(&self, state: &StateDir, booting: Booting) -> Result<Cluster>;
}

//! The containers that are a kind cluster's nodes.

use std::time::Duration;

use anyhow::Result;

use super::program;
use crate::{
    cluster::state::StateDir,
    config::EngineChoice,
    engine::{Engine, EngineKind},
    tools::Env,
};

#[derive(Clone)]
pub(crate) struct Nodes {
    pub(super) state: StateDir,
    pub engine: Engine,
}

impl Nodes {
    /// Opens the engine that the cluster's record names. The containers need not exist.
    pub(super) async fn open(state: &StateDir) -> Result<Self> {
        // Only a damaged record names no engine.
        let kind = match state.record().engine {
            Some(kind) => kind,
            None => EngineKind::choose(EngineChoice::Auto).await?,
        };
        Ok(Self { state: state.clone(), engine: kind.open().await? })
    }

    /// The environment in which the engine's program and `kind` reach these nodes.
    pub fn env(&self) -> Env {
        program::on_engine(self.engine.env(), &self.engine).set("KIND_CLUSTER_NAME", &self.state.name)
    }

    /// The names of the node containers, which are also the names of the Node objects.
    pub async fn names(&self) -> Result<Vec<String>> {
        let mut names = self.engine.containers("io.x-k8s.kind.cluster", &self.state.name).await?;
        // With several control planes, kind adds a load balancer container, which is not a node.
        names.retain(|name| !name.ends_with("external-load-balancer"));
        Ok(names)
    }

    /// Runs a program on a node as root, and returns its standard output.
    pub async fn exec(&self, node: &str, command: &[&str]) -> Result<String> {
        self.engine.exec(node, command).timeout(Duration::from_mins(2)).run().await
    }
}

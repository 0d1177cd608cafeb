use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::{
    cluster::slot::Slot,
    tools::{Cmd, Env},
};

/// The containers that are a kind cluster's nodes.
#[derive(Clone)]
pub(crate) struct Nodes {
    cluster: String,
    dir: PathBuf,
    engine: Env,
}

impl Nodes {
    pub(in crate::cluster) fn new(slot: &Slot, engine: Env) -> Self {
        Self { cluster: slot.name.clone(), dir: slot.dir.clone(), engine }
    }

    /// The environment in which `docker` and `kind` reach these nodes.
    pub fn env(&self) -> Env {
        self.engine.clone().set("KIND_CLUSTER_NAME", &self.cluster)
    }

    /// The names of the containers, which are those of their Nodes too.
    pub async fn names(&self) -> Result<Vec<String>> {
        let label = format!("--filter=label=io.x-k8s.kind.cluster={}", self.cluster);
        let listed = self.docker().args(["ps", "--all", "--format={{.Names}}", &label]).run().await?;
        // With several control planes, kind adds a container that is no node.
        Ok(listed
            .lines()
            .filter(|name| !name.ends_with("external-load-balancer"))
            .map(str::to_owned)
            .collect())
    }

    pub(super) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(super) fn docker(&self) -> Cmd {
        Cmd::new("docker").env(&self.engine)
    }
}

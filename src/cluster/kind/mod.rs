//! Clusters made by the real `kind` program.

mod boot_failure;
mod connect;
mod create;
mod delete;
mod faults;
mod images;
mod logs;
mod node_image;
mod nodes;
mod patches;
mod program;
mod ready;

use anyhow::Result;
use async_trait::async_trait;

use self::{connect::connect, create::NewCluster, delete::delete};
pub(crate) use self::{faults::Fault, nodes::Nodes, ready::wait_until_usable};
pub(super) use self::{program::find as find_program, ready::ensure_intact};
use super::{
    Capabilities, Cluster, StateDir,
    provider::{Prepared, Provider},
};
use crate::{
    config::{EngineChoice, Target},
    engine::{self, EngineKind},
    output::progress,
};

const CAN: Capabilities = Capabilities { runs_pods: true, controls_nodes: true, is_ours: true };
/// The file in the state folder that holds the configuration given to `kind create`.
const CONFIG: &str = "kind.json";
/// The file in the state folder that holds all that `kind create` printed.
const OUTPUT: &str = "kind.log";

pub(super) struct Kind;

#[async_trait(?Send)]
impl Provider for Kind {
    fn capabilities(&self) -> Capabilities {
        CAN
    }

    async fn choose_engine(&self, target: &Target) -> Result<Option<EngineKind>> {
        let engine = EngineKind::choose(target.engine).await?;
        if (target.engine, engine) == (EngineChoice::Auto, EngineKind::Private) {
            progress::note("No usable Docker answers, so kind runs on a private engine with no route out.");
        }
        Ok(Some(engine))
    }

    async fn prepare(&self, target: &Target, state: &StateDir) -> Result<Box<dyn Prepared>> {
        Ok(Box::new(NewCluster::prepare(Nodes::open(state).await?, target).await?))
    }

    async fn reopen(&self, state: &StateDir) -> Result<Cluster> {
        connect(&Nodes::open(state).await?).await
    }

    async fn logs(&self, state: &StateDir) -> Result<Vec<(String, String)>> {
        if was_begun(&state.dir) { logs::read(&Nodes::open(state).await?).await } else { Ok(Vec::new()) }
    }

    async fn remove(&self, state: &StateDir) -> Result<()> {
        if was_begun(&state.dir) { delete(&Nodes::open(state).await?).await } else { Ok(()) }
    }
}

/// Whether `kind create` may have run. Its configuration file is written just before it starts.
pub(super) fn was_begun(dir: &std::path::Path) -> bool {
    dir.join(CONFIG).exists()
}

/// Stops the private engine unless a cluster is on it. Returns whether the engine was stopped.
pub(super) async fn stop_idle_engine() -> Result<bool> {
    let has_a_cluster =
        || Ok(StateDir::read_all()?.iter().any(|state| state.record().engine == Some(EngineKind::Private)));
    engine::stop_private_engine_unless(has_a_cluster).await
}

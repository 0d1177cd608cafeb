//! Running `kind delete`, also for a cluster whose creation was interrupted.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};

use super::{
    Nodes,
    program::{self, KUBECONFIG},
};
use crate::{cluster::StateDir, engine::Engine};

pub(super) async fn delete(engine: Engine, state: &StateDir) -> Result<()> {
    delete_nodes(engine.clone(), state).await?;
    let Some(network) = program::own_network(&engine, state) else { return Ok(()) };
    engine.remove_network(network).await
}

async fn delete_nodes(engine: Engine, state: &StateDir) -> Result<()> {
    let record = state.record();
    // Another daemon would find nothing to delete, and the nodes would be forgotten.
    if let Some(id) = &record.engine_id {
        ensure!(
            *id == engine.info().await?.id,
            "it is on another {} daemon. Point `{}` at that one, or if it is gone, delete {}",
            engine.kind.title(),
            engine.program(),
            state.dir.display()
        );
    }
    let kind = program::find(&engine, None).await?;
    let delete = program::command(&kind, "delete", &engine, state).timeout(Duration::from_mins(3));
    // A kind that was killed leaves its lock on the kubeconfig behind.
    let _ = fs::remove_file(state.dir.join(format!("{KUBECONFIG}.lock")));
    let first = delete.clone().run().await;
    if record.has_started() {
        return first.map(drop);
    }
    // The engine may still be creating a container for the interrupted kind, so delete until none is left.
    let nodes = Nodes::new(state, engine);
    for _ in 0..10 {
        tokio::time::sleep_until(crate::deadline::after(Duration::from_secs(2))).await;
        if nodes.names().await?.is_empty() {
            return Ok(());
        }
        let _ = delete.clone().run().await;
    }
    delete.run().await.map(drop)
}

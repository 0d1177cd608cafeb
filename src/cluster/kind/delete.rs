//! Running `kind delete`, also for a cluster whose creation was interrupted.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};

use super::{
    Nodes,
    program::{self, KUBECONFIG},
};

pub(super) async fn delete(nodes: &Nodes) -> Result<()> {
    delete_nodes(nodes).await?;
    let Some(network) = program::own_network(nodes) else { return Ok(()) };
    nodes.engine.remove_network(network).await
}

async fn delete_nodes(nodes: &Nodes) -> Result<()> {
    let Nodes { state, engine } = nodes;
    let record = state.record();
    // Another daemon would find nothing to delete, and the nodes would be forgotten.
    if let Some(id) = &record.engine_id {
        ensure!(
            *id == engine.info().await?.id,
            "it is on another {} daemon. Point `{}` at that one, or if it is gone, delete {}",
            engine.kind,
            engine.program(),
            state.dir.display()
        );
    }
    let kind = program::find(engine, None).await?;
    let delete = program::command(&kind, "delete", nodes).timeout(Duration::from_mins(3));
    // A kind that was killed leaves its lock on the kubeconfig behind.
    let _ = fs::remove_file(state.dir.join(format!("{KUBECONFIG}.lock")));
    let first = delete.clone().run().await;
    if record.has_started() {
        return first.map(drop);
    }
    // The engine may still be creating a container for the interrupted kind, so delete until none is left.
    for _ in 0..10 {
        tokio::time::sleep_until(crate::deadline::after(Duration::from_secs(2))).await;
        if nodes.names().await?.is_empty() {
            return Ok(());
        }
        let _ = delete.clone().run().await;
    }
    delete.run().await.map(drop)
}

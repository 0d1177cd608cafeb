//! The logs of nodes. `kind export logs` has no limit of size, and needs programs that a node may lack.

use std::time::Duration;

use anyhow::Result;

use super::{CONFIG, Nodes, OUTPUT};
use crate::{cluster::slot::Slot, engine::EngineKind, event::last_lines};

const JOURNAL: &str = "journalctl --no-pager --lines 5000 | tail -c 1000000";
const CONTAINERS: &str = "tail -v -n 200 /var/log/containers/*.log 2>&1 | tail -c 1000000";

/// A file name and a text for each.
pub(crate) async fn logs(engine: EngineKind, slot: &Slot) -> Result<Vec<(String, String)>> {
    if !slot.dir.join(CONFIG).exists() {
        return Ok(Vec::new());
    }
    let mut files =
        vec![(OUTPUT.to_owned(), std::fs::read_to_string(slot.dir.join(OUTPUT)).unwrap_or_default())];
    let engine = engine.open().await?;
    for node in Nodes::new(slot, engine.clone()).names().await? {
        let run = |script| engine.exec(&node, &["sh", "-c", script]).timeout(Duration::from_secs(20)).run();
        for (name, read) in [
            ("console", engine.console(&node).await),
            ("journal", run(JOURNAL).await),
            ("containers", run(CONTAINERS).await),
        ] {
            let text = read.unwrap_or_else(|error| format!("{error:#}"));
            files.push((
                format!("{node}.{name}.log"),
                format!("[earlier lines may be cut]\n{}\n", last_lines(&text, 5000)),
            ));
        }
    }
    Ok(files)
}

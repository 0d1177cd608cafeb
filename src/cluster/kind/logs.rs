//! The logs of nodes. `kind export logs` has no limit of size, and needs programs that a node may lack.

use std::time::Duration;

use anyhow::Result;

use super::{CONFIG, Engine, Nodes};
use crate::{cluster::slot::Slot, event::last_lines};

const JOURNAL: &str = "journalctl --no-pager --lines 5000 | tail -c 1000000";
const CONTAINERS: &str = "tail -v -n 200 /var/log/containers/*.log 2>&1 | tail -c 1000000";

/// A file name and a text for each.
pub(crate) async fn logs(engine: Engine, slot: &Slot) -> Result<Vec<(String, String)>> {
    let mut files = Vec::new();
    if !slot.dir.join(CONFIG).exists() {
        return Ok(files);
    }
    let nodes = Nodes::new(slot, engine.start().await?);
    for node in nodes.names().await? {
        for (name, arguments) in [
            ("console", &["logs", "--tail=2000", &node][..]),
            ("journal", &["exec", &node, "sh", "-c", JOURNAL]),
            ("containers", &["exec", &node, "sh", "-c", CONTAINERS]),
        ] {
            let read = nodes.docker().args(arguments).timeout(Duration::from_secs(20)).run().await;
            let text = read.unwrap_or_else(|error| format!("{error:#}"));
            files.push((
                format!("{node}.{name}.log"),
                format!("[earlier lines may be cut]\n{}\n", last_lines(&text, 5000)),
            ));
        }
    }
    Ok(files)
}

//! Collecting node logs. `kind export logs` has no size limit, and needs programs that a node may lack.

use std::time::Duration;

use anyhow::Result;

use super::{Nodes, OUTPUT};
use crate::output::last_lines;

const JOURNAL: &str = "journalctl --no-pager --lines 5000 | tail -c 1000000";
const CONTAINERS: &str = "tail -v -n 200 /var/log/containers/*.log 2>&1 | tail -c 1000000";

/// The logs of kind and of every node, each with a file name.
pub(super) async fn read(nodes: &Nodes) -> Result<Vec<(String, String)>> {
    let Nodes { state, engine } = nodes;
    let printed = std::fs::read_to_string(state.dir.join(OUTPUT)).unwrap_or_default();
    let mut files = vec![(OUTPUT.to_owned(), printed)];
    for node in nodes.names().await? {
        let run = |script| engine.exec(&node, &["sh", "-c", script]).timeout(Duration::from_secs(20)).run();
        for (name, read) in [
            ("console", engine.console(&node).await),
            ("journal", run(JOURNAL).await),
            ("containers", run(CONTAINERS).await),
        ] {
            let end = last_lines(&read.unwrap_or_else(|error| format!("{error:#}")), 5000);
            files.push((format!("{node}.{name}.log"), format!("[earlier lines may be cut]\n{end}\n")));
        }
    }
    Ok(files)
}

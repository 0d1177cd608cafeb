//! `kind-e2e doctor`: prints the checks of this machine.

use std::io::Write;

use crate::{cluster, config::EngineChoice, run::Exit};

/// Prints a line for each finding, and under each problem its fix.
pub(super) async fn doctor(engine: EngineChoice) -> Exit {
    let findings = cluster::examine(engine).await;
    let mut out = std::io::stdout();
    for finding in &findings {
        let verdict = if finding.fix.is_some() { "PROBLEM" } else { "ok" };
        let _ = writeln!(out, "{verdict:8}{:10}{}", finding.topic, finding.state);
        for line in finding.fix.iter().flat_map(|fix| fix.lines()) {
            let _ = writeln!(out, "{:18}{line}", "");
        }
    }
    if findings.iter().any(|finding| finding.fix.is_some()) { Exit::Environment } else { Exit::Success }
}

//! Writes the results of a run as report files and as a grid for the console.

mod bundle;
mod coverage;
mod folder;
mod github;
mod grid;
mod html;
mod judged;
mod junit;
mod merge;
mod picture;
mod summary;

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

pub(crate) use bundle::{Bundles, copy_bundles};
pub(crate) use coverage::Coverage;
pub(crate) use folder::{ArtifactsFolder, paths_in};
pub(crate) use github::Workflow;
pub(crate) use merge::merge;

use crate::{config::Shard, output::RunResult};

const FORMAT: u32 = 1;
const FILES: [&str; 4] = ["report.json", "junit.xml", "summary.md", "report.html"];

/// The content of report.json. To keep old reports readable, only add fields, each with a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    format: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<ShardOf>,
    pub runs: Vec<RunResult>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<Coverage>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ShardOf {
    #[serde(flatten)]
    pub shard: Shard,
    /// A hash of all selected cases, so that only shards of the same selection are merged.
    pub selection: String,
}

impl Report {
    pub fn new(shard: Option<ShardOf>, runs: Vec<RunResult>) -> Self {
        Self { format: FORMAT, shard, runs, coverage: None }
    }

    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join("report.json");
        ensure!(path.is_file() || !path.exists(), "{} is not an ordinary file", path.display());
        let bytes = fs::read(&path)
            .with_context(|| format!("cannot read {}; name the artifacts folder of a run", path.display()))?;
        let invalid =
            || format!("{} is not a report of kind-e2e, or needs a later release of it", path.display());
        let value: serde_json::Value =
            serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0).with_context(invalid)?;
        let format = value["format"].as_u64().with_context(invalid)?;
        ensure!(
            format == u64::from(FORMAT),
            "{} has format {format}, and this kind-e2e reads format {FORMAT}; upgrade kind-e2e",
            path.display()
        );
        let mut report: Self = serde_json::from_value(value).with_context(invalid)?;
        ensure!(!report.runs.is_empty(), "{} holds no run", path.display());
        if let Some(coverage) = &mut report.coverage {
            coverage.profile = fs::read_to_string(dir.join(coverage::FILE)).unwrap_or_default();
        }
        Ok(report)
    }

    /// Writes all report files. Each replaces an earlier run's file atomically.
    pub fn write(&self, dir: &Path) -> Result<()> {
        let write = || {
            fs::create_dir_all(dir)?;
            folder::rename_foreign_files(dir, self.coverage.is_some())?;
            let runs = &self.runs;
            let texts = [
                serde_json::to_string_pretty(self)? + "\n",
                junit::render(runs)?,
                summary::markdown(self),
                html::render(runs)?,
            ];
            let profile = self.coverage.iter().map(|coverage| (coverage::FILE, coverage.profile.clone()));
            for (name, text) in profile.chain(FILES.into_iter().zip(texts)) {
                let draft = dir.join(format!(".{name}.{}", std::process::id()));
                fs::write(&draft, text).inspect_err(|_| _ = fs::remove_file(&draft))?;
                fs::rename(draft, dir.join(name))?;
            }
            anyhow::Ok(())
        };
        crate::tools::blocking(write).with_context(|| cannot_write(dir))
    }

    pub fn grid(&self) -> String {
        grid::plain(&self.runs)
    }

    /// What each run has judged and what it has not, for the console.
    pub fn judged(&self) -> impl Iterator<Item = String> {
        self.runs.iter().map(|run| judged::lines(run).join("\n    "))
    }

    pub fn has_failure(&self) -> bool {
        self.runs.iter().any(RunResult::has_failure)
    }
}

/// Drops colour codes, and shows what XML forbids or a terminal would obey as U+FFFD.
fn printable(text: &str) -> String {
    let is_allowed =
        |c: char| matches!(c, '\n' | '\t') || !(c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'));
    console::strip_ansi_codes(text)
        .replace("\r\n", "\n")
        .replace('\r', " ")
        .replace(|c| !is_allowed(c), "\u{fffd}")
}

fn cannot_write(dir: &Path) -> String {
    format!("cannot write into {}; make room there, or pick another folder with --artifacts", dir.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Report> {
        let dir = tempfile::tempdir()?;
        fs::write(dir.path().join("report.json"), text)?;
        Report::read(dir.path())
    }

    #[test]
    fn the_smallest_format_1_report_opens() {
        let report = read(
            r#"{"format": 1, "runs": [{"provider": "kind", "server_version": "v1.34.3", "cases": [
                {"name": "a::b", "outcome": "gate_stale", "reason": null, "seconds": 4.2}]}]}"#,
        );
        assert!(report.unwrap().has_failure());
    }

    #[test]
    fn other_files_are_refused() {
        for (text, cause) in [
            (r#"{"format": 2}"#, "upgrade"),
            ("[]", "not a report"),
            (r#"{"format": 1, "runs": []}"#, "no run"),
        ] {
            assert!(read(text).unwrap_err().to_string().contains(cause));
        }
    }
}

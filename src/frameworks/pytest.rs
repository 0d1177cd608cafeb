//! pytest. Each test id is a case. A small plugin does the selecting, so the command may be any that starts pytest.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::{
    Framework, Invocation, command_of, env_of,
    invoke::{Ended, span},
    outputs::bounded,
    own_files::OwnFile,
};
use crate::{
    case::{Status, Verdict},
    config::Tests,
    tools::{Cmd, Env, items, scripts, text},
};

pub(super) struct Pytest {
    tests: Tests,
    plugin: PathBuf,
    ids: BTreeSet<String>,
    junit_files: Vec<OwnFile>,
}

impl Pytest {
    pub async fn list(tests: &Tests) -> Result<Self> {
        let scratch = tempfile::tempdir()?;
        let plugin = scripts::path("pytest").await?;
        let mut pytest = Self { tests: tests.clone(), plugin, ids: BTreeSet::new(), junit_files: Vec::new() };
        pytest.command(scratch.path(), "--collect-only").run().await?;
        // A wrapper may hide the exit code of any but its last start of pytest.
        if let Some(error) = records(scratch.path(), "reports.jsonl").first() {
            let failure = failure_of("call", text(&error["longreprtext"]));
            bail!("pytest cannot collect {}: {failure}", error["nodeid"]);
        }
        let collected = records(scratch.path(), "collected.jsonl");
        ensure!(!collected.is_empty(), "the command has not started pytest with its variables");
        for record in collected {
            pytest.ids.extend(items(&record["ids"]).map(|id| text(id).to_owned()));
            let junit = record["dir"].as_str().zip(record["junit"].as_str());
            pytest.junit_files.extend(junit.map(|(dir, file)| OwnFile::Report(Path::new(dir).join(file))));
        }
        Ok(pytest)
    }

    fn command(&self, scratch: &Path, option: &str) -> Cmd {
        let added = |name: &str, separator: &str, ours: &str| {
            let theirs = env_of(&self.tests).get(name).filter(|theirs| !theirs.is_empty());
            theirs.map_or(ours.to_owned(), |theirs| theirs + separator + ours)
        };
        let env = Env::default()
            .set("KIND_E2E_PYTEST", scratch)
            .set("PYTHONPATH", added("PYTHONPATH", ":", &self.plugin.to_string_lossy()))
            .set("PYTEST_PLUGINS", added("PYTEST_PLUGINS", ",", "kind_e2e_pytest"))
            .set("PYTEST_ADDOPTS", added("PYTEST_ADDOPTS", " ", option));
        command_of(&self.tests, &self.tests.command.0).env(&env)
    }
}

impl Framework for Pytest {
    fn names(&self) -> BTreeSet<String> {
        self.ids.clone()
    }

    fn process_of(&self, test: &str) -> Option<String> {
        test.split("::").next().map(str::to_owned)
    }

    fn commands(&self, selected: &BTreeSet<String>, scratch: &Path) -> Result<Vec<Invocation>> {
        // The others are left out by name, so a test that exists only with a cluster still runs.
        fs::write(scratch.join("deselected.json"), json!(&self.ids - selected).to_string())?;
        let command = self.command(scratch, "--color=no");
        Ok(vec![Invocation { command, tests: selected.clone(), writes: self.junit_files.clone() }])
    }

    fn results(&self, ended: Ended<'_>) -> Result<Vec<(String, Verdict)>> {
        let reports = records(ended.scratch, "reports.jsonl");
        // A test has a result only once it has been torn down.
        let teardowns = reports.iter().filter(|report| report["when"] == "teardown");
        let finished: BTreeSet<_> = teardowns.filter_map(|report| report["nodeid"].as_str()).collect();
        let result = |report: &Value| {
            let [id, when, outcome, text] =
                ["nodeid", "when", "outcome", "longreprtext"].map(|key| text(&report[key]));
            let mut verdict = match (outcome, when) {
                ("failed", _) => {
                    let status = if when == "call" { Status::Failed } else { Status::Broken };
                    Verdict { output: bounded(text), ..Verdict::new(status, failure_of(when, text)) }
                }
                _ if !finished.contains(id) => return None,
                // pytest-rerunfailures gives this outcome to a failure that it tries again.
                ("rerun", _) => Verdict::new(Status::Flaky, failure_of(when, text)),
                ("skipped", _) => Verdict::new(Status::Skipped, why_skipped(report, text)),
                ("passed", "call") => Verdict::new(Status::Passed, ""),
                // A set-up or a teardown that has passed adds only its time and its output.
                _ => Verdict::new(Status::Skipped, "pytest has not called it"),
            };
            for section in items(&report["sections"]).filter(|_| when == "teardown") {
                verdict.output += &bounded(&format!("{}:\n{}", section[0].as_str()?, section[1].as_str()?));
            }
            Some((id.to_owned(), Verdict { span: span(&report["start"], &report["stop"]), ..verdict }))
        };
        let mut results: Vec<_> = reports.iter().filter_map(result).collect();
        // Of several skips, the first gives the reason.
        results.sort_by_key(|(_, verdict)| verdict.reason == "pytest has not called it");
        Ok(results)
    }
}

/// What the plugin has appended to one of its files.
fn records(scratch: &Path, file: &str) -> Vec<Value> {
    let text = fs::read_to_string(scratch.join(file)).unwrap_or_default();
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

fn why_skipped(report: &Value, text: &str) -> String {
    match (report["wasxfail"].as_str(), text.split_once("Skipped: ")) {
        (Some(why), _) => format!("it is expected to fail, and has. {why}").trim_end().to_owned(),
        (None, Some((_, why))) => why.trim_end_matches(['\'', '"', ')']).to_owned(),
        (None, None) => text.to_owned(),
    }
}

/// The lines that pytest marks with `E`, and the last, which has the place.
fn failure_of(when: &str, text: &str) -> String {
    let marked: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("E ")).map(str::trim).collect();
    let within = if when == "call" { String::new() } else { format!("in its {when}: ") };
    bounded(&format!("{within}{}\n{}", marked.join("\n"), text.lines().last().unwrap_or_default()))
        .trim()
        .to_owned()
}

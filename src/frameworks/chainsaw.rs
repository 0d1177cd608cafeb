//! chainsaw. Each test is a case, with all of its scenarios.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use serde_json::Value;

use super::{
    Framework, Invocation, command_of, flags,
    go_pattern::Pattern,
    invoke::{Ended, span},
    outputs::{Outputs, bounded},
    own_files::OwnFile,
};
use crate::{
    case::{Status, Verdict},
    config::Tests,
    tools::{items, text},
};

pub(super) struct Chainsaw {
    tests: Tests,
    /// The name that `--full-name` gives each test, by the name of its case.
    cases: BTreeMap<String, String>,
}

impl Chainsaw {
    pub async fn list(tests: &Tests) -> Result<Self> {
        // With this count, chainsaw prints its settings and its tests, and runs none.
        let mut tests = tests.clone();
        flags::remove(&mut tests.command.0, &["quiet"]);
        let scratch = tempfile::tempdir()?;
        let dry_run = command_of(&tests, &tests.command.0).args(["--no-cluster", "--repeat-count=0"]);
        let printed = dry_run.args(report_flags(scratch.path())).run().await?;
        let setting =
            |name: &str| printed.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
        let pattern = |name: &str| Pattern::parse(setting(name).trim_matches('\''));
        let (include, exclude) = (pattern("- IncludeTestRegex")?, pattern("- ExcludeTestRegex")?);
        let mut found = BTreeSet::new();
        let lines = printed.lines().skip_while(|line| *line != "Loading tests...").skip(1);
        for line in lines.map_while(|line| line.strip_prefix("- ")) {
            let listed = line.strip_suffix(')').and_then(|line| line.split_once(" ("));
            let Some((name, folder)) = listed.filter(|(_, folder)| !folder.contains(") - (")) else {
                bail!("chainsaw cannot load {line}");
            };
            let full = full_name(&tests.dir, folder, name);
            let matched = if setting("- FullName") == "true" { &full } else { name };
            let path: Vec<_> = ["chainsaw"].into_iter().chain(matched.split('/')).collect();
            if !include.below(&path).is_empty() && !exclude.skips(&path) {
                found.insert((name, full));
            }
        }
        let is_unique = |name: &str| found.iter().filter(|(other, _)| *other == name).count() == 1;
        let cases = found
            .iter()
            .map(|(name, full)| (if is_unique(name) { name } else { &**full }.to_owned(), full.clone()));
        Ok(Self { tests, cases: cases.collect() })
    }

    /// Where the command's flags ask for a report.
    fn own_report(&self) -> Option<PathBuf> {
        let flag = |name| flags::take(&mut self.tests.command.0.clone(), &[name]);
        let ending = if flag("report-format")? == "JSON" { "json" } else { "xml" };
        let name = PathBuf::from(flag("report-name").unwrap_or("chainsaw-report".to_owned()));
        let name = if name.extension().is_some() { name } else { name.with_extension(ending) };
        Some(self.tests.dir.join(flag("report-path").unwrap_or_default()).join(name))
    }

    /// chainsaw writes only one report, and the runner needs that as JSON. So a JUnit file is made from the verdicts.
    fn write_own_report(&self, json: &Value, results: &[(String, Verdict)]) -> Result<()> {
        let Some(path) = self.own_report() else { return Ok(()) };
        let mut suite = TestSuite::new(&self.tests.name);
        for (name, verdict) in results {
            let mut status = match verdict.status {
                Status::Passed | Status::Flaky => TestCaseStatus::success(),
                Status::Skipped | Status::NotReached => TestCaseStatus::skipped(),
                Status::Broken | Status::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
            };
            status.set_message(&verdict.reason);
            suite.add_test_case(TestCase::new(name, status));
        }
        let is_json = path.extension().is_some_and(|ending| ending == "json");
        let text = if is_json {
            json.to_string()
        } else {
            Report::new("chainsaw").add_test_suite(suite).to_string()?
        };
        fs::create_dir_all(path.parent().unwrap_or(&self.tests.dir))?;
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))
    }

    /// The case of a subtest such as `chainsaw/tests/a[name]#01`. The number is that of a scenario.
    fn case_of(&self, subtest: &str) -> Option<&String> {
        let full =
            subtest.strip_prefix("chainsaw/")?.trim_end_matches(|c: char| c.is_ascii_digit() || c == '#');
        self.cases.iter().find(|(_, other)| *other == full).map(|(name, _)| name)
    }
}

fn report_flags(scratch: &Path) -> [String; 3] {
    [
        "--report-format=JSON".to_owned(),
        format!("--report-path={}", scratch.display()),
        "--report-name=chainsaw".to_owned(),
    ]
}

/// `FOLDER[NAME]`, with the folder relative to `dir`, and with spaces as Go writes them in a test's name.
fn full_name(dir: &Path, folder: &str, name: &str) -> String {
    fn parts(path: &Path) -> Vec<String> {
        path.components().fold(Vec::new(), |mut parts, part| {
            match part {
                Component::Normal(name) => parts.push(name.to_string_lossy().into_owned()),
                Component::ParentDir => _ = parts.pop(),
                _ => {}
            }
            parts
        })
    }
    let (from, to) = (parts(dir), parts(&dir.join(folder)));
    let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
    let way = [vec!["..".to_owned(); from.len() - shared], to[shared..].to_vec()].concat().join("/");
    format!("{}[{name}]", if way.is_empty() { "." } else { &way }).replace(' ', "_")
}

impl Framework for Chainsaw {
    fn names(&self) -> BTreeSet<String> {
        self.cases.keys().cloned().collect()
    }

    fn commands(&self, selected: &BTreeSet<String>, scratch: &Path) -> Result<Vec<Invocation>> {
        let exactly = |name: &String| {
            format!(r"^chainsaw$/^{}(#\d+)?$", regex::escape(&self.cases[name]).replace('/', "$/^"))
        };
        let command = command_of(&self.tests, &self.tests.command.0)
            .args(["--full-name", "--no-color", "--exclude-test-regex="])
            .flag("include-test-regex", selected.iter().map(exactly).join("|"))
            .args(report_flags(scratch));
        let writes = Vec::from_iter(self.own_report().map(OwnFile::Report));
        Ok(vec![Invocation { command, tests: selected.clone(), writes }])
    }

    fn results(&self, ended: Ended<'_>) -> Result<Vec<(String, Verdict)>> {
        let (mut outputs, mut current, mut failed) = (Outputs::default(), None, BTreeSet::new());
        for line in ended.lines() {
            let subtest = |start: &str| {
                line.strip_prefix(start)
                    .and_then(|rest| rest.split_whitespace().find(|word| word.starts_with("chainsaw")))
            };
            if let Some(subtest) = subtest("=== ").or(subtest("--- ")) {
                current = self.case_of(subtest);
            } else if let Some(name) = subtest("    --- FAIL: ").and_then(|subtest| self.case_of(subtest)) {
                failed.insert(name);
            } else if let Some(name) = current {
                outputs.add(name, line.trim_start());
            }
        }
        let report =
            fs::read(ended.scratch.join("chainsaw.json")).context("chainsaw has written no report")?;
        let report: Value = serde_json::from_slice(&report).context("cannot read chainsaw's report")?;
        let mut results = Vec::new();
        for test in items(&report["tests"]) {
            let full = full_name(&self.tests.dir, text(&test["basePath"]), text(&test["name"]));
            let Some(name) = self.case_of(&format!("chainsaw/{full}")) else { continue };
            let failure = items(&test["steps"]).find_map(|step| {
                let operation = items(&step["operations"]).find(|it| it["failure"].is_object())?;
                let error = text(&operation["failure"]["error"]);
                Some(format!("{}, {}: {error}", text(&step["name"]), text(&operation["type"])))
            });
            // Before 0.2.15 the report has no `status`.
            let status =
                test["status"].as_str().unwrap_or(if test["skipped"] == true { "skipped" } else { "passed" });
            let verdict = match (status, failure) {
                (_, Some(failure)) => Verdict::new(Status::Failed, bounded(&failure).trim_end()),
                // The report calls a test passed if it has failed outside its steps, as in its set-up.
                (status, _) if status == "failed" || failed.contains(name) => {
                    Verdict::new(Status::Broken, "it has failed outside its steps")
                }
                ("passed", _) => Verdict::new(Status::Passed, ""),
                ("skipped", _) if !failed.is_empty() => {
                    Verdict::new(Status::NotReached, "chainsaw has skipped it")
                }
                ("skipped", _) => Verdict::new(Status::Skipped, "chainsaw has skipped it"),
                _ => continue,
            };
            let output =
                if results.iter().any(|(other, _)| other == name) { String::new() } else { outputs.of(name) };
            let span = span(&test["startTime"], &test["endTime"]);
            results.push((name.clone(), Verdict { output, span, ..verdict }));
        }
        self.write_own_report(&report, &results)?;
        Ok(results)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_name_has_the_way_from_the_current_folder() {
        let name = |folder| full_name(Path::new("/a/b"), folder, "t");
        assert_eq!(
            [".", "./my tests/c", "/a/b/c", "../d"].map(name),
            [".[t]", "my_tests/c[t]", "c[t]", "../d[t]"]
        );
    }
}

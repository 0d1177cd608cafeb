//! Ginkgo 2, started by `ginkgo` or by `go test`. Each spec is a case.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{
    Framework, Invocation, command_of, flags,
    go_command::GoCommand,
    go_pattern::Pattern,
    invoke::{Ended, bounded, span},
};
use crate::{
    case::{Status, Verdict},
    config::Tests,
    output::Warning,
    tools::Cmd,
};

const REPORT: &str = "ginkgo.json";

pub(super) struct Ginkgo {
    tests: Tests,
    /// Each command with its specs. For each spec's name, it has the texts that `--focus` is matched against.
    starters: Vec<(Starter, BTreeMap<String, BTreeSet<String>>)>,
}

/// A command that runs specs. Ginkgo's flags go between its two parts.
#[derive(Clone)]
struct Starter {
    before: Vec<String>,
    after: Vec<String>,
    is_go_test: bool,
}

impl Starter {
    /// One for `ginkgo`. `go test` takes one for each package, since they would overwrite each other's report.
    async fn all(tests: &Tests, warnings: &mut Vec<Warning>) -> Result<Vec<Self>> {
        let words = &tests.command.0;
        let is_ginkgo =
            |word: &String| word.rsplit('/').next().is_some_and(|name| name.starts_with("ginkgo"));
        if let Some(at) = words.iter().take_while(|word| *word != "test").position(is_ginkgo) {
            let (before, after) =
                words.split_at(at + 1 + usize::from(words.get(at + 1).is_some_and(|word| word == "run")));
            return Ok(vec![Self { before: before.to_vec(), after: after.to_vec(), is_go_test: false }]);
        }
        let mut command = GoCommand::parse(words).context("the command does not start `ginkgo`")?;
        let run = Pattern::parse(&flags::take(&mut command.flags, &["run", "test.run"]).unwrap_or_default())?;
        let mut starters = Vec::new();
        for package in command.packages(tests).await? {
            let chosen =
                package.tests.iter().filter(|test| !run.below(&[test]).is_empty()).map(String::as_str);
            let (suites, plain): (Vec<_>, Vec<_>) =
                chosen.partition(|test| package.ginkgo_tests.iter().any(|other| other == test));
            if !plain.is_empty() {
                let advice = "run them in an entry with the framework `go`, or leave them out with -run";
                warnings.push(Warning::serious(format!(
                    "these tests in {} do not start Ginkgo, so they do not run: {}; {advice}",
                    package.import_path,
                    plain.join(", ")
                )));
            }
            if !suites.is_empty() {
                let more = ["-v".to_owned(), format!("-run=^({})$", suites.join("|"))];
                starters.push(Self {
                    before: command.words(&more, [&package]),
                    after: Vec::new(),
                    is_go_test: true,
                });
            }
        }
        Ok(starters)
    }

    fn without(mut self, names: &[&str]) -> Self {
        flags::take(&mut self.after, names);
        let prefixed: Vec<_> = names.iter().map(|name| format!("ginkgo.{name}")).collect();
        flags::take(&mut self.before, &prefixed.iter().map(String::as_str).collect::<Vec<_>>());
        self
    }

    fn command(&self, tests: &Tests, mut more: Vec<String>, scratch: &Path) -> Cmd {
        let Self { before, after, is_go_test } = self.clone().without(&["json-report", "output-dir"]);
        let folder = scratch.display();
        if is_go_test {
            more.push(format!("json-report={folder}/{REPORT}"));
        } else {
            more.extend([
                format!("json-report={REPORT}"),
                format!("output-dir={folder}"),
                "keep-going".to_owned(),
            ]);
        }
        let prefix = if is_go_test { "-ginkgo." } else { "--" };
        let more = more.iter().map(String::as_str).chain(["no-color"]).map(|flag| format!("{prefix}{flag}"));
        command_of(tests, &before).args(more).args(after)
    }
}

impl Ginkgo {
    pub async fn list(tests: &Tests, warnings: &mut Vec<Warning>) -> Result<Self> {
        let mut starters = Vec::new();
        for mut starter in Starter::all(tests, warnings).await? {
            // Ginkgo refuses a dry run in parallel, and would repeat one for ever.
            let (scratch, mut serial) =
                (tempfile::tempdir()?, starter.clone().without(&["procs", "nodes", "repeat"]));
            flags::remove(&mut serial.after, &["p", "until-it-fails"]);
            let listed = serial.command(tests, vec!["dry-run".to_owned()], scratch.path()).run().await;
            listed.context("a dry run of Ginkgo 2 must work with no cluster")?;
            let mut specs = BTreeMap::<_, BTreeSet<_>>::new();
            for suite in read(scratch.path())? {
                // The specs that are skipped here are those that the command's own filters leave out.
                for spec in
                    reports(&suite).filter(|spec| spec["LeafNodeType"] == "It" && spec["State"] != "skipped")
                {
                    specs.entry(name_of(spec)).or_default().insert(format!(
                        "{} {}",
                        text(&suite["SuiteDescription"]),
                        full_text(spec)
                    ));
                }
            }
            // A selection may leave one of several suites empty.
            flags::remove(&mut starter.after, &["fail-on-empty"]);
            starters.push((starter.without(&["focus"]), specs));
        }
        Ok(Self { tests: tests.clone(), starters })
    }
}

impl Framework for Ginkgo {
    fn names(&self) -> BTreeSet<String> {
        self.starters.iter().flat_map(|(_, specs)| specs.keys().cloned()).collect()
    }

    fn commands(&self, selected: &BTreeSet<String>, scratch: &Path) -> Result<Vec<Invocation>> {
        let invocation = |(starter, specs): &(Starter, BTreeMap<String, BTreeSet<String>>)| {
            let tests: BTreeSet<_> = specs.keys().filter(|name| selected.contains(*name)).cloned().collect();
            let focus = tests
                .iter()
                .flat_map(|name| &specs[name])
                .map(|text| format!("focus=^{}$", regex::escape(text)));
            Invocation { command: starter.command(&self.tests, focus.collect(), scratch), tests }
        };
        Ok(self.starters.iter().map(invocation).filter(|invocation| !invocation.tests.is_empty()).collect())
    }

    fn results(&self, ended: Ended<'_>) -> Result<Vec<(String, Verdict)>> {
        let (mut results, mut of_a_set_up) = (Vec::new(), None);
        for suite in read(ended.scratch)? {
            let (specs, nodes): (Vec<_>, Vec<_>) =
                reports(&suite).partition(|spec| spec["LeafNodeType"] == "It");
            let has_failed_spec = specs.iter().any(|spec| has_failed(spec));
            let failed_node = nodes.iter().find(|node| has_failed(node)).filter(|_| !has_failed_spec);
            let skipped_node =
                nodes.iter().find(|node| node["State"] == "skipped" && node["Failure"].is_object());
            of_a_set_up = of_a_set_up.or(failed_node.or(skipped_node).map(|node| verdict_of_node(node)));
            for spec in specs {
                let message = text(&spec["Failure"]["Message"]);
                let verdict = match (text(&spec["State"]), failed_node, skipped_node) {
                    ("pending", ..) => Verdict::new(Status::Skipped, "the spec is pending"),
                    (_, Some(node), _) => verdict_of_node(node),
                    ("passed", ..) => Verdict::new(Status::Passed, ""),
                    ("failed", ..) if spec["Failure"]["FailureNodeType"] == "It" => {
                        Verdict::new(Status::Failed, failure_of(spec))
                    }
                    ("skipped", ..) if message.starts_with("Spec skipped because") && has_failed_spec => {
                        Verdict::new(Status::NotReached, message)
                    }
                    ("skipped", ..) if spec["Failure"].is_object() => Verdict::new(Status::Skipped, message),
                    ("skipped", _, Some(node)) => verdict_of_node(node),
                    ("skipped", ..) if has_failed_spec => {
                        Verdict::new(Status::NotReached, "Ginkgo has stopped at an earlier failure")
                    }
                    ("skipped", ..) => continue,
                    _ => Verdict::new(Status::Broken, failure_of(spec)),
                };
                let span = span(&spec["StartTime"], &spec["EndTime"]);
                results.push((
                    name_of(spec),
                    Verdict { output: output_of(spec) + &verdict.output, span, ..verdict },
                ));
            }
        }
        // After a BeforeSuite that has not passed, the report has no specs.
        let missing: Vec<_> =
            ended.tests.iter().filter(|name| results.iter().all(|(other, _)| other != *name)).collect();
        results.extend(missing.into_iter().filter_map(|name| Some((name.clone(), of_a_set_up.clone()?))));
        Ok(results)
    }
}

/// Reads the report's suites, and removes the file so that no later command's result is taken from it.
fn read(scratch: &Path) -> Result<Vec<Value>> {
    let path = scratch.join(REPORT);
    ensure!(path.exists(), "Ginkgo has written no report");
    let bytes = fs::read(&path)?;
    fs::remove_file(path)?;
    serde_json::from_slice(&bytes).context("cannot read Ginkgo's report")
}

fn reports(suite: &Value) -> impl Iterator<Item = &Value> {
    suite["SpecReports"].as_array().into_iter().flatten()
}

fn full_text(spec: &Value) -> String {
    let texts =
        spec["ContainerHierarchyTexts"].as_array().into_iter().flatten().chain([&spec["LeafNodeText"]]);
    texts.map(text).filter(|text| !text.is_empty()).collect::<Vec<_>>().join(" ")
}

/// A name is one line.
fn name_of(spec: &Value) -> String {
    full_text(spec).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The verdict that a suite's set-up or teardown gives its specs, if it has failed or skipped.
fn verdict_of_node(node: &Value) -> Verdict {
    Verdict {
        output: output_of(node),
        ..Verdict::new(if has_failed(node) { Status::Broken } else { Status::Skipped }, failure_of(node))
    }
}

fn has_failed(node: &Value) -> bool {
    !matches!(text(&node["State"]), "passed" | "skipped" | "pending")
}

fn failure_of(node: &Value) -> String {
    let (failure, kind) = (&node["Failure"], text(&node["Failure"]["FailureNodeType"]));
    let (place, within) = (
        &failure["Location"],
        if kind == "It" || kind.is_empty() { String::new() } else { format!("in {kind}: ") },
    );
    let said = format!("{within}{} {}", text(&failure["Message"]), text(&failure["ForwardedPanic"]));
    format!("{}\nat {}:{}", bounded(&said).trim_end(), text(&place["FileName"]), place["LineNumber"])
}

fn output_of(node: &Value) -> String {
    let steps =
        node["SpecEvents"].as_array().into_iter().flatten().filter(|event| event["SpecEventType"] == "By");
    let steps: String = steps.map(|step| format!("STEP: {}\n", text(&step["Message"]))).collect();
    bounded(&(steps + text(&node["CapturedGinkgoWriterOutput"]) + text(&node["CapturedStdOutErr"])))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

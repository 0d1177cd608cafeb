//! Reads the events of `go test -json` into verdicts.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    go_command::TEST_MAIN,
    invoke::{Ended, span},
    outputs::Outputs,
};
use crate::{
    case::{Status, Verdict},
    tools::text,
};

/// The name of each selected case, by its package's import path and its function.
pub(super) type Cases<'a> = BTreeMap<(&'a str, &'a str), &'a str>;

/// A test or a package that is no selected case gets a result too, under a name of its own.
pub(super) fn results(ended: Ended<'_>, cases: Cases<'_>) -> Vec<(String, Verdict)> {
    let mut reader = Reader { cases, ..Reader::default() };
    for line in ended.lines() {
        match serde_json::from_str::<Value>(&line) {
            Ok(event) if event["Action"].is_string() => reader.read(&event),
            // Before Go 1.24, the compiler's messages are not events.
            _ => reader.outputs.add(UNATTRIBUTED, &line),
        }
    }
    let Reader { mut results, outputs, running, .. } = reader;
    let how = ended.failure.map_or("has ended".to_owned(), ToString::to_string);
    for (name, (package, _)) in running {
        let excerpt = outputs.excerpt(&package);
        let reason = format!("the command {how} while this test ran, so it has no result\n{excerpt}");
        results.push((name, Verdict::new(Status::Broken, reason)));
    }
    // Each test's output goes with its first result.
    let mut seen = BTreeSet::new();
    for (name, verdict) in results.iter_mut().filter(|(name, _)| seen.insert(name.clone())) {
        verdict.output += &outputs.of(&format!("case {name}"));
    }
    results
}

const UNATTRIBUTED: &str = "";

#[derive(Default)]
struct Reader<'a> {
    cases: Cases<'a>,
    /// The output of each case, of each test and subtest, of each package, and of each build.
    outputs: Outputs,
    /// The package and the start of each test that has not ended.
    running: BTreeMap<String, (String, Value)>,
    /// The first test or subtest to fail in each case. A subtest ends before its parents.
    first_failed: BTreeMap<String, String>,
    packages_with_a_failed_test: BTreeSet<String>,
    results: Vec<(String, Verdict)>,
}

impl Reader<'_> {
    fn read(&mut self, event: &Value) {
        let [action, package, test, output] =
            ["Action", "Package", "Test", "Output"].map(|key| text(&event[key]));
        if action == "build-output" {
            return self.outputs.add(&format!("build {}", text(&event["ImportPath"])), output);
        }
        self.outputs.add(package, output);
        if !test.is_empty() {
            return self.read_of_test(event);
        }
        self.outputs.add(&format!("main {package}"), output);
        if matches!(action, "pass" | "skip" | "fail") {
            self.end_package(package, event);
        }
    }

    fn read_of_test(&mut self, event: &Value) {
        let [action, package, test, output] =
            ["Action", "Package", "Test", "Output"].map(|key| text(&event[key]));
        let function = test.split('/').next().unwrap_or(test);
        let name = self
            .cases
            .get(&(package, function))
            .map_or_else(|| format!("{package}.{function}"), |name| (*name).to_owned());
        self.outputs.add(&format!("case {name}"), output);
        if !output.starts_with("=== ") && !output.trim_start().starts_with("--- ") {
            self.outputs.add(&format!("{package} {test}"), output);
        }
        if action == "fail" {
            self.first_failed.entry(name.clone()).or_insert_with(|| test.to_owned());
            self.packages_with_a_failed_test.insert(package.to_owned());
        }
        let said = |test: &str| self.outputs.excerpt(&format!("{package} {test}"));
        let verdict = match action {
            // A benchmark has no event that ends it, unless it fails.
            "run" | "cont" if test == function && !test.starts_with("Benchmark") => {
                self.running.insert(name, (package.to_owned(), event["Time"].clone()));
                return;
            }
            _ if test != function => return,
            "pass" => Verdict::new(Status::Passed, ""),
            "skip" => match said(test).trim() {
                "" => Verdict::new(Status::Skipped, "the test skips itself"),
                why => Verdict::new(Status::Skipped, why),
            },
            "fail" => {
                // The panic of a subtest is printed after it has ended.
                let failed = &self.first_failed[&name];
                let own = Some(said(test)).filter(|own| failed != test && own.contains("panic: "));
                let why = own.unwrap_or_else(|| said(failed));
                Verdict::new(Status::Failed, format!("{failed} has failed\n{why}"))
            }
            _ => return,
        };
        let span = self.running.remove(&name).and_then(|(_, start)| span(&start, &event["Time"]));
        self.results.push((name, Verdict { span, ..verdict }));
    }

    fn end_package(&mut self, package: &str, event: &Value) {
        let own = self.outputs.of(&format!("main {package}"));
        let cases = self.cases.iter().filter(|((other, _), _)| *other == package);
        let mut names: Vec<_> = cases.map(|(_, name)| (*name).to_owned()).collect();
        let main = self.cases.get(&(package, TEST_MAIN)).map(|name| (*name).to_owned());
        if event["Action"] != "fail" {
            // godog runs its scenarios in TestMain, and says how many have passed.
            let verdict = if own.contains("no tests to run") && !own.contains(" passed") {
                Verdict::new(Status::Skipped, "its package has no test to run")
            } else {
                Verdict::new(Status::Passed, "")
            };
            return self.results.extend(main.map(|name| (name, Verdict { output: own, ..verdict })));
        }
        let has_cause = self.packages_with_a_failed_test.contains(package)
            || self.running.values().any(|(other, _)| other == package);
        let source = match event["FailedBuild"].as_str() {
            Some(build) => format!("build {build}"),
            None if own.contains("[build failed]") || own.contains("[setup failed]") => {
                UNATTRIBUTED.to_owned()
            }
            None if has_cause => package.to_owned(),
            None => format!("main {package}"),
        };
        if names.is_empty() && !has_cause {
            names.push(format!("the package {package}"));
        }
        for name in names.into_iter().filter(|name| !self.running.contains_key(name)) {
            let what = match self.results.iter().any(|(other, _)| *other == name) {
                true if has_cause => continue,
                true => "its package has failed, although no test has",
                false if main.as_ref() == Some(&name) => "TestMain has failed",
                false => "its package has failed, so it has no result",
            };
            let verdict = Verdict::new(Status::Broken, format!("{what}\n{}", self.outputs.excerpt(&source)));
            self.results.push((name, Verdict { output: self.outputs.of(&source), ..verdict }));
        }
    }
}

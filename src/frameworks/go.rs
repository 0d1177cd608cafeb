//! `go test`. Each top-level test is a case.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::Result;
use serde_json::Value;

use super::{
    Framework, Invocation, command_of, flags,
    go_command::{GoCommand, Package},
    go_pattern::Pattern,
    invoke::{Ended, Outputs, span},
};
use crate::{
    case::{Status, Verdict},
    config::Tests,
    output::{last_lines, secrets::scrub},
};

pub(super) struct Go {
    tests: Tests,
    command: GoCommand,
    packages: Vec<Package>,
    /// The command's own `-run`.
    run: Pattern,
    /// The index of the package and the name of the function, by the name of the case.
    cases: BTreeMap<String, (usize, String)>,
}

impl Go {
    pub async fn list(tests: &Tests) -> Result<Self> {
        let mut command = GoCommand::parse(&tests.command.0)?;
        let run = Pattern::parse(&flags::take(&mut command.flags, &["run", "test.run"]).unwrap_or_default())?;
        let skip = Pattern::parse(
            &flags::take(&mut command.flags.clone(), &["skip", "test.skip"]).unwrap_or_default(),
        )?;
        let (packages, mut cases) = (command.packages(tests).await?, BTreeMap::new());
        for (index, package) in packages.iter().enumerate() {
            for test in
                package.tests.iter().filter(|test| !run.below(&[test]).is_empty() && !skip.skips(&[test]))
            {
                cases.insert(name_of(test, package, &packages), (index, test.clone()));
            }
        }
        Ok(Self { tests: tests.clone(), command, packages, run, cases })
    }

    fn invocation(&self, names: BTreeSet<String>) -> Invocation {
        let chosen = names.iter().map(|name| &self.cases[name]);
        let exactly = |(_, test): &(usize, String)| {
            self.run.below(&[test]).into_iter().map(|below| format!("^{test}${below}")).collect::<Vec<_>>()
        };
        let pattern = chosen.clone().flat_map(exactly).collect::<Vec<_>>().join("|");
        let packages: BTreeSet<_> = chosen.map(|(package, _)| *package).collect();
        let more = ["-json".to_owned(), format!("-run={pattern}")];
        let words = self.command.words(&more, packages.into_iter().map(|index| &self.packages[index]));
        Invocation { command: command_of(&self.tests, &words), tests: names }
    }
}

/// A test's name, after as much of its package's path as it takes to tell it from its namesakes.
fn name_of(test: &String, package: &Package, all: &[Package]) -> String {
    let others: Vec<_> = all
        .iter()
        .filter(|other| other.import_path != package.import_path && other.tests.contains(test))
        .collect();
    if others.is_empty() {
        return test.clone();
    }
    let path = &package.import_path;
    let mut endings = path.rmatch_indices('/').map(|(at, _)| &path[at..]);
    let unique = endings.find(|ending| others.iter().all(|other| !other.import_path.ends_with(ending)));
    format!("{}.{test}", unique.unwrap_or(path).trim_start_matches('/'))
}

impl Framework for Go {
    fn names(&self) -> BTreeSet<String> {
        self.cases.keys().cloned().collect()
    }

    fn commands(&self, selected: &BTreeSet<String>, _: &Path) -> Result<Vec<Invocation>> {
        let mut by_package = BTreeMap::<usize, BTreeSet<String>>::new();
        selected
            .iter()
            .for_each(|name| _ = by_package.entry(self.cases[name].0).or_default().insert(name.clone()));
        // One `-run` serves all packages, so it would also start a selected test's namesake.
        let functions: BTreeSet<_> = selected.iter().map(|name| &self.cases[name].1).collect();
        let starts_another = self.cases.iter().any(|(name, (package, test))| {
            !selected.contains(name) && by_package.contains_key(package) && functions.contains(test)
        });
        let groups = if starts_another { by_package.into_values().collect() } else { vec![selected.clone()] };
        Ok(groups.into_iter().map(|names| self.invocation(names)).collect())
    }

    fn results(&self, ended: Ended<'_>) -> Result<Vec<(String, Verdict)>> {
        let names: BTreeMap<_, _> = self
            .cases
            .iter()
            .map(|(name, (package, test))| ((&*self.packages[*package].import_path, &**test), name))
            .collect();
        let (mut outputs, mut running, mut results) =
            (Outputs::default(), BTreeMap::new(), Vec::<(String, Verdict)>::new());
        // The first test or subtest to fail in each case. A subtest ends before its parents.
        let mut first_failed = BTreeMap::new();
        for event in ended.lines().filter_map(|line| serde_json::from_str::<Value>(&line).ok()) {
            let [action, package, test, output] =
                ["Action", "Package", "Test", "Output"].map(|key| event[key].as_str().unwrap_or_default());
            let function = test.split('/').next().unwrap_or(test);
            let Some(&name) = names.get(&(package, function)) else {
                outputs.add(if test.is_empty() { package } else { "" }, output);
                if action == "fail" && test.is_empty() {
                    let is_here = |name: &String| self.packages[self.cases[name].0].import_path == package;
                    if !running.keys().copied().any(is_here) && !first_failed.keys().copied().any(is_here) {
                        let reason = format!(
                            "its package has failed, although no test has\n{}",
                            last_lines(&scrub(&outputs.of(package)), 10)
                        );
                        let passed: Vec<_> =
                            results.iter().map(|(name, _)| name.clone()).filter(is_here).collect();
                        results.extend(
                            passed.into_iter().map(|name| (name, Verdict::new(Status::Broken, &reason))),
                        );
                    }
                }
                continue;
            };
            outputs.add(name, output);
            if !output.starts_with("=== ") && !output.trim_start().starts_with("--- ") {
                outputs.add(&format!("{package} {test}"), output);
            }
            let said = |test: &str| last_lines(&scrub(&outputs.of(&format!("{package} {test}"))), 15);
            if action == "fail" {
                first_failed.entry(name).or_insert_with(|| test.to_owned());
            }
            let verdict = match action {
                _ if test != function => continue,
                "run" | "cont" => {
                    running.insert(name, event["Time"].clone());
                    continue;
                }
                "pass" => Verdict::new(Status::Passed, ""),
                "skip" => Verdict::new(
                    Status::Skipped,
                    Some(said(test).trim()).filter(|why| !why.is_empty()).unwrap_or("the test skips itself"),
                ),
                "fail" => Verdict::new(
                    Status::Failed,
                    format!("{} has failed\n{}", first_failed[name], said(&first_failed[name])),
                ),
                _ => continue,
            };
            let span = running.remove(name).and_then(|start| span(&start, &event["Time"]));
            results.push((name.clone(), Verdict { span, ..verdict }));
        }
        for name in running.into_keys() {
            let how = ended.failure.map_or("has ended".to_owned(), ToString::to_string);
            results.push((
                name.clone(),
                Verdict::new(
                    Status::Broken,
                    format!("the command {how} while this test ran, so it has no result"),
                ),
            ));
        }
        // Each test's output goes with its first result.
        let mut seen = BTreeSet::new();
        for (name, verdict) in results.iter_mut().filter(|(name, _)| seen.insert(name.clone())) {
            verdict.output = outputs.of(name);
        }
        Ok(results)
    }

    fn shown(&self, line: &str) -> Option<String> {
        match serde_json::from_str::<Value>(line) {
            Ok(event) if event["Action"].is_string() => Some(event["Output"].as_str()?.trim_end().to_owned()),
            _ => Some(line.to_owned()),
        }
    }
}

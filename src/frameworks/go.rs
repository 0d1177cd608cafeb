//! `go test`. Each top-level test is a case, and so is a TestMain that has no test to run.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::Result;
use serde_json::Value;

use super::{
    Framework, Invocation, command_of, flags,
    go_command::{GoCommand, Package, TEST_MAIN},
    go_events,
    go_pattern::Pattern,
    invoke::Ended,
};
use crate::{case::Verdict, config::Tests};

pub(super) struct Go {
    tests: Tests,
    /// The user's command, with its own `-run`.
    command: GoCommand,
    packages: Vec<Package>,
    run: Pattern,
    /// The index of the package and the name of the function, by the name of the case.
    cases: BTreeMap<String, (usize, String)>,
    /// Every test that the user's command would run is among `cases`, and none is Ginkgo's.
    has_all_tests: bool,
}

impl Go {
    pub async fn list(tests: &Tests) -> Result<Self> {
        let command = GoCommand::parse(&tests.command.0)?;
        let packages = command.packages(tests).await?;
        let mut go = Self::new(tests, command, packages, true)?;
        // A `-run` that matches no test is a mistake, and a TestMain must not hide it.
        if !go.run.is_empty() && go.cases.values().all(|(_, test)| test == TEST_MAIN) {
            go.cases.clear();
        }
        Ok(go)
    }

    pub fn new(
        tests: &Tests,
        command: GoCommand,
        mut packages: Vec<Package>,
        has_all_tests: bool,
    ) -> Result<Self> {
        let (run, skip) = (command.pattern("run")?, command.pattern("skip")?);
        let is_chosen = |test: &String| !run.below(&[test]).is_empty() && !skip.skips(&[test]);
        let mut chosen = Vec::new();
        for (index, package) in packages.iter_mut().enumerate() {
            let before = chosen.len();
            chosen.extend(
                package.tests.iter().filter(|test| is_chosen(test)).map(|test| (index, test.clone())),
            );
            // Such a TestMain may run scenarios of its own, as godog's does.
            if package.has_test_main && chosen.len() == before {
                package.tests.push(TEST_MAIN.to_owned());
                chosen.push((index, TEST_MAIN.to_owned()));
            }
        }
        let named =
            |(index, test): (usize, String)| (name_of(&test, &packages[index], &packages), (index, test));
        let cases = chosen.into_iter().map(named).collect();
        Ok(Self { tests: tests.clone(), command, packages, run, cases, has_all_tests })
    }

    /// With no case, no command of a run would show that one of the packages is broken.
    pub async fn compile_if_it_has_no_case(&self) -> Result<()> {
        if self.cases.is_empty() && !self.packages.is_empty() {
            let mut command = self.command.clone();
            flags::take(&mut command.flags, &["run", "test.run", "coverprofile", "test.coverprofile"]);
            command.flags.retain(|flag| !flag.ends_with("-json"));
            command_of(&self.tests, &command.words(&["-run=^$".to_owned()], &self.packages)).run().await?;
        }
        Ok(())
    }

    fn invocation(&self, names: BTreeSet<String>) -> Invocation {
        let chosen = names.iter().map(|name| &self.cases[name]);
        let (mut command, mut more) = (self.command.clone(), vec!["-json".to_owned()]);
        // With every case selected, the command stays as it is, so it also runs what the listing has missed.
        if names.len() < self.cases.len() || !self.has_all_tests {
            let mut patterns = Vec::new();
            for (_, test) in chosen.clone() {
                patterns.extend(self.run.below(&[test]).iter().map(|below| format!("^{test}${below}")));
            }
            let run = if patterns.is_empty() { "^$".to_owned() } else { patterns.join("|") };
            flags::take(&mut command.flags, &["run", "test.run"]);
            more.push(format!("-run={run}"));
        }
        // A package with no case must still compile and pass `go vet`, as in the user's own command.
        let has_no_case = |index: &usize| self.cases.values().all(|(package, _)| package != index);
        let packages: BTreeSet<_> =
            chosen.map(|(package, _)| *package).chain((0..self.packages.len()).filter(has_no_case)).collect();
        let words = command.words(&more, packages.into_iter().map(|index| &self.packages[index]));
        let writes = Vec::from_iter(command.coverage_profile(&self.tests));
        Invocation { command: command_of(&self.tests, &words), tests: names, writes }
    }
}

/// A test's name, after as much of its package's path as it takes to tell it from its namesakes.
fn name_of(test: &String, package: &Package, all: &[Package]) -> String {
    let path = &package.import_path;
    let others: Vec<_> = all.iter().filter(|it| it.import_path != *path && it.tests.contains(test)).collect();
    if others.is_empty() {
        return test.clone();
    }
    let mut endings = path.rmatch_indices('/').map(|(at, _)| &path[at..]);
    let unique = endings.find(|ending| others.iter().all(|other| !other.import_path.ends_with(ending)));
    format!("{}.{test}", unique.unwrap_or(path).trim_start_matches('/'))
}

impl Framework for Go {
    fn names(&self) -> BTreeSet<String> {
        self.cases.keys().cloned().collect()
    }

    fn process_of(&self, test: &str) -> Option<String> {
        Some(self.packages[self.cases.get(test)?.0].import_path.clone())
    }

    fn commands(&self, selected: &BTreeSet<String>, _: &Path) -> Result<Vec<Invocation>> {
        let mut by_package = BTreeMap::<usize, BTreeSet<String>>::new();
        for name in selected {
            by_package.entry(self.cases[name].0).or_default().insert(name.clone());
        }
        // One `-run` serves all packages, so it would also start a selected test's namesake.
        let functions: BTreeSet<_> = selected.iter().map(|name| &self.cases[name].1).collect();
        let starts_another = self.cases.iter().any(|(name, (package, test))| {
            !selected.contains(name) && by_package.contains_key(package) && functions.contains(test)
        });
        let groups = if starts_another { by_package.into_values().collect() } else { vec![selected.clone()] };
        Ok(groups.into_iter().map(|names| self.invocation(names)).collect())
    }

    fn results(&self, ended: Ended<'_>) -> Result<Vec<(String, Verdict)>> {
        let cases = ended.tests.iter().map(|name| {
            let (package, test) = &self.cases[name];
            ((self.packages[*package].import_path.as_str(), test.as_str()), name.as_str())
        });
        Ok(go_events::results(ended, cases.collect()))
    }

    fn shown(&self, line: &str) -> Option<String> {
        match serde_json::from_str::<Value>(line) {
            Ok(event) if event["Action"].is_string() => Some(event["Output"].as_str()?.trim_end().to_owned()),
            _ => Some(line.to_owned()),
        }
    }
}

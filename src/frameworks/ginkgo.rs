//! Ginkgo 2, started by `ginkgo` or by `go test`. Each spec is a case.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result, bail};

use super::{
    Framework, Invocation,
    ginkgo_command::GinkgoCommand,
    ginkgo_report::{self, Spec},
    go::Go,
    go_command::GoCommand,
    invoke::Ended,
    own_files::JunitFiles,
};
use crate::{case::Verdict, config::Tests, tools::blocking};

pub(super) struct Ginkgo {
    tests: Tests,
    commands: Vec<(GinkgoCommand, Vec<Spec>)>,
    /// The other tests that the user's `go test` runs.
    plain: Option<Go>,
}

impl Ginkgo {
    pub async fn list(tests: &Tests) -> Result<Self> {
        let (commands, plain) = match GinkgoCommand::of_ginkgo(tests) {
            Some(command) => (vec![command], None),
            None => of_go_test(tests).await.map(|(commands, plain)| (commands, Some(plain)))?,
        };
        if let Some(plain) = &plain {
            plain.compile_if_it_has_no_case().await?;
        }
        let junit_files = blocking(|| JunitFiles::below(&tests.dir));
        let listed = async {
            let mut listed = Vec::new();
            for mut command in commands {
                let specs = dry_run(tests, &command).await?;
                command.allow_empty_suites();
                listed.push((command, specs));
            }
            anyhow::Ok(listed)
        };
        let listed = listed.await;
        blocking(|| junit_files.restore())?;
        let commands = listed?;
        // Ginkgo reports a pending spec whatever the filters say, so such specs do not show that they match.
        if commands.iter().flat_map(|(_, specs)| specs).all(|spec| spec.is_pending) {
            return Ok(Self { tests: tests.clone(), commands: Vec::new(), plain: None });
        }
        Ok(Self { tests: tests.clone(), commands, plain })
    }

    fn specs(&self) -> impl Iterator<Item = &Spec> {
        self.commands.iter().flat_map(|(_, specs)| specs)
    }

    fn plain_among(&self, names: &BTreeSet<String>) -> Option<(&Go, BTreeSet<String>)> {
        let plain = self.plain.as_ref()?;
        Some((plain, &plain.names() & names)).filter(|(_, names)| !names.is_empty())
    }
}

async fn of_go_test(tests: &Tests) -> Result<(Vec<GinkgoCommand>, Go)> {
    let command = GoCommand::parse(&tests.command.0).context("the command does not start `ginkgo`")?;
    let (run, mut commands, mut others) = (command.pattern("run")?, Vec::new(), Vec::new());
    for mut package in command.packages(tests).await? {
        let suites: Vec<_> =
            package.ginkgo_tests.iter().filter(|test| !run.below(&[test]).is_empty()).cloned().collect();
        if !suites.is_empty() {
            commands.push(GinkgoCommand::of_go_test(tests, &command, &package, &suites));
            package.tests.retain(|test| !suites.contains(test));
            package.has_test_main = false;
        }
        others.extend((suites.is_empty() || !package.tests.is_empty()).then_some(package));
    }
    Ok((commands, Go::new(tests, command, others, false)?))
}

async fn dry_run(tests: &Tests, command: &GinkgoCommand) -> Result<Vec<Spec>> {
    let scratch = tempfile::tempdir()?;
    let command = command.for_dry_run(scratch.path());
    let ended = command.with_flags(tests, vec!["dry-run".to_owned()], scratch.path()).run().await;
    let suites = command.take_report(scratch.path());
    if let Err(error) = ended {
        // The suite may be one that fails on any cluster, and then the dry run is not to blame.
        let suites = suites.unwrap_or_default();
        ginkgo_report::specs(&suites)?;
        match ginkgo_report::special_failures(&suites)[..] {
            [] => return Err(error.context("a dry run of Ginkgo 2 must work with no cluster")),
            ref reasons => bail!("Ginkgo fails this suite: {}", reasons.join("\n")),
        }
    }
    ginkgo_report::specs(&suites?)
}

impl Framework for Ginkgo {
    fn names(&self) -> BTreeSet<String> {
        self.specs().map(|spec| spec.name.clone()).chain(self.plain.iter().flat_map(Go::names)).collect()
    }

    fn sequence_of(&self, test: &str) -> Option<&str> {
        self.specs().filter(|spec| spec.name == test).find_map(|spec| spec.sequence.as_deref())
    }

    fn process_of(&self, test: &str) -> Option<String> {
        self.plain.as_ref()?.process_of(test)
    }

    fn commands(&self, selected: &BTreeSet<String>, scratch: &Path) -> Result<Vec<Invocation>> {
        let invocation = |(command, specs): &(GinkgoCommand, Vec<Spec>)| {
            let (chosen, others): (Vec<_>, Vec<_>) =
                specs.iter().partition(|spec| selected.contains(&spec.name));
            // The others are skipped by name, so a spec that exists only with a cluster still runs.
            let skips = others.iter().map(|spec| format!("skip=^{}$", regex::escape(&spec.text)));
            Invocation {
                command: command.with_flags(&self.tests, skips.collect(), scratch),
                tests: chosen.iter().map(|spec| spec.name.clone()).collect(),
                writes: command.own_files(),
            }
        };
        // A package with no listed spec may make its specs from what it finds in the cluster.
        let is_due = |(_, specs): &&(_, Vec<Spec>)| {
            specs.is_empty() || specs.iter().any(|spec| selected.contains(&spec.name))
        };
        let mut all: Vec<_> = self.commands.iter().filter(is_due).map(invocation).collect();
        if let Some((plain, names)) = self.plain_among(selected) {
            all.extend(plain.commands(&names, scratch)?);
        }
        Ok(all)
    }

    fn results(&self, ended: Ended<'_>) -> Result<Vec<(String, Verdict)>> {
        if let Some((plain, _)) = self.plain_among(ended.tests) {
            return plain.results(ended);
        }
        let has_run = |(_, specs): &&(_, Vec<Spec>)| {
            ended.tests.iter().all(|name| specs.iter().any(|spec| spec.name == *name))
        };
        let (command, _) = self.commands.iter().find(has_run).context("no command has these specs")?;
        Ok(ginkgo_report::verdicts(&command.take_report(ended.scratch)?, ended.tests))
    }

    fn shown(&self, line: &str) -> Option<String> {
        self.plain.as_ref().map_or_else(|| Some(line.to_owned()), |plain| plain.shown(line))
    }
}

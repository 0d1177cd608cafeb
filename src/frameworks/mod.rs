//! `[[tests]]`, turned into cases. The framework lists and runs its tests, and the runner reads its results.

mod chainsaw;
mod command;
mod flags;
mod ginkgo;
mod go;
mod go_command;
mod go_pattern;
mod invoke;
mod pytest;

use std::{collections::BTreeSet, path::Path, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, ensure};
use futures::FutureExt;

use crate::{
    case::{Case, CasePolicy, SharedBody, Suite, Verdict},
    config::{FrameworkName, Settings, Tests},
    deadline::NO_DEADLINE,
    manifest::nearest,
    output::{Warning, progress},
    tools::{Cmd, Env},
};

/// A suite whose tests have been listed.
trait Framework: Send + Sync {
    fn names(&self) -> BTreeSet<String>;

    /// The commands that run exactly these tests. They may write into `scratch`.
    fn commands(&self, selected: &BTreeSet<String>, scratch: &Path) -> Result<Vec<Invocation>>;

    /// The results of a command that has ended. A test may have several.
    fn results(&self, ended: invoke::Ended<'_>) -> Result<Vec<(String, Verdict)>>;

    /// What the case's log shows of a line that the command has printed.
    fn shown(&self, line: &str) -> Option<String> {
        Some(line.to_owned())
    }
}

struct Invocation {
    command: Cmd,
    /// The tests for which it must give a result.
    tests: BTreeSet<String>,
}

/// A suite for each entry of `[[tests]]`.
pub(crate) fn suites(settings: &Settings) -> Result<Vec<Suite>> {
    let suite = |tests: &Tests| {
        let mut suite = Suite::optional(&tests.name);
        if !settings.includes(&tests.name) || is_filtered_out(tests, settings) {
            return Ok(suite);
        }
        let cases = cases(tests, settings, &mut suite.warnings);
        Ok(suite.cases(cases.with_context(|| format!("[[tests]] {:?}", tests.name))?))
    };
    settings.tests.iter().map(suite).collect()
}

/// Whether each filter is for another suite, so that the listing and its compile can be saved.
fn is_filtered_out(tests: &Tests, settings: &Settings) -> bool {
    // A pytest id has `::` inside, so there a filter must begin with a name that is known to be a suite's.
    let is_a_suite = |name: &str| {
        tests.framework != FrameworkName::Pytest
            || settings
                .suites
                .iter()
                .flatten()
                .chain(settings.tests.iter().map(|other| &other.name))
                .any(|suite| suite == name)
    };
    let is_for_another = |filter: &String| {
        filter.split_once("::").is_some_and(|(suite, _)| !tests.name.ends_with(suite) && is_a_suite(suite))
    };
    !settings.selection.filters.is_empty() && settings.selection.filters.iter().all(is_for_another)
}

fn cases(tests: &Tests, settings: &Settings, warnings: &mut Vec<Warning>) -> Result<Vec<Case>> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let framework = runtime.block_on(list(tests, warnings))?;
    let names = framework.names();
    ensure!(
        !names.is_empty(),
        "`{}` has no tests; check its paths, tags and filters",
        command_of(tests, &tests.command.0)
    );
    let full_name = |name: &str| format!("{}::{name}", tests.name);
    for filter in tests.gates.iter().filter_map(|gate| gate.filter.as_ref()) {
        ensure!(
            names.iter().any(|name| full_name(name).contains(filter)),
            "the gate for {filter:?} matches no test. The nearest names:\n    {}",
            nearest(filter, names.iter().map(String::as_str), 3).join("\n    ")
        );
    }

    let together = body(&framework, tests, settings.given_timeout);
    let case = |name: &String| {
        let mut case =
            Case::new(name, |_| async { anyhow::bail!("its framework runs it") }).timeout(NO_DEADLINE);
        case.policy = CasePolicy {
            allows_any_name: true,
            allows_pull_errors: true,
            records_all_namespaces: true,
            is_self_contained: true,
            ..case.policy
        };
        case.gates.operator = tests.needs_operator.unwrap_or(settings.operator.is_some());
        let mut gates = tests
            .gates
            .iter()
            .filter(|gate| gate.filter.as_ref().is_some_and(|filter| full_name(name).contains(filter)));
        let mut case = gates.try_fold(case, Case::with_settings)?;
        case.shared =
            Some(if case.alone { body(&framework, tests, settings.given_timeout) } else { together.clone() });
        // Such suites take the cluster for their own, and only so can new namespaces be known as theirs.
        Ok(case.alone())
    };
    names.iter().map(case).collect()
}

async fn list(tests: &Tests, warnings: &mut Vec<Warning>) -> Result<Arc<dyn Framework>> {
    let list = async {
        Ok(match tests.framework {
            FrameworkName::Go => Arc::new(go::Go::list(tests).await?) as Arc<dyn Framework>,
            FrameworkName::Ginkgo => Arc::new(ginkgo::Ginkgo::list(tests, warnings).await?),
            FrameworkName::Chainsaw => Arc::new(chainsaw::Chainsaw::list(tests).await?),
            FrameworkName::Pytest => Arc::new(pytest::Pytest::list(tests).await?),
            FrameworkName::Command => Arc::new(command::Command::new(tests)),
        })
    };
    if tests.framework == FrameworkName::Command {
        return list.await;
    }
    progress::step(format!("Listing the tests of {}", tests.name), list).await
}

fn body(framework: &Arc<dyn Framework>, tests: &Tests, timeout: Option<Duration>) -> SharedBody {
    let (framework, tests) = (framework.clone(), Arc::new(tests.clone()));
    Arc::new(move |cx, cases| {
        let (framework, tests) = (framework.clone(), tests.clone());
        async move { invoke::run(&cx, &*framework, &tests, &cases, timeout).await }.boxed()
    })
}

/// A command in the entry's folder, with its variables.
fn command_of(tests: &Tests, words: &[String]) -> Cmd {
    Cmd::of_user(words, &tests.dir).env(&env_of(tests))
}

fn env_of(tests: &Tests) -> Env {
    tests.env.iter().fold(Env::default(), |env, (name, value)| env.set(name, value))
}

//! `[[tests]]`, turned into cases. The framework lists and runs its tests, and the runner reads its results.

mod chainsaw;
mod command;
mod flags;
mod ginkgo;
mod ginkgo_command;
mod ginkgo_report;
mod ginkgo_source;
mod go;
mod go_command;
mod go_events;
mod go_pattern;
mod invoke;
mod order;
mod outputs;
mod own_files;
mod pytest;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use futures::FutureExt;

use crate::{
    case::{Case, CasePolicy, SharedBody, Suite, Verdict},
    config::{FrameworkName, Settings, Tests},
    deadline::NO_DEADLINE,
    manifest::nearest,
    output::progress,
    tools::{Cmd, Env},
};

/// A suite whose tests have been listed.
trait Framework: Send + Sync {
    fn names(&self) -> BTreeSet<String>;

    /// The name of the tests that build on each other, if this is one of them.
    fn sequence_of(&self, _test: &str) -> Option<&str> {
        None
    }

    /// The package or the module whose variables this test shares with others.
    fn process_of(&self, _test: &str) -> Option<String> {
        None
    }

    /// The commands that run these tests, and no other that has been listed. They may write into `scratch`.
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
    /// The files that the user has told it to write.
    writes: Vec<own_files::OwnFile>,
}

/// A suite for each entry of `[[tests]]`.
pub(crate) fn suites(settings: &Settings) -> Result<Vec<Suite>> {
    let suite = |tests: &Tests| {
        let suite = Suite::optional(&tests.name);
        if !settings.includes(&tests.name) || is_filtered_out(tests, settings) {
            return Ok(suite);
        }
        let cases = cases(tests, settings);
        Ok(suite.cases(cases.with_context(|| format!("[[tests]] {:?}", tests.name))?))
    };
    settings.tests.iter().map(suite).collect()
}

/// Whether each filter is for another suite, so that the listing and its compile can be saved.
fn is_filtered_out(tests: &Tests, settings: &Settings) -> bool {
    // A pytest id has `::` inside, so there a filter must begin with a name that is known to be a suite's.
    let is_a_suite = |name: &str| {
        let mut known = settings.suites.iter().flatten().chain(settings.tests.iter().map(|it| &it.name));
        tests.framework != FrameworkName::Pytest
            || matches!(name, "lifecycle" | "explore" | "upgrade")
            || known.any(|suite| suite == name)
    };
    let is_for_another = |filter: &String| {
        filter.split_once("::").is_some_and(|(suite, _)| !tests.name.ends_with(suite) && is_a_suite(suite))
    };
    !settings.selection.filters.is_empty() && settings.selection.filters.iter().all(is_for_another)
}

fn cases(tests: &Tests, settings: &Settings) -> Result<Vec<Case>> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let framework = runtime.block_on(list(tests))?;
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
        case.sequence = framework.sequence_of(name).map(full_name);
        let is_for_it = |filter: &String| full_name(name).contains(filter);
        let mut gates = tests.gates.iter().filter(|gate| gate.filter.as_ref().is_some_and(is_for_it));
        gates.try_fold(case, Case::with_settings)
    };
    let mut cases = names.iter().map(case).collect::<Result<Vec<_>>>()?;
    share_commands(&mut cases, || body(&framework, tests, settings.given_timeout));
    Ok(cases)
}

/// One command runs all cases, except that a case which is marked `alone` gets its own, with the rest of its sequence.
fn share_commands(cases: &mut [Case], new_body: impl Fn() -> SharedBody) {
    let unit = |case: &Case| case.sequence.clone().unwrap_or_else(|| case.name.clone());
    let mut apart = BTreeMap::new();
    for case in cases.iter().filter(|case| case.alone) {
        apart.entry(unit(case)).or_insert_with(|| (new_body(), false)).1 |= case.policy.restarts_operator;
    }
    let together = (new_body(), false);
    for case in cases {
        let (body, restarts_operator) = apart.get(&unit(case)).unwrap_or(&together).clone();
        // Such suites take the cluster for their own, and only so can new namespaces be known as theirs.
        (case.shared, case.policy.restarts_operator, case.alone) = (Some(body), restarts_operator, true);
    }
}

async fn list(tests: &Tests) -> Result<Arc<dyn Framework>> {
    let list = async {
        Ok(match tests.framework {
            FrameworkName::Go => Arc::new(go::Go::list(tests).await?) as Arc<dyn Framework>,
            FrameworkName::Ginkgo => Arc::new(ginkgo::Ginkgo::list(tests).await?),
            FrameworkName::Chainsaw => Arc::new(chainsaw::Chainsaw::list(tests).await?),
            FrameworkName::Pytest => Arc::new(pytest::Pytest::list(tests).await?),
            FrameworkName::Command => Arc::new(command::Command(tests.clone())),
        })
    };
    if tests.framework == FrameworkName::Command {
        return list.await;
    }
    progress::step(format!("Listing the tests of {}", tests.name), list).await
}

fn body(framework: &Arc<dyn Framework>, tests: &Tests, timeout: Option<Duration>) -> SharedBody {
    let (framework, tests, order) =
        (framework.clone(), Arc::new(tests.clone()), Arc::new(order::Order::default()));
    Arc::new(move |cx, cases| {
        let (framework, tests, order) = (framework.clone(), tests.clone(), order.clone());
        async move {
            let (cluster, prefix) = (cx.kubeconfig(), format!("{}::", tests.name));
            let process_of = |case: &str| framework.process_of(case.strip_prefix(&prefix)?);
            let cases = order.with_predecessors(cluster, cases, process_of);
            let verdicts = invoke::run(&cx, &*framework, &tests, &cases, timeout).await?;
            order.note(cluster, &verdicts);
            Ok(verdicts)
        }
        .boxed()
    })
}

/// A command in the entry's folder, with its variables.
fn command_of(tests: &Tests, words: &[String]) -> Cmd {
    Cmd::of_user(words, &tests.dir).env(&env_of(tests))
}

fn env_of(tests: &Tests) -> Env {
    tests.env.iter().fold(Env::default(), |env, (name, value)| env.set(name, value))
}

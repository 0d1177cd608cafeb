//! The run on one cluster: provision it, check gates, deploy the operator, run the suites, and tear down.

use std::{
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use futures::FutureExt;
use tokio::sync::oneshot;

use super::{
    batch::Batch,
    hooks::OpenSuites,
    plan::Plan,
    rerun::{Caller, RerunCommands},
    retries::{FAILED_FAST, Retries},
    signals::Interrupt,
};
use crate::{
    api::{Retried, within},
    case::{Case, ClusterFacts, Environment, GateDecision},
    cluster::{ClusterGuard, Retention},
    config::{Image, Settings, Target},
    deadline,
    operator::{Builder, Operator},
    output::{Outcome, RunResult, Warning, Warnings, explain, progress, secrets::scrub},
    report::{self, Bundles},
    tools::PINS,
};

/// The result of a run that has not ended, or never began.
pub(super) fn unfinished(target: &Target, plan: &Plan) -> RunResult {
    let not_run =
        |case: &Arc<Case>| case.result(Outcome::Failed, Some("not run: see the run's error".to_owned()));
    RunResult {
        provider: target.provider.name().to_owned(),
        requested_version: target
            .takes_a_version()
            .then(|| target.version.unwrap_or(PINS.default_kubernetes).to_string()),
        error: Some("the run did not finish".to_owned()),
        cases: plan.cases.iter().map(not_run).collect(),
        ..RunResult::default()
    }
}

/// The result of a version that `--fail-fast` left out.
pub(super) fn left_out(target: &Target, plan: &Plan) -> RunResult {
    let skipped = |case: &Arc<Case>| case.result(Outcome::Skipped, Some(FAILED_FAST.to_owned()));
    RunResult { error: None, cases: plan.cases.iter().map(skipped).collect(), ..unfinished(target, plan) }
}

pub(super) async fn run(
    target: &Target,
    settings: &Settings,
    caller: Caller,
    plan: &Plan,
    interrupt: &Interrupt,
) -> RunResult {
    let started = Instant::now();
    let result = RunResult { error: None, ..unfinished(target, plan) };
    let bundles = Arc::new(Bundles::new(&settings.artifacts, &result.title()));
    let commands = RerunCommands::new(caller, &settings.args, &result);
    let mut run = Run { settings, plan, interrupt, bundles, commands, result, retried: Retried::default() };
    let mut guard = ClusterGuard::new(settings.project.dir());

    let work = run.retried.clone().watch(run.provision_and_test(target, &mut guard));
    let ended = AssertUnwindSafe(work).catch_unwind().await;
    run.record(ended.unwrap_or_else(|_| Err(anyhow!("the runner panicked; please report it"))));
    run.record(run.bundles.finish());
    run.record(guard.release(run.retention()).await);
    for warning in plan.warnings.iter().cloned().chain(Warnings::current().take()) {
        run.result.add_warning(&warning, settings.strict);
    }
    run.result
        .strict_failures
        .iter()
        .for_each(|text| progress::labelled("error", format_args!("--strict: {text}")));
    for (case, defined) in run.result.cases.iter().zip(&plan.cases) {
        // The warnings about a case's files were printed before the run.
        let new = case.warnings.iter().skip(defined.warnings.len());
        new.for_each(|warning| progress::labelled("warning", format_args!("{}: {warning}", case.name)));
        if let Some(namespace) = &case.kept_namespace {
            progress::note(format_args!("To look into {}: {}", case.name, run.commands.look_into(namespace)));
        }
    }
    if let Some(number) = interrupt.signal().filter(|_| run.result.error.is_none()) {
        run.result.add_error(format_args!("interrupted by signal {number}"));
    }
    for case in run.result.cases.iter().filter(|case| case.outcome == Outcome::Flaky) {
        let first = case.failed_attempts.first().and_then(|attempt| attempt.reason.lines().next());
        progress::note(format_args!(
            "FLAKY: {} passed only on a retry. It first failed with: {}",
            case.name,
            first.unwrap_or_default()
        ));
    }

    RunResult { seconds: started.elapsed().as_secs_f64(), ..run.result }
}

struct Run<'a> {
    settings: &'a Settings,
    plan: &'a Plan,
    interrupt: &'a Interrupt,
    bundles: Arc<Bundles>,
    commands: RerunCommands,
    result: RunResult,
    retried: Retried,
}

impl Run<'_> {
    async fn provision_and_test(&mut self, target: &Target, guard: &mut ClusterGuard) -> Result<()> {
        let Self { settings, plan, interrupt, .. } = *self;
        // No cluster is needed if the shard is empty, or if every case is skipped as slow.
        if let Some(decisions) =
            plan.cases.iter().map(|case| self.skip_if_slow(case)).collect::<Option<Vec<_>>>()
        {
            return self.run_cases(None, &decisions).await;
        }

        let (booting, nodes) = oneshot::channel();
        let outputs = report::paths_in(&settings.artifacts);
        let builder = Builder::start(self.likely_images(), settings.project.dir(), outputs, nodes);
        let started = interrupt.guard(guard.start(target, settings.targets.len() == 1, booting)).await;
        if started.is_err() {
            self.keep_logs(guard).await;
        }
        let cluster = started?;
        self.result.server_version = Some(cluster.server.version.to_string());
        let gates: Vec<_> = plan.cases.iter().map(|case| &case.gates).collect();
        let facts = interrupt
            .guard(within(Duration::from_mins(1), ClusterFacts::gather(&cluster, settings, &gates)))
            .await?;
        let decision =
            |case: &Arc<Case>| self.skip_if_slow(case).unwrap_or_else(|| case.gates.decide(&facts));
        let decisions: Vec<_> = plan.cases.iter().map(decision).collect();
        let will_run = plan
            .cases
            .iter()
            .zip(&decisions)
            .filter(|(_, decision)| !matches!(decision, GateDecision::Skip { .. }));
        let will_run: Vec<_> = will_run.map(|(case, _)| case).collect();

        let environment =
            Arc::new(Environment::new(cluster, settings, will_run.iter().any(|case| case.gates.operator)));
        let mut suites = OpenSuites::new(interrupt);
        let tested = async {
            match &environment.operator {
                Some(operator) => {
                    let needs_previous = will_run.iter().any(|case| case.gates.previous_operator);
                    interrupt
                        .guard(operator.deploy(environment.destination(), builder, needs_previous))
                        .await?;
                }
                None => drop(builder),
            }
            for (suite, hooks) in &plan.hooks {
                if will_run.iter().any(|case| case.name.split("::").next() == Some(suite)) {
                    suites.set_up(&environment, suite, hooks).await?;
                }
            }
            self.run_cases(Some(&environment), &decisions).await
        };
        let tested = tested.await;
        self.record(tested);
        if self.result.has_failure() && interrupt.signal().is_none() {
            // A case that fails because the cluster has died says nothing about the operator.
            self.record(interrupt.guard(environment.cluster.server.ensure_healthy()).await);
        }
        suites.tear_down().await.into_iter().for_each(|error| self.record(Err(error)));
        let Some(operator) = &environment.operator else { return Ok(()) };
        // An error is ignored here: if the server is gone, the cases have failed already.
        let _ = interrupt.guard(operator.refresh()).await;
        self.record(unexplained_crash(operator));
        let removes_objects =
            !environment.cluster.can.is_ours && self.retention() != Retention::KeepForInspection;
        interrupt.bound(operator.remove(environment.destination(), removes_objects)).await?
    }

    /// The images to build while the cluster boots. Some may go unused, as most gates need the server first.
    fn likely_images(&self) -> Vec<Image> {
        let may_run = self
            .plan
            .cases
            .iter()
            .filter(|case| case.gates.skips.is_empty() && self.skip_if_slow(case).is_none());
        let some_case = |needs: fn(&Case) -> bool| may_run.clone().any(|case| needs(case));
        let Some(operator) =
            self.settings.operator.as_ref().filter(|_| some_case(|case| case.gates.operator))
        else {
            return Vec::new();
        };
        let previous = operator.previous.iter().filter(|_| some_case(|case| case.gates.previous_operator));
        let packages = [&operator.current].into_iter().chain(previous).chain(&operator.dependencies);
        packages.flat_map(|package| package.images.clone()).collect()
    }

    fn retention(&self) -> Retention {
        let has_kept_case = self.result.cases.iter().any(|case| case.kept_namespace.is_some());
        let has_failed = self.interrupt.signal().is_none() && self.result.is_red();
        let leaves_objects =
            self.settings.keep && self.plan.cases.iter().any(|case| case.policy.leaves_objects);
        if has_kept_case || leaves_objects || (self.settings.keep_failed && has_failed) {
            Retention::KeepForInspection
        } else if self.settings.keep {
            Retention::KeepForReuse
        } else {
            Retention::Remove
        }
    }

    async fn keep_logs(&mut self, guard: &ClusterGuard) {
        let mut logs = self.interrupt.guard(guard.logs().map(Ok)).await.unwrap_or_default();
        logs.iter_mut().for_each(|(_, text)| *text = scrub(text));
        if let Some(bundle) = (!logs.is_empty()).then(|| self.bundles.write("provisioning", &logs)).flatten()
        {
            progress::note(format_args!(
                "The cluster's logs are in {}",
                self.settings.artifacts.join(&bundle).display()
            ));
            self.result.bundle = Some(bundle);
        }
    }

    fn skip_if_slow(&self, case: &Case) -> Option<GateDecision> {
        let selection = &self.settings.selection;
        let skip =
            GateDecision::Skip { reason: "slow; --include-ignored runs it".to_owned(), unaudited: false };
        (case.slow && !selection.ignored && !selection.include_ignored).then_some(skip)
    }

    /// Runs the cases and stores their results. `environment` is `None` only if every case is skipped.
    async fn run_cases(
        &mut self,
        environment: Option<&Arc<Environment>>,
        decisions: &[GateDecision],
    ) -> Result<()> {
        if environment.is_some() {
            progress::note(format_args!("Testing on {}", self.result.title()));
        }
        self.warn_of_what_is_left_out(decisions);
        let Self { settings, plan, interrupt, .. } = *self;
        let rounds = Arc::new(Retries::new(settings, self.bundles.clone(), self.commands.clone()));
        let batch = Batch { settings, plan, decisions, interrupt, rounds };
        batch.run(environment, &mut self.result.cases).await
    }

    fn warn_of_what_is_left_out(&self, decisions: &[GateDecision]) {
        let decided = self.plan.cases.iter().zip(decisions);
        let mut will_run =
            decided.filter(|(_, decision)| !matches!(decision, GateDecision::Skip { .. })).peekable();
        // Another shard may check what this one leaves out.
        let is_serious = self.plan.shard.is_none();
        if will_run.peek().is_none() && !decisions.is_empty() {
            Warning { text: self.result.nothing_ran(), is_serious }.raise();
        } else if self.settings.operator.is_some()
            && is_serious
            && will_run.all(|(case, _)| !case.gates.operator)
        {
            let text =
                "no case that runs needs the operator, so it is neither deployed nor tested".to_owned();
            // A failure's rerun command has `--exact`, and must be able to pass.
            Warning { text, is_serious: !self.settings.selection.exact }.raise();
        }
    }

    fn record(&mut self, step: Result<()>) {
        if let Err(error) = step {
            let error = explain(&error) + &self.retried.remarks() + &deadline::advice(&error);
            progress::labelled("error", &error);
            self.result.add_error(error);
        }
    }
}

/// Fails if the operator had a crash that is attributed to no case, so that the run does not end green.
fn unexplained_crash(operator: &Operator) -> Result<()> {
    let Some(crash) = operator.monitor.unclaimed().into_iter().find(|exit| exit.is_crash) else {
        return Ok(());
    };
    let log = operator.monitor.last_lines_at(crash.at);
    anyhow::bail!("the operator crashed while no case was using it: {}. Its last log:{log}", crash.what)
}

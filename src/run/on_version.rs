//! The run on one version: provision its clusters, check gates, deploy the operator, run the suites, and tear down.

use std::{
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use futures::{FutureExt, future::join_all};

use super::{
    batch,
    only_new::{self, Twin, Twins},
    plan::Plan,
    rerun::{Caller, RerunCommands},
    retries::{FAILED_FAST, Retries},
    schedule,
    signals::Interrupt,
    testbed::Testbed,
    turn::Turn,
};
use crate::{
    api::{Retried, within},
    case::{Case, ClusterFacts, Environment, GateDecision},
    cluster::Retention,
    config::{Image, Settings, Target},
    deadline,
    output::{OPERATOR_UNTESTED, Outcome, RunResult, Warning, Warnings, explain, progress, secrets::scrub},
    report::Bundles,
    tools::PINS,
};

/// What is the same for every version.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub settings: &'a Arc<Settings>,
    pub caller: Caller,
    pub plan: &'a Plan,
    pub interrupt: &'a Interrupt,
}

impl Job<'_> {
    /// The result of a run that has not ended, or never began.
    pub fn unfinished(self, target: &Target) -> RunResult {
        let result = self.result(target, Outcome::Failed, "not run: see the run's error");
        RunResult { error: Some("the run did not finish".to_owned()), ..result }
    }

    /// The result of a version that `--fail-fast` left out.
    pub fn left_out(self, target: &Target) -> RunResult {
        self.result(target, Outcome::Skipped, FAILED_FAST)
    }

    fn result(self, target: &Target, outcome: Outcome, reason: &str) -> RunResult {
        let version = target.version.unwrap_or(PINS.default_kubernetes);
        RunResult {
            provider: target.provider.to_string(),
            requested_version: target.takes_a_version().then(|| version.to_string()),
            cases: self.plan.cases.iter().map(|case| case.result(outcome, Some(reason.to_owned()))).collect(),
            ..RunResult::default()
        }
    }

    /// Runs the cases on up to `most_copies` clusters of one version.
    pub async fn run(self, target: &Target, most_copies: usize, turn: Turn) -> RunResult {
        let Self { settings, caller, plan, interrupt } = self;
        let result = RunResult { error: None, must_check: Some(plan.must_check), ..self.unfinished(target) };
        let bundles = Arc::new(Bundles::new(&settings.artifacts, &result.title()));
        let commands = RerunCommands::new(caller, &settings.args, &result);
        let label = (settings.clusters > 1 && settings.targets.len() > 1).then(|| result.title());
        let run = Run { settings, plan, interrupt, bundles, commands, result, retried: Retried::default() };
        progress::about(label, run_and_conclude(run, target, most_copies, turn)).await
    }
}

async fn run_and_conclude(mut run: Run<'_>, target: &Target, most_copies: usize, turn: Turn) -> RunResult {
    let started = Instant::now();
    let Run { settings, plan, interrupt, .. } = run;
    let copies = schedule::clusters_needed(run.may_run(), settings.test_threads(), most_copies);
    let mut testbeds: Vec<_> = (0..copies).map(|_| Testbed::new(settings, interrupt)).collect();
    let work = run.retried.clone().watch(run.provision_and_test(target, &mut testbeds, turn));
    let ended = AssertUnwindSafe(work).catch_unwind().await;
    run.record(ended.unwrap_or_else(|_| Err(anyhow!("the runner panicked; please report it"))));
    run.record(run.bundles.finish());
    let retention = run.retention();
    for released in on_each(testbeds.into_iter().map(|testbed| testbed.release(retention))).await {
        run.record(released);
    }
    for warning in plan.warnings.iter().cloned().chain(Warnings::current().take()) {
        run.result.add_warning(&warning, settings.strict);
    }
    for text in &run.result.strict_failures {
        progress::labelled("error", format_args!("--strict: {text}"));
    }
    // Another shard may check what this one leaves out.
    if plan.shard.is_none() && interrupt.signal().is_none() && !run.result.is_red() {
        run.result.fail_if_unchecked();
        for text in &run.result.strict_failures {
            progress::labelled("error", format_args!("{text}. Each skipped case above says what it needs."));
        }
    }
    for (case, defined) in run.result.cases.iter().zip(&plan.cases) {
        // The warnings about a case's files were printed before the run.
        let new = case.warnings.iter().skip(defined.warnings.len());
        new.for_each(|warning| progress::labelled("warning", format_args!("{}: {warning}", case.name)));
        if let Some(namespace) = &case.kept_namespace {
            progress::note(format_args!("To look into {}: {}", case.name, run.commands.look_into(namespace)));
        }
    }
    super::console::findings(&run.result.cases, &settings.artifacts).into_iter().for_each(progress::note);
    if let Some(number) = interrupt.signal().filter(|_| run.result.error.is_none()) {
        run.result.add_error(format_args!("interrupted by signal {number}"));
    }
    for case in run.result.cases.iter().filter(|case| case.outcome == Outcome::Flaky) {
        let first = case.failed_attempts.first().and_then(|attempt| attempt.reason.lines().next());
        let first = first.unwrap_or_default();
        progress::note(format!("FLAKY: {} passed only on a retry. It first failed with: {first}", case.name));
    }

    RunResult { seconds: started.elapsed().as_secs_f64(), ..run.result }
}

struct Run<'a> {
    settings: &'a Arc<Settings>,
    plan: &'a Plan,
    interrupt: &'a Interrupt,
    bundles: Arc<Bundles>,
    commands: RerunCommands,
    result: RunResult,
    retried: Retried,
}

impl<'a> Run<'a> {
    async fn provision_and_test(
        &mut self,
        target: &Target,
        testbeds: &mut [Testbed<'a>],
        turn: Turn,
    ) -> Result<()> {
        let Self { settings, plan, interrupt, .. } = *self;
        // No cluster is needed if the shard is empty, or if every case is skipped as slow.
        if let Some(decisions) =
            plan.cases.iter().map(|case| self.skip_if_slow(case)).collect::<Option<Vec<_>>>()
        {
            return self.run_cases(&[], &[], &decisions, turn).await;
        }
        // A kept cluster may differ from a new one, and copies must be alike.
        let may_reuse = testbeds.len() == 1 && settings.targets.len() == 1;
        let starts =
            testbeds.iter_mut().map(|testbed| testbed.start(target, may_reuse, self.likely_images()));
        for (copy, started) in on_each(starts).await.into_iter().enumerate() {
            if started.is_err() {
                self.keep_logs(testbeds[copy].logs().await);
            }
            started?;
        }

        let cluster = testbeds[0].cluster().context("the cluster has not started")?;
        self.result.server_version = Some(cluster.server.version.to_string());
        let gates: Vec<_> = plan.cases.iter().map(|case| &case.gates).collect();
        let facts = interrupt
            .guard(within(Duration::from_mins(1), ClusterFacts::gather(cluster, settings, &gates)))
            .await?;
        let decision =
            |case: &Arc<Case>| self.skip_if_slow(case).unwrap_or_else(|| case.gates.decide(&facts));
        let decisions: Vec<_> = plan.cases.iter().map(decision).collect();
        let will_run = self.will_run(&decisions);

        let needed =
            schedule::clusters_needed(will_run.iter().copied(), settings.test_threads(), testbeds.len());
        let testbeds = &mut testbeds[..needed];
        let tested = async {
            let prepared = on_each(testbeds.iter_mut().map(|testbed| testbed.prepare(plan, &will_run))).await;
            prepared.into_iter().collect::<Result<()>>()?;
            let environments: Vec<_> =
                testbeds.iter().filter_map(|testbed| testbed.environment.clone()).collect();
            let previous = only_new::settings_of_previous(settings);
            let mut twins = Twins::new(previous.as_ref(), environments.len(), interrupt);
            let handles = twins.handles();
            let tested = twins
                .serve_during(
                    self.run_cases(&environments, &handles, &decisions, turn),
                    target,
                    plan,
                    &will_run,
                )
                .await;
            tested.and(twins.remove().await)
        };
        let tested = tested.await;
        self.record(tested);
        let (has_failure, retention) = (self.result.has_failure(), self.retention());
        let errors =
            on_each(testbeds.iter_mut().map(|testbed| testbed.tear_down(has_failure, retention))).await;
        errors.into_iter().flatten().for_each(|error| self.record(Err(error)));
        self.result.unused_rights =
            testbeds.iter_mut().filter_map(|it| it.unused_rights.take()).reduce(|all, one| &all & &one);
        Ok(())
    }

    /// The cases that can run, as far as that is known without a server.
    fn may_run(&self) -> impl Iterator<Item = &Case> {
        let cases = self.plan.cases.iter().map(|case| &**case);
        cases.filter(|case| case.gates.skips.is_empty() && self.skip_if_slow(case).is_none())
    }

    fn will_run(&self, decisions: &[GateDecision]) -> Vec<&'a Case> {
        let decided = self.plan.cases.iter().zip(decisions);
        let will_run = decided.filter(|(_, decision)| !matches!(decision, GateDecision::Skip { .. }));
        will_run.map(|(case, _)| &**case).collect()
    }

    /// The images to build while the cluster boots. Some may go unused, as most gates need the server first.
    fn likely_images(&self) -> Vec<Image> {
        let some_case = |needs: fn(&Case) -> bool| self.may_run().any(needs);
        let Some(operator) =
            self.settings.operator.as_ref().filter(|_| some_case(|case| case.gates.operator))
        else {
            return Vec::new();
        };
        let previous = operator
            .previous
            .iter()
            .filter(|_| some_case(|case| case.gates.previous_operator))
            .map(|it| &it.package);
        let packages = [&operator.current].into_iter().chain(previous).chain(&operator.dependencies);
        packages.flat_map(|package| package.images.clone()).collect()
    }

    fn retention(&self) -> Retention {
        let has_kept_case = self.result.cases.iter().any(|case| case.kept_namespace.is_some());
        let has_failed = self.interrupt.signal().is_none() && self.result.is_red();
        let leaves_objects =
            self.settings.keep && self.plan.cases.iter().any(|case| case.policy.leaves_objects);
        if has_kept_case || leaves_objects || (self.settings.args.keep_failed && has_failed) {
            Retention::KeepForInspection
        } else if self.settings.keep {
            Retention::KeepForReuse
        } else {
            Retention::Remove
        }
    }

    fn keep_logs(&mut self, mut logs: Vec<(String, String)>) {
        logs.iter_mut().for_each(|(_, text)| *text = scrub(text));
        if !logs.is_empty()
            && let Some(bundle) = self.bundles.write("provisioning", &logs)
        {
            let folder = self.settings.artifacts.join(&bundle);
            progress::note(format_args!("The cluster's logs are in {}", folder.display()));
            self.result.bundle = Some(bundle);
        }
    }

    fn skip_if_slow(&self, case: &Case) -> Option<GateDecision> {
        let selection = &self.settings.selection;
        let skip = GateDecision::Skip {
            reason: "slow; --include-ignored runs it".to_owned(),
            unaudited: false,
            by_version: false,
        };
        (case.slow && !selection.ignored && !selection.include_ignored).then_some(skip)
    }

    /// Runs the cases and stores their results. `environments` is empty only if every case is skipped.
    async fn run_cases(
        &mut self,
        environments: &[Arc<Environment>],
        twins: &[Arc<Twin>],
        decisions: &[GateDecision],
        mut turn: Turn,
    ) -> Result<()> {
        match environments.len() {
            0 => {}
            1 => turn.begin_with(format!("Testing on {}", self.result.title())),
            copies => turn.begin_with(format!("Testing on {}, on {copies} clusters", self.result.title())),
        }
        self.warn_of_what_is_left_out(decisions);
        let retries = Retries::new(self.settings, self.interrupt, &self.bundles, &self.commands, twins);
        batch::run(self.plan, decisions, retries, turn, environments, &mut self.result.cases).await?;
        // A case may also skip once it has begun.
        if self.result.skipped_everything() {
            Warning::minor(self.result.nothing_ran()).raise();
        }
        Ok(())
    }

    /// Warns before the cases run. `RunResult::fail_if_unchecked` decides afterwards whether that fails the run.
    fn warn_of_what_is_left_out(&self, decisions: &[GateDecision]) {
        let will_run = self.will_run(decisions);
        if will_run.is_empty() && !decisions.is_empty() {
            Warning::minor(self.result.nothing_ran()).raise();
        } else if self.settings.operator.is_some()
            && self.plan.shard.is_none()
            && will_run.iter().all(|case| !case.gates.operator)
        {
            Warning::minor(OPERATOR_UNTESTED).raise();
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

/// Runs a step on all copies at once. If there are several, each one's progress lines have its number.
async fn on_each<F: Future>(steps: impl ExactSizeIterator<Item = F>) -> Vec<F::Output> {
    let has_several = steps.len() > 1;
    let marked = |(step, copy)| progress::about(has_several.then(|| format!("cluster {copy}")), step);
    join_all(steps.zip(1..).map(marked)).await
}

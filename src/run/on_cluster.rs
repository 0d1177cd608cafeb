//! The plan on one cluster: provision, gates, operator, set-ups, cases, and all of it undone.

use std::{
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, anyhow};
use futures::FutureExt;
use tokio::sync::oneshot;

use super::{
    advice::{Advice, Caller},
    batch::Batch,
    body,
    plan::{Fixture, Plan},
    rounds::{FAILED_FAST, Rounds},
    signals::Interrupt,
};
use crate::{
    api::within,
    case::{Case, Context, Facts, Stage, Verdict},
    cluster::{Afterwards, Lease},
    config::{Image, Provider, Settings, Target},
    deadline,
    event::{CaseLog, CaseResult, Outcome, RunResult, explain, progress, secrets::scrub},
    operator::{Builder, Operator},
    report::{self, Bundles},
    tools::PINS,
};

/// The result of a run that has not ended, or never began.
pub(super) fn unfinished(target: &Target, plan: &Plan) -> RunResult {
    let has_version = match target {
        Target::Kind { shape, .. } => !shape.has_images,
        other => other.provider() == Provider::Bare,
    };
    let not_run = |case: &Arc<Case>| {
        CaseResult::new(&case.name, Outcome::Failed, Some("not run: see the run's error".to_owned()))
    };
    RunResult {
        provider: target.provider().name().to_owned(),
        requested_version: has_version
            .then(|| target.version().unwrap_or(PINS.default_kubernetes).to_string()),
        error: Some("the run did not finish".to_owned()),
        cases: plan.cases.iter().map(not_run).collect(),
        ..RunResult::default()
    }
}

/// The result of a version that `--fail-fast` left out.
pub(super) fn left_out(target: &Target, plan: &Plan) -> RunResult {
    let skipped =
        |case: &Arc<Case>| CaseResult::new(&case.name, Outcome::Skipped, Some(FAILED_FAST.to_owned()));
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
    let advice = Advice::new(caller, &settings.args, target.provider(), &result);
    let mut run = Run { settings, plan, interrupt, bundles, advice, result };
    let mut lease = Lease::new(settings.project.dir(), settings.probe_image.clone());

    let ended = AssertUnwindSafe(run.provision_and_test(target, &mut lease)).catch_unwind().await;
    run.record(ended.unwrap_or_else(|_| Err(anyhow!("the runner panicked; please report it"))));
    run.record(run.bundles.finish());
    run.record(lease.release(run.afterwards()).await);
    for case in &run.result.cases {
        case.warnings
            .iter()
            .for_each(|warning| progress::note(format_args!("warning: {}: {warning}", case.name)));
        if let Some(namespace) = &case.kept_namespace {
            progress::note(format_args!("To look into {}: {}", case.name, run.advice.look_into(namespace)));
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
    if run.result.skipped_everything() {
        progress::note(format_args!(
            "WARNING: NOTHING RAN on {}: every selected case was skipped.",
            run.result.title()
        ));
    }
    RunResult { seconds: started.elapsed().as_secs_f64(), ..run.result }
}

struct Run<'a> {
    settings: &'a Settings,
    plan: &'a Plan,
    interrupt: &'a Interrupt,
    bundles: Arc<Bundles>,
    advice: Advice,
    result: RunResult,
}

impl Run<'_> {
    async fn provision_and_test(&mut self, target: &Target, lease: &mut Lease) -> Result<()> {
        let Self { settings, plan, interrupt, .. } = *self;
        // An empty shard, or slow cases alone, need no cluster.
        if let Some(verdicts) =
            plan.cases.iter().map(|case| self.slow_verdict(case)).collect::<Option<Vec<_>>>()
        {
            self.run_cases(None, &verdicts).await;
            return Ok(());
        }

        let (booting, nodes) = oneshot::channel();
        let outputs = report::paths_in(&settings.artifacts);
        let builder = Builder::start(self.likely_images(), settings.project.dir(), outputs, nodes);
        let started = interrupt.guard(lease.start(target, settings.targets.len() == 1, booting)).await;
        if started.is_err() {
            self.keep_logs(lease).await;
        }
        let cluster = started?;
        self.result.server_version = Some(cluster.server.version.to_string());
        let gates: Vec<_> = plan.cases.iter().map(|case| &case.gates).collect();
        let facts = interrupt
            .guard(within(Duration::from_mins(1), Facts::gather(&cluster, settings, &gates)))
            .await?;
        let verdict =
            |case: &Arc<Case>| self.slow_verdict(case).unwrap_or_else(|| case.gates.verdict(&facts));
        let verdicts: Vec<_> = plan.cases.iter().map(verdict).collect();
        let will_run =
            plan.cases.iter().zip(&verdicts).filter(|(_, verdict)| !matches!(verdict, Verdict::Skip { .. }));
        let will_run: Vec<_> = will_run.map(|(case, _)| case).collect();

        let stage = Arc::new(Stage::new(cluster, settings, will_run.iter().any(|case| case.gates.operator)));
        let is_used = |fixture: &&Fixture| {
            will_run.iter().any(|case| case.name.split("::").next() == Some(&fixture.suite))
        };
        let mut opened = Vec::new();
        let needs_previous = will_run.iter().any(|case| case.gates.previous_operator);
        let prepared = self
            .prepare(&stage, builder, needs_previous, plan.fixtures.iter().filter(is_used), &mut opened)
            .await;
        if prepared.is_ok() {
            self.run_cases(Some(&stage), &verdicts).await;
        }
        self.record(prepared);
        for (fixture, cx, log) in opened.into_iter().rev() {
            self.tear_down(fixture, &cx, &log).await;
        }
        let Some(operator) = &stage.operator else { return Ok(()) };
        // If the server is gone, the cases have failed already.
        let _ = interrupt.guard(operator.look()).await;
        self.record(unexplained_crash(operator));
        let is_borrowed = stage.cluster.provider == Provider::Existing;
        interrupt
            .bound(operator.remove(stage.site(), is_borrowed && self.afterwards() != Afterwards::Inspect))
            .await?
    }

    /// Those that will be needed, unless gates that only the server can settle skip their cases.
    fn likely_images(&self) -> Vec<Image> {
        let may_run = self
            .plan
            .cases
            .iter()
            .filter(|case| case.gates.skips.is_empty() && self.slow_verdict(case).is_none());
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

    fn afterwards(&self) -> Afterwards {
        let has_kept_case = self.result.cases.iter().any(|case| case.kept_namespace.is_some());
        let has_failed = self.interrupt.signal().is_none() && self.result.is_red();
        let leaves_objects = self.settings.keep && self.settings.kuttl.suite.skip_delete;
        if has_kept_case || leaves_objects || (self.settings.keep_failed && has_failed) {
            Afterwards::Inspect
        } else if self.settings.keep {
            Afterwards::Reuse
        } else {
            Afterwards::Remove
        }
    }

    async fn keep_logs(&mut self, lease: &Lease) {
        let mut logs = self.interrupt.guard(lease.logs().map(Ok)).await.unwrap_or_default();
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

    fn slow_verdict(&self, case: &Case) -> Option<Verdict> {
        let selection = &self.settings.selection;
        let skip = Verdict::Skip { reason: "slow; --include-ignored runs it".to_owned(), unaudited: false };
        (case.slow && !selection.ignored && !selection.include_ignored).then_some(skip)
    }

    /// Deploys the operator and runs the set-ups. `opened` gets those that need a teardown.
    async fn prepare<'f>(
        &self,
        stage: &Arc<Stage>,
        builder: Builder,
        needs_previous: bool,
        fixtures: impl Iterator<Item = &'f Fixture>,
        opened: &mut Vec<(&'f Fixture, Context, CaseLog)>,
    ) -> Result<()> {
        match &stage.operator {
            Some(operator) => {
                self.interrupt.guard(operator.deploy(stage.site(), builder, needs_previous)).await?
            }
            None => drop(builder),
        }
        for fixture in fixtures {
            let log = CaseLog::new(stage.echo.then_some(&fixture.suite));
            let cx =
                self.interrupt.bound(Context::open(stage, &fixture.suite, fixture.conduct, &log)).await??;
            opened.push((fixture, cx.clone(), log.clone()));
            if let Some(set_up) = &fixture.set_up {
                let work = self.interrupt.guard(body::run(
                    set_up,
                    &cx,
                    &log,
                    fixture.timeout.unwrap_or(stage.case_timeout),
                ));
                let ended = progress::step(format!("Setting up {}", fixture.suite), work).await;
                ended.map_err(|error| {
                    let advice = deadline::advice(&error);
                    anyhow!("the set-up of {} failed: {error:#}{advice}\n{}", fixture.suite, log.text())
                })?;
            }
        }
        Ok(())
    }

    async fn tear_down(&mut self, fixture: &Fixture, cx: &Context, log: &CaseLog) {
        let failed = || format!("the teardown of {} failed", fixture.suite);
        if let Some(teardown) = &fixture.teardown {
            let ended =
                self.interrupt.bound(body::run(teardown, cx, log, self.settings.case_timeout())).await;
            self.record(ended.flatten().with_context(failed));
        }
        let began = Instant::now();
        let mut cleaned = body::clean_up(cx.close(false), log, self.interrupt, began).await;
        if cleaned.is_ok() {
            cleaned = body::clean_up(cx.wait_for_the_rest(), log, self.interrupt, began).await;
        }
        self.record(cleaned.with_context(failed));
    }

    /// Without a stage, every verdict is a skip.
    async fn run_cases(&mut self, stage: Option<&Arc<Stage>>, verdicts: &[Verdict]) {
        if stage.is_some() {
            progress::note(format_args!("Testing on {}", self.result.title()));
        }
        let Self { settings, plan, interrupt, .. } = *self;
        let rounds = Arc::new(Rounds::new(settings, self.bundles.clone(), self.advice.clone()));
        let batch = Batch { settings, plan, verdicts, interrupt, rounds };
        self.result.cases = batch.run(stage, self.result.cases.clone()).await;
    }

    fn record(&mut self, step: Result<()>) {
        if let Err(error) = step {
            let error = explain(&error) + &deadline::advice(&error);
            progress::note(format_args!("error: {error}"));
            self.result.add_error(error);
        }
    }
}

/// A crash that no case has answered for must not end in a green run.
fn unexplained_crash(operator: &Operator) -> Result<()> {
    let Some(crash) = operator.monitor.unclaimed().into_iter().find(|incident| incident.is_crash) else {
        return Ok(());
    };
    let log = operator.monitor.last_words(crash.at);
    anyhow::bail!("the operator crashed while no case was using it: {}. Its last log:{log}", crash.what)
}

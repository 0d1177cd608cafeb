//! A whole run: the plan, the versions, and the reports.

mod attempt;
mod batch;
mod body;
mod console;
mod coverage;
mod describe;
mod estimate;
mod exit;
mod hooks;
mod judge;
mod on_version;
mod only_new;
mod plan;
mod previous;
mod printer;
mod rerun;
mod retries;
mod runtime;
mod schedule;
mod signals;
mod testbed;
mod turn;
mod versions;

use std::{io::Write, sync::Arc};

use anyhow::{Result, ensure};

pub(crate) use exit::Exit;
pub(crate) use rerun::Caller;
pub(crate) use runtime::block_on as on_a_runtime;

use self::{coverage::Counting, on_version::Job, plan::Plan, signals::Interrupt};
use crate::{
    case::{FrontEnd, Suite},
    cluster,
    config::{RunArgs, Settings, Target},
    deadline::Scale,
    output::{Warning, Warnings, progress, secrets::Secrets},
    report::{ArtifactsFolder, Workflow},
};

const STRICT_ADVICE: &str = "Mend that, or set `strict = false` in e2e.toml, which makes it a warning.";

pub(crate) fn run(args: RunArgs, caller: Caller, suites: Vec<Suite>, front_ends: &[FrontEnd]) -> Exit {
    let (mut settings, plan) = match validate(args, suites, front_ends) {
        Ok(valid) => valid,
        Err(error) => return Exit::BadInput.because(&error),
    };
    if settings.selection.list {
        console::list(&plan, &settings.selection);
        return Exit::Success;
    }
    if settings.selection.describe {
        let _ = write!(std::io::stdout(), "{}", describe::markdown(&plan));
        return Exit::Success;
    }
    let counting = match runtime::block_on(prepare_builds(&mut settings, &plan)) {
        Ok(counting) => counting,
        Err(error) => return Exit::BadInput.because(&error),
    };
    plan.all_warnings().for_each(|warning| warning.print());
    if !settings.project.has_settings() && plan.cases.iter().any(|case| !case.policy.is_self_contained) {
        progress::note(format_args!(
            "There is no e2e.toml in {}, so cases that need an operator will skip.",
            settings.project.dir().display()
        ));
    }
    let artifacts = match ArtifactsFolder::claim(&settings.artifacts) {
        Ok(artifacts) => artifacts,
        Err(error) => return Exit::Environment.because(&error),
    };
    settings.artifacts.clone_from(&artifacts.path);
    body::capture_panics();
    block_on(async {
        if settings.args.clusters.is_none() {
            settings.clusters = cluster::clusters_that_fit(&settings.targets[0], settings.clusters).await;
        }
        run_everywhere(&Arc::new(settings), caller, &plan, counting).await
    })
}

/// Validates all that a run would, renders charts and kustomizations too, and starts no cluster.
pub(crate) fn check(args: RunArgs, suites: Vec<Suite>, front_ends: &[FrontEnd]) -> Exit {
    let (mut settings, plan) = match validate(args, suites, front_ends) {
        Ok(valid) => valid,
        Err(error) => return Exit::BadInput.because(&error),
    };
    plan.all_warnings().for_each(Warning::raise);
    let checked = async {
        // A clone may lack a commit that only a run of `upgrade` needs, so one that e2e.toml names is not looked up.
        if settings.args.previous.is_some() {
            previous::check_out(&mut settings).await?;
        }
        if let Some(operator) = &settings.operator {
            let is_our_cluster = cluster::capabilities_of(settings.targets[0].provider).is_ours;
            crate::operator::check(operator, is_our_cluster).await?;
        }
        let warnings = Warnings::current().take();
        let serious = warnings.iter().filter(|warning| warning.is_serious && settings.strict).count();
        ensure!(serious == 0, "{serious} of the warnings above would fail a run. {STRICT_ADVICE}");
        plan.ensure_operator_is_tested(&settings)?;
        let _ = writeln!(std::io::stdout(), "ok; cases: {}, warnings: {}", plan.cases.len(), warnings.len());
        Ok(Exit::Success)
    };
    block_on(async { Ok(checked.await.unwrap_or_else(|error| Exit::BadInput.because(&error))) })
}

/// Validates what `check` would of the selected cases, and counts the warnings that would fail a run.
pub(crate) fn serious_warnings(args: RunArgs, front_ends: &[FrontEnd]) -> Result<usize> {
    let (settings, plan) = validate(args, Vec::new(), front_ends)?;
    settings
        .operator
        .iter()
        .try_for_each(|operator| runtime::block_on(crate::operator::check(operator, true)))?;
    Ok(plan.all_warnings().filter(|warning| warning.is_serious).count())
}

/// Runs `work` on a new runtime. An error from it is printed, and becomes `Exit::Environment`.
pub(crate) fn block_on(work: impl Future<Output = Result<Exit>>) -> Exit {
    runtime::block_on(work).unwrap_or_else(|error| Exit::Environment.because(&error))
}

fn validate(args: RunArgs, mut suites: Vec<Suite>, front_ends: &[FrontEnd]) -> Result<(Settings, Plan)> {
    ensure!(
        args.selection.list || std::env::var_os("NEXTEST_EXECUTION_MODE").is_none(),
        "cargo-nextest would start a cluster for each case and show skips as passes; run `cargo test --test e2e`"
    );
    // The settings may name manifests with Secrets, so the list of values to scrub must exist first.
    Secrets::default().attach();
    Warnings::default().attach();
    let mut settings = Settings::load(args)?;
    Scale::apply(settings.timeout_scale);
    for front_end in front_ends {
        suites.extend(front_end(&settings)?);
    }
    let plan = Plan::new(suites, &settings)?;
    if plan.cases.iter().any(|case| case.policy.simulates_pods) {
        settings.targets.iter_mut().for_each(Target::simulate_pods);
    }
    Ok((settings, plan))
}

/// Does what `--previous` and `--coverage` need before any cluster.
async fn prepare_builds(settings: &mut Settings, plan: &Plan) -> Result<Option<Counting>> {
    if settings.args.only_new
        || plan.cases.iter().any(|case| case.gates.previous_operator && case.gates.skips.is_empty())
    {
        previous::check_out(settings).await?;
    }
    Counting::begin(settings).await
}

async fn run_everywhere(
    settings: &Arc<Settings>,
    caller: Caller,
    plan: &Plan,
    counting: Option<Counting>,
) -> Result<Exit> {
    let interrupt = Interrupt::listen()?;
    let workflow = Workflow::detect();
    let mut report = versions::run(Job { settings, caller, plan, interrupt: &interrupt })?;
    if let Some(counting) = counting.filter(|_| interrupt.signal().is_none()) {
        counting.finish(settings, &mut report).await?;
    }
    if report.runs.len() > 1 || settings.audit_gates {
        let grid = format!("\n{}", report.grid());
        if console::is_json(&settings.selection) {
            progress::note(grid);
        } else {
            let _ = writeln!(std::io::stdout(), "{grid}");
        }
    }
    if let Some(workflow) = workflow {
        workflow.annotate(&report);
    }
    progress::note(format_args!("Reports are in {}", settings.artifacts.display()));
    report.judged().for_each(progress::note);
    Ok(interrupt.signal().map_or_else(|| Exit::of(&report, settings.args.fail_if_all_skipped), Exit::Signal))
}

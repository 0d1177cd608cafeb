//! One case, from its namespace to its outcome.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Error, Result, anyhow};
use tokio_util::task::AbortOnDropHandle;

use super::signals::Interrupt;
use crate::{
    case::{Body, Case, Context, Stage, is_symptom},
    cluster::open_faults,
    event::{CaseLog, CaseResult, Outcome},
};

tokio::task_local! {
    static LOG: CaseLog;
}

/// Sends the message of a panic in a case to that case's output, not to the console.
pub(super) fn capture_panics() {
    let elsewhere = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if LOG.try_with(|log| log.write(panic)).is_err() {
            elsewhere(panic);
        }
    }));
}

/// Runs a case once and cleans up after it. With `audited_bug`, it is expected to show that bug.
///
/// `settled` gets the outcome, and whether the clean-up worked. It is called as soon as the case's
/// pods are gone, and again if the namespace's removal then changes the outcome.
pub(super) async fn run(
    stage: &Arc<Stage>,
    case: &Case,
    audited_bug: Option<&str>,
    mut settled: impl FnMut(Outcome, bool),
    interrupt: &Interrupt,
) -> CaseResult {
    let started = Instant::now();
    let log = CaseLog::new(stage.echo.then_some(&case.name));
    // Not cancelled half way, or the namespace could exist with nobody to remove it.
    let opened = match interrupt.signal() {
        Some(number) => Err(anyhow!("not run: interrupted by signal {number}")),
        None if open_faults(&stage.cluster.dir) > 0 => {
            Err(anyhow!("not run: an earlier case left a node broken"))
        }
        None => interrupt.bound(Context::open(stage, &case.name, &log)).await.flatten(),
    };
    let cx = match opened {
        Ok(cx) => cx.allow_node_faults(case.gates.node_faults),
        Err(error) => {
            settled(Outcome::Failed, false);
            return CaseResult::new(&case.name, Outcome::Failed, Some(format!("{error:#}")));
        }
    };

    let ended =
        interrupt.guard(run_body(&case.body, &cx, &log, case.timeout.unwrap_or(stage.case_timeout))).await;
    let diagnostics = if ended.is_err() { cx.diagnostics(case.gates.operator).await } else { String::new() };
    let (mut outcome, mut reason) = judge(ended, audited_bug);
    let freed = |is_clean| settled(if is_clean { outcome } else { Outcome::Failed }, is_clean);
    if let Err(error) = close(&cx, &log, freed, interrupt).await {
        outcome = Outcome::Failed;
        reason = Some(reason.map_or(String::new(), |text| text + "\n") + &format!("{error:#}"));
        settled(outcome, false);
    }
    CaseResult {
        seconds: started.elapsed().as_secs_f64(),
        output: log.text() + &diagnostics,
        audited: audited_bug.map(|_| true),
        ..CaseResult::new(&case.name, outcome, reason)
    }
}

/// Runs a user's function as a task of its own, so that neither a panic nor blocking gets past it.
pub(super) async fn run_body(body: &Body, cx: &Context, log: &CaseLog, limit: Duration) -> Result<()> {
    let (body, cx) = (body.clone(), cx.clone());
    let work = async move {
        cx.accepts_pods().await?;
        body(cx).await
    };
    let mut task = AbortOnDropHandle::new(tokio::spawn(LOG.scope(log.clone(), work)));
    match tokio::time::timeout(limit, &mut task).await {
        Ok(Ok(ended)) => ended,
        Ok(Err(failure)) => {
            let payload = failure.try_into_panic().map_err(Error::from)?;
            let message = payload
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(payload.downcast_ref::<&str>().copied());
            Err(anyhow!("panicked: {}", message.unwrap_or("with no message")))
        }
        Err(_) => {
            task.abort();
            // As it unwinds, an unfinished wait logs what it was missing.
            let _ = tokio::time::timeout(Duration::from_secs(1), task).await;
            Err(anyhow!("it did not end within its deadline of {}", humantime::format_duration(limit)))
        }
    }
}

pub(super) async fn close(
    cx: &Context,
    log: &CaseLog,
    freed: impl FnOnce(bool),
    interrupt: &Interrupt,
) -> Result<()> {
    let errors =
        interrupt.bound(LOG.scope(log.clone(), cx.close(freed))).await.unwrap_or_else(|error| vec![error]);
    let lines: Vec<_> = errors.iter().map(|error| format!("the clean-up failed: {error:#}")).collect();
    if lines.is_empty() { Ok(()) } else { Err(Error::msg(lines.join("\n"))) }
}

fn judge(ended: Result<()>, audited_bug: Option<&str>) -> (Outcome, Option<String>) {
    match (ended, audited_bug) {
        (Ok(()), None) => (Outcome::Passed, None),
        (Err(error), None) => (Outcome::Failed, Some(format!("{error:#}"))),
        (Ok(()), Some(bug)) => {
            (Outcome::GateStale, Some(format!("it passed, although it is marked {bug}; narrow that range")))
        }
        (Err(error), Some(bug)) if is_symptom(&error) => {
            (Outcome::GateConfirmed, Some(format!("{bug}; seen: {error:#}")))
        }
        (Err(error), Some(_)) => {
            let why = "This does not confirm the gate: only a mismatch from a check marked `symptom` does.";
            (Outcome::Failed, Some(format!("{error:#}\n{why}")))
        }
    }
}

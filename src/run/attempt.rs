//! One case, from its namespace to its outcome.

use std::{sync::Arc, time::Instant};

use anyhow::{Context as _, Result, bail};

use super::{body, signals::Interrupt};
use crate::{
    case::{Case, Context, Evidence, Stage, is_symptom},
    cluster::open_faults,
    event::{CaseLog, CaseResult, Line, Outcome, explain, secrets::scrub},
    report::Bundles,
};

pub(super) struct Attempt<'a> {
    pub stage: &'a Arc<Stage>,
    pub case: &'a Case,
    /// The bug that it is expected to show.
    pub audited_bug: Option<&'a str>,
    /// Counted from 1.
    pub round: u32,
    /// A failure leaves its objects and its namespace.
    pub keeps_failure: bool,
    pub bundles: &'a Bundles,
    pub interrupt: &'a Interrupt,
}

/// How an attempt stands when it has no more use for its thread and locks.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    pub outcome: Outcome,
    pub is_clean: bool,
    pub is_kept: bool,
}

impl Attempt<'_> {
    /// Runs the case once and cleans up after it.
    ///
    /// `settled` is called as soon as the case's pods are gone, and again if the namespace's
    /// removal then changes the outcome.
    pub async fn run(&self, mut settled: impl FnMut(Standing)) -> CaseResult {
        let Self { stage, case, interrupt, .. } = *self;
        let unclean = Standing { outcome: Outcome::Failed, is_clean: false, is_kept: false };
        let (cx, log) = match self.open().await {
            Ok(opened) => opened,
            Err(error) => {
                settled(unclean);
                return CaseResult::new(&case.name, Outcome::Failed, Some(explain(&error)));
            }
        };

        let limit = case.timeout.unwrap_or(stage.case_timeout);
        let ended = interrupt.guard(body::run(&case.body, &cx, &log, limit)).await;
        let (mut outcome, mut reason) = judge(ended, self.audited_bug);
        let mut failure =
            if outcome.fails_the_run() { Some((Instant::now(), cx.evidence().await)) } else { None };

        if failure.is_none() {
            cx.learn_secrets().await;
        }

        let is_kept = self.keeps_failure && failure.is_some() && interrupt.signal().is_none();
        let cleaned = if is_kept {
            let left = body::clean_up(cx.leave(), &log, interrupt).await;
            settled(Standing { outcome, is_kept, ..unclean });
            left
        } else {
            let freed =
                |is_clean| settled(if is_clean { Standing { outcome, is_clean, is_kept } } else { unclean });
            body::clean_up(cx.close(failure.is_some(), freed), &log, interrupt).await
        };
        if let Err(error) = cleaned {
            outcome = Outcome::Failed;
            reason = Some(reason.map_or(String::new(), |text| text + "\n") + &format!("{error:#}"));
            settled(unclean);
            if failure.is_none() {
                failure = Some((Instant::now(), cx.evidence().await));
            }
        }

        let moment = failure.as_ref().zip(reason.clone()).map(|((at, _), text)| Line { at: *at, text });
        let digest = failure.as_ref().map_or("", |(_, evidence)| &evidence.digest);
        let result = CaseResult {
            seconds: log.started.elapsed().as_secs_f64(),
            output: scrub(&(log.text() + digest)),
            audited: self.audited_bug.map(|_| true),
            timeline: cx.timeline(moment),
            warnings: cx.warnings(),
            kept_namespace: is_kept.then(|| cx.namespace().to_owned()),
            ..CaseResult::new(&case.name, outcome, reason)
        };
        CaseResult {
            bundle: failure.and_then(|(_, evidence)| self.write_bundle(&result, evidence)),
            ..result
        }
    }

    async fn open(&self) -> Result<(Context, CaseLog)> {
        let Self { stage, case, interrupt, .. } = *self;
        if let Some(number) = interrupt.signal() {
            bail!("not run: interrupted by signal {number}");
        }
        if open_faults(&stage.cluster.dir) > 0 {
            bail!("not run: an earlier case left a node broken");
        }
        if let Some(operator) =
            stage.operator.as_ref().filter(|operator| case.gates.operator && operator.may_be_down())
        {
            interrupt.guard(operator.ready()).await.context("not run: the operator is down")?;
        }
        let log = CaseLog::new(stage.echo.then_some(&case.name));
        // Not cancelled half way, or the namespace could exist with nobody to remove it.
        Ok((interrupt.bound(Context::open(stage, &case.name, case.conduct(), &log)).await??, log))
    }

    fn write_bundle(&self, result: &CaseResult, Evidence { mut files, .. }: Evidence) -> Option<String> {
        let reason = result.reason.as_deref().unwrap_or_default();
        let moments = result.timeline.iter();
        let timeline = moments
            .map(|moment| format!("{:>7.2}s {:8} {}\n", moment.seconds, moment.source.name(), moment.text));
        files.push(("failure.txt".to_owned(), format!("{reason}\n\n{}", result.output)));
        files.push(("timeline.txt".to_owned(), timeline.collect()));
        let round = if self.round > 1 { format!("+{}", self.round) } else { String::new() };
        self.bundles.write(&format!("{}{round}", result.name), &files)
    }
}

fn judge(ended: Result<()>, audited_bug: Option<&str>) -> (Outcome, Option<String>) {
    match (ended, audited_bug) {
        (Ok(()), None) => (Outcome::Passed, None),
        (Err(error), None) => (Outcome::Failed, Some(explain(&error))),
        (Ok(()), Some(bug)) => {
            (Outcome::GateStale, Some(format!("it passed, although it is marked {bug}; narrow that range")))
        }
        (Err(error), Some(bug)) if is_symptom(&error) => {
            (Outcome::GateConfirmed, Some(format!("{bug}; seen: {error:#}")))
        }
        (Err(error), Some(_)) => {
            let why = "This does not confirm the gate: only a mismatch from a check marked `symptom` does.";
            (Outcome::Failed, Some(format!("{}\n{why}", explain(&error))))
        }
    }
}

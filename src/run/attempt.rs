//! One attempt at a case: creating its namespace, running it, cleaning up, and building its result.

use std::{sync::Arc, time::Instant};

use anyhow::{Context as _, Error, Result, bail};

use super::{body, signals::Interrupt};
use crate::{
    case::{
        Case, CaseScope, Environment,
        evidence::{self, Evidence},
        is_symptom,
    },
    output::{CaseResult, Line, Outcome, explain, secrets::scrub},
    report::Bundles,
};

#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub environment: &'a Arc<Environment>,
    pub case: &'a Case,
    /// The bug that the case is expected to show under `--audit-gates`.
    pub audited_bug: Option<&'a str>,
    /// Which attempt this is under `--retries` or `--repeat`, counted from 1.
    pub round: u32,
    /// If this attempt fails, its objects and its namespace are left in place, for `--keep-failed`.
    pub keeps_failure: bool,
    pub bundles: &'a Bundles,
    pub interrupt: &'a Interrupt,
}

/// An attempt whose pods are gone, so its thread and locks can be freed. Its namespace may still exist.
pub(super) struct Ended<'a> {
    attempt: Attempt<'a>,
    /// The case's scope, or `None` if the attempt failed before it had a namespace.
    opened: Option<Arc<CaseScope>>,
    reason: Option<String>,
    failure: Option<(Instant, Evidence)>,
    clean_up_began: Option<Instant>,
    pub outcome: Outcome,
    /// The clean-up has had no error so far. This is false if the attempt was kept, or did not start.
    pub is_clean: bool,
    pub is_kept: bool,
}

impl<'a> Attempt<'a> {
    /// Runs the case once, and cleans up until its pods are gone. `Ended::finish` waits for the rest.
    pub async fn run(self) -> Ended<'a> {
        let Self { environment, case, interrupt, .. } = self;
        let opened = self.open().await;
        let mut ended = Ended {
            attempt: self,
            opened: None,
            reason: None,
            failure: None,
            clean_up_began: None,
            outcome: Outcome::Failed,
            is_clean: false,
            is_kept: false,
        };
        let scope = match opened {
            Ok(opened) => ended.opened.insert(opened).clone(),
            Err(error) => {
                return Ended { reason: Some(explain(&error) + &crate::deadline::advice(&error)), ..ended };
            }
        };

        let limit = case.timeout.unwrap_or(environment.case_timeout);
        let returned = interrupt.guard(body::run(&case.body, &scope, limit)).await;
        (ended.outcome, ended.reason) = judge(returned, self.audited_bug);
        let has_failed = ended.outcome.fails_the_run();
        if let Some(reason) = ended.reason.as_mut().filter(|_| has_failed) {
            *reason += &(scope.retried.remarks() + &scope.log.place_of(reason));
        }
        if has_failed {
            ended.failure = Some((Instant::now(), evidence::collect(&scope).await));
        } else {
            evidence::learn_secrets(&scope).await;
        }

        ended.is_kept = self.keeps_failure && has_failed && interrupt.signal().is_none();
        ended.is_clean = !ended.is_kept;
        if ended.is_kept {
            ended.clean_up(scope.cleanup.run_deferred()).await;
        } else {
            ended.clean_up(scope.close(has_failed)).await;
        }
        ended
    }

    async fn open(&self) -> Result<Arc<CaseScope>> {
        let Self { environment, case, interrupt, .. } = *self;
        if let Some(number) = interrupt.signal() {
            bail!("not run: interrupted by signal {number}");
        }
        if environment.cluster.state.record().open_faults > 0 {
            bail!("not run: an earlier case left a node broken");
        }
        if let Some(operator) =
            environment.operator.as_ref().filter(|operator| case.gates.operator && operator.may_be_down())
        {
            interrupt.guard(operator.ready()).await.context("not run: the operator is down")?;
        }
        let serious = case.warnings.iter().filter(|warning| warning.is_serious && environment.strict);
        let serious: Vec<_> = serious.map(|warning| warning.text.as_str()).collect();
        if !serious.is_empty() {
            bail!("not run, because of --strict: {}", serious.join("\n"));
        }
        // A signal does not cancel this at once, or the namespace could exist with nobody to remove it.
        interrupt
            .bound(CaseScope::open(
                environment,
                &case.name,
                case.namespace.as_deref(),
                case.policy,
                &case.gates,
            ))
            .await?
    }

    fn write_bundle(&self, result: &CaseResult, evidence: &Evidence) -> Option<String> {
        let mut files = evidence.files.clone();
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

impl Ended<'_> {
    /// Waits until the namespace and the remaining objects are gone. A timeout here can still fail the case.
    pub async fn finish(&mut self) {
        if let Some(scope) = self.opened.clone().filter(|_| self.is_clean) {
            self.clean_up(scope.finish_closing()).await;
        }
    }

    /// Builds the result. For a failure, this also writes the bundle.
    pub fn result(&self) -> CaseResult {
        let bare = self.attempt.case.result(self.outcome, self.reason.clone());
        let Some(scope) = &self.opened else { return bare };
        let failure = self.failure.as_ref();
        let moment = failure.zip(self.reason.clone()).map(|((at, _), text)| Line { at: *at, text });
        let digest = failure.map_or("", |(_, evidence)| &evidence.digest);
        let result = CaseResult {
            seconds: scope.log.started.elapsed().as_secs_f64(),
            output: scrub(&(scope.log.text() + digest)),
            audited: self.attempt.audited_bug.map(|_| true),
            timeline: evidence::timeline(scope, moment),
            warnings: [
                bare.warnings.clone(),
                scope.warnings().into_iter().map(|warning| warning.text).collect(),
            ]
            .concat(),
            kept_namespace: self.is_kept.then(|| scope.home.namespace.to_string()),
            ..bare
        };
        CaseResult {
            bundle: failure.and_then(|(_, evidence)| self.attempt.write_bundle(&result, evidence)),
            ..result
        }
    }

    async fn clean_up(&mut self, work: impl Future<Output = Vec<Error>>) {
        let began = *self.clean_up_began.get_or_insert_with(Instant::now);
        let Some(scope) = &self.opened else { return };
        let Err(error) = body::clean_up(work, &scope.log, self.attempt.interrupt, began).await else {
            return;
        };
        (self.outcome, self.is_clean) = (Outcome::Failed, false);
        self.reason =
            Some(self.reason.take().map_or(String::new(), |text| text + "\n") + &format!("{error:#}"));
        if self.failure.is_none() {
            self.failure = Some((Instant::now(), evidence::collect(scope).await));
        }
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

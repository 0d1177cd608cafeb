//! One attempt at a case, or at several that run together: the namespace, the body, the clean-up and the results.

use std::{collections::HashMap, sync::Arc, time::Instant};

use anyhow::{Context as _, Error, Result, bail};

use super::{
    STRICT_ADVICE, body,
    judge::{self, Judged, Member},
    signals::Interrupt,
};
use crate::{
    case::{
        CaseScope, Environment, Findings, Verdict,
        evidence::{self, Evidence},
    },
    output::{CaseResult, FailedAttempt, Line, Outcome, Source, TimelineEntry, explain, secrets::scrub},
    report::Bundles,
};

#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub environment: &'a Arc<Environment>,
    /// The first stands for all in what is set up: the namespace, the policy and the operator.
    pub members: &'a [Member],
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
    failure: Option<(Instant, Evidence)>,
    clean_up_began: Option<Instant>,
    /// One for each member.
    pub judged: Vec<Judged>,
    /// The clean-up has had no error so far. This is false if the attempt was kept, or did not start.
    pub is_clean: bool,
    pub is_kept: bool,
}

impl<'a> Attempt<'a> {
    /// Runs the case once, and cleans up until its pods are gone. `Ended::finish` waits for the rest.
    pub async fn run(self) -> Ended<'a> {
        let Self { members, interrupt, .. } = self;
        let opened = self.open().await;
        let mut ended = Ended {
            attempt: self,
            opened: None,
            failure: None,
            clean_up_began: None,
            judged: Vec::new(),
            is_clean: false,
            is_kept: false,
        };
        let scope = match opened {
            Ok(opened) => ended.opened.insert(opened).clone(),
            Err(error) => {
                let failed = Judged::failed(explain(&error) + &crate::deadline::advice(&error));
                return Ended { judged: vec![failed; members.len()], ..ended };
            }
        };

        ended.judged = judge::run(members, &scope, interrupt).await;
        let has_failed = ended.judged.iter().any(|judged| judged.outcome.fails_the_run());
        let failed = ended.judged.iter_mut().filter(|judged| judged.outcome.fails_the_run());
        for reason in failed.flat_map(|judged| &mut judged.reason) {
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
        let (Self { environment, members, interrupt, .. }, case) = (*self, &self.members[0].case);
        if let Some(number) = interrupt.signal() {
            bail!("not run: interrupted by signal {number}");
        }
        if environment.cluster.state.record().open_faults > 0 {
            bail!("not run: an earlier case left a node broken");
        }
        if let Some(operator) = environment.operator.as_ref().filter(|_| case.gates.shares_operator()) {
            interrupt.guard(operator.ready()).await.context("not run: the operator is down")?;
        }
        let serious = case.warnings.iter().filter(|warning| warning.is_serious && environment.strict);
        let serious: Vec<_> = serious.map(|warning| warning.text.as_str()).collect();
        if !serious.is_empty() {
            bail!("not run, because of --strict: {}\n{STRICT_ADVICE}", serious.join("\n"));
        }
        let name =
            if members.len() == 1 { &case.name } else { case.name.split("::").next().unwrap_or_default() };
        // A signal does not cancel this at once, or the namespace could exist with nobody to remove it.
        interrupt
            .bound(CaseScope::open(environment, name, case.namespace.as_deref(), case.policy, &case.gates))
            .await?
    }

    fn write_bundle(&self, result: &CaseResult, evidence: &Evidence) -> Option<String> {
        let mut files = evidence.files.clone();
        let reason = result.reason.as_deref().unwrap_or_default();
        let timeline = result.timeline.iter().map(|TimelineEntry { seconds, source, text }| {
            format!("{seconds:>7.2}s {:8} {text}\n", source.to_string())
        });
        files.push(("failure.txt".to_owned(), format!("{reason}\n\n{}", result.output)));
        files.push(("timeline.txt".to_owned(), timeline.collect()));
        let round = if self.round > 1 { format!("+{}", self.round) } else { String::new() };
        self.bundles.write(&format!("{}{round}", result.name), &files)
    }
}

impl Ended<'_> {
    pub fn findings(&self) -> Option<&Findings> {
        self.opened.as_ref().map(|scope| &scope.findings)
    }

    /// Waits until the namespace and the remaining objects are gone. A timeout here can still fail the case.
    pub async fn finish(&mut self) {
        if let Some(scope) = self.opened.clone().filter(|_| self.is_clean) {
            self.clean_up(scope.finish_closing()).await;
        }
    }

    /// Builds each member's result. For a failure, this also writes the bundle.
    pub fn into_results(self) -> Vec<CaseResult> {
        // Cases that have failed together, as after a failed set-up, share one bundle.
        let mut bundles = HashMap::new();
        let result = |(member, judged): (&Member, &Judged)| {
            let mut result = self.result(member, judged);
            if let Some((_, evidence)) = self.failure.as_ref().filter(|_| judged.outcome.fails_the_run()) {
                let bundle = bundles.entry((result.reason.clone(), result.output.clone()));
                result.bundle =
                    bundle.or_insert_with(|| self.attempt.write_bundle(&result, evidence)).clone();
            }
            result
        };
        self.attempt.members.iter().zip(&self.judged).map(result).collect()
    }

    fn result(&self, member: &Member, Judged { outcome, reason, verdict }: &Judged) -> CaseResult {
        let mut bare = member.case.result(*outcome, reason.clone());
        let Some(scope) = &self.opened else { return bare };
        let failure = self.failure.as_ref().filter(|_| outcome.fails_the_run());
        let span = verdict.as_ref().and_then(|verdict| verdict.span.clone());
        let moment = failure
            .zip(reason.clone())
            .map(|((at, _), text)| Line { at: span.as_ref().map_or(*at, |span| span.end), text });
        let digest = failure.map_or("", |(_, evidence)| &evidence.digest);
        let (seconds, output) = match verdict {
            None => (scope.log.started.elapsed(), scope.log.text()),
            Some(verdict) => {
                (span.map(|span| span.end - span.start).unwrap_or_default(), verdict.output.clone())
            }
        };
        let timeline = match verdict {
            None => evidence::timeline(scope, moment),
            Some(_) if moment.is_none() => Vec::new(),
            Some(verdict) => part_of(evidence::timeline(scope, moment), verdict, scope),
        };
        let first_failure = verdict
            .iter()
            .filter(|_| *outcome == Outcome::Flaky)
            .map(|verdict| FailedAttempt { reason: scrub(&verdict.reason), ..FailedAttempt::default() });
        bare.warnings.extend(scope.warnings().into_iter().map(|warning| warning.text));
        CaseResult {
            seconds: seconds.as_secs_f64(),
            failed_attempts: first_failure.collect(),
            output: scrub(&(output + digest)),
            audited: member.audited_bug.as_ref().map(|_| *outcome != Outcome::Skipped),
            timeline,
            findings: scope.findings.stored(|name, files| self.attempt.bundles.write_reproducer(name, files)),
            checks: scope.findings.checks(),
            not_judged: scope.findings.not_judged(),
            changes: scope.findings.changes(),
            kept_namespace: failure.filter(|_| self.is_kept).map(|_| scope.home.namespace.to_string()),
            ..bare
        }
    }

    async fn clean_up(&mut self, work: impl Future<Output = Vec<Error>>) {
        let began = *self.clean_up_began.get_or_insert_with(Instant::now);
        let Some(scope) = &self.opened else { return };
        let Err(error) = body::clean_up(work, &scope.log, self.attempt.interrupt, began).await else {
            return;
        };
        self.is_clean = false;
        for judged in &mut self.judged {
            let earlier = judged.reason.take().map_or(String::new(), |text| text + "\n");
            (judged.outcome, judged.reason) = (Outcome::Failed, Some(format!("{earlier}{error:#}")));
        }
        if self.failure.is_none() {
            self.failure = Some((Instant::now(), evidence::collect(scope).await));
        }
    }
}

/// The part of a shared timeline during which one of its cases ran, with a second before and after.
fn part_of(mut timeline: Vec<TimelineEntry>, verdict: &Verdict, scope: &CaseScope) -> Vec<TimelineEntry> {
    if let Some(span) = &verdict.span {
        let span = scope.log.seconds_at(span.start) - 1.0..=scope.log.seconds_at(span.end) + 1.0;
        timeline.retain(|entry| entry.source == Source::Failure || span.contains(&entry.seconds));
    }
    timeline
}

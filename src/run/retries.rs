//! How often a case runs: `--retries`, `--repeat`, `--fail-fast` and `--budget`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use itertools::izip;
use tokio::sync::Semaphore;

use super::{
    attempt::{Attempt, Ended},
    judge::{Judged, Member},
    only_new::Twin,
    rerun::RerunCommands,
    schedule::Permit,
    signals::Interrupt,
};
use crate::{
    case::{Case, Environment},
    config::Settings,
    output::{CaseResult, FailedAttempt, Outcome},
    report::Bundles,
};

pub(super) const FAILED_FAST: &str = "not run: --fail-fast, and something has failed";

/// How many namespaces may be terminating at once. Cases can end faster than the namespace controller
/// deletes, and an unbounded backlog would make their clean-ups time out.
const MAX_NAMESPACES_GOING: usize = 128;

/// Decides how often each case runs. All cases of one version share it, so `--fail-fast` sees them all.
pub(super) struct Retries {
    pub settings: Arc<Settings>,
    interrupt: Interrupt,
    bundles: Arc<Bundles>,
    commands: RerunCommands,
    /// Under `--only-new`, one for each cluster.
    twins: Vec<Arc<Twin>>,
    has_failure: AtomicBool,
    /// When the first case started that counts against `--budget`.
    budget_began: OnceLock<Instant>,
    namespaces_going: Semaphore,
    /// Maps each lock to the case that still holds it, because `--keep-failed` has left its pods running.
    kept_locks: Mutex<BTreeMap<String, String>>,
}

impl Retries {
    pub fn new(
        settings: &Arc<Settings>,
        interrupt: &Interrupt,
        bundles: &Arc<Bundles>,
        commands: &RerunCommands,
        twins: &[Arc<Twin>],
    ) -> Arc<Self> {
        Arc::new(Self {
            settings: settings.clone(),
            interrupt: interrupt.clone(),
            bundles: bundles.clone(),
            commands: commands.clone(),
            twins: twins.to_vec(),
            has_failure: AtomicBool::default(),
            budget_began: OnceLock::new(),
            namespaces_going: Semaphore::new(MAX_NAMESPACES_GOING),
            kept_locks: Mutex::default(),
        })
    }

    /// Runs a case, or several that run together, with their retries or repeats, and passes each final result to
    /// `finish`. They keep their `permit` from one attempt to the next.
    pub async fn run(
        &self,
        environment: &Arc<Environment>,
        cluster: usize,
        mut members: Vec<Member>,
        permit: Permit,
        finish: &(impl Fn(usize, CaseResult) + Sync),
    ) {
        let Self { settings, interrupt, bundles, .. } = self;
        members.retain(|Member { index, case, .. }| {
            self.why_not(case)
                .map(|reason| finish(*index, case.result(Outcome::Skipped, Some(reason))))
                .is_none()
        });
        let (mut permit, mut pasts, mut round) = (Some(permit), BTreeMap::<usize, Past>::new(), 0);
        while !members.is_empty() {
            round += 1;
            let keeps_failure = settings.args.keep_failed && round > settings.retries;
            let attempt =
                Attempt { environment, members: &members, round, keeps_failure, bundles, interrupt };
            let mut ended = attempt.run().await;
            if let Some(twin) = self.twins.get(cluster) {
                twin.pass_old_findings(attempt, &mut ended).await;
            }
            let is_last = !self.going_again(&members, &ended, round).contains(&true);
            let _going = interrupt.guard(async { Ok(self.namespaces_going.acquire().await?) }).await;
            // With a shared namespace the permit is kept, so that the next case meets no terminating object.
            if is_last && members[0].case.namespace.is_none() {
                permit = None;
            }
            ended.finish().await;
            let going_again = self.going_again(&members, &ended, round);
            let results = ended.into_results();
            for (member, goes_again, result) in izip!(std::mem::take(&mut members), going_again, results) {
                let past = pasts.entry(member.index).or_default();
                if goes_again && permit.is_some() {
                    past.add(result);
                    members.push(member);
                } else {
                    finish(member.index, self.conclude(&member.case, result, past));
                }
            }
        }
    }

    /// Whether each member gets another attempt. It also records a failure and any kept locks, so it is
    /// called before the permit is dropped and the next case starts.
    fn going_again(&self, members: &[Member], ended: &Ended<'_>, round: u32) -> Vec<bool> {
        for Member { case, .. } in members.iter().filter(|_| ended.is_kept) {
            let locks = case.locks.iter().map(|lock| (lock.clone(), case.name.clone()));
            self.kept_locks.lock().unwrap().extend(locks);
        }
        let may_go_on = self.interrupt.signal().is_none() && !self.must_stop();
        let has_failure = ended.judged.iter().any(|judged| judged.outcome == Outcome::Failed);
        let is_retried = has_failure && round <= self.settings.retries && ended.is_clean;
        // The failure that has confirmed a gate is no reason to leave other cases unchecked.
        let has_confirmed = ended.judged.iter().any(|judged| judged.outcome == Outcome::GateConfirmed);
        let all = || members.iter().zip(&ended.judged);
        let goes_again = |(member, judged): (&Member, &Judged)| {
            let sequence = &member.case.sequence;
            let others = || all().filter(|(other, _)| sequence.is_some() && other.case.sequence == *sequence);
            let sequence_has_failed = others().any(|(_, other)| other.outcome.fails_the_run());
            let has_begun = others().any(|(_, other)| other.outcome != Outcome::Skipped);
            let goes_again = may_go_on
                && match judged.outcome {
                    Outcome::Failed => is_retried,
                    Outcome::GateStale => false,
                    _ if sequence_has_failed => is_retried,
                    // Without the cases before it, a later case of a sequence shows nothing.
                    Outcome::Skipped => {
                        (is_retried || has_confirmed) && judged.was_not_reached() && !has_begun
                    }
                    _ => round < self.settings.repeat,
                };
            self.has_failure.fetch_or(!goes_again && judged.outcome.fails_the_run(), Ordering::SeqCst);
            goes_again
        };
        all().map(goes_again).collect()
    }

    fn conclude(&self, case: &Case, mut last: CaseResult, past: &Past) -> CaseResult {
        let (round, repeat) = (past.rounds + 1, self.settings.repeat);
        if last.outcome == Outcome::Passed && !past.failures.is_empty() {
            (last.outcome, last.reason) = (Outcome::Flaky, Some(format!("passed in attempt {round}")));
        } else if let (Outcome::Skipped, Some(failure)) = (last.outcome, past.failures.last()) {
            // A skip shows nothing, so the failure before it stands.
            (last.outcome, last.reason) =
                (Outcome::Failed, Some(format!("{}\nIts retry was skipped.", failure.reason)));
        } else if last.outcome.fails_the_run() && repeat > 1 {
            last.reason = last.reason.map(|reason| format!("in round {round} of {repeat}: {reason}"));
        }
        let earlier: Vec<_> =
            past.warnings.iter().filter(|text| !last.warnings.contains(text)).cloned().collect();
        last.warnings.extend(earlier);
        let rerun = last.outcome.fails_the_run().then(|| self.commands.rerun(case));
        CaseResult {
            seconds: past.seconds + last.seconds,
            failed_attempts: [past.failures.clone(), last.failed_attempts.clone()].concat(),
            rerun,
            ..last
        }
    }

    fn why_not(&self, case: &Case) -> Option<String> {
        let kept = self.kept_locks.lock().unwrap();
        let held = case.locks.iter().find_map(|lock| Some((lock, kept.get(lock)?)));
        let held = held.map(|(lock, holder)| {
            format!("not run: --keep-failed has kept {holder}, which holds the lock {lock}")
        });
        let budget = self.settings.args.budget.filter(|_| case.policy.rank.is_some());
        let spent = budget.filter(|budget| self.budget_began.get_or_init(Instant::now).elapsed() > *budget);
        let spent = spent.map(|budget| {
            format!("not run, because --budget {} is spent", humantime::format_duration(budget))
        });
        self.must_stop().then(|| FAILED_FAST.to_owned()).or(held).or(spent)
    }

    fn must_stop(&self) -> bool {
        self.settings.args.fail_fast && self.has_failure.load(Ordering::SeqCst)
    }
}

/// The totals and the failures of a case's earlier attempts.
#[derive(Default)]
struct Past {
    rounds: u32,
    seconds: f64,
    failures: Vec<FailedAttempt>,
    warnings: BTreeSet<String>,
}

impl Past {
    fn add(&mut self, result: CaseResult) {
        let CaseResult { outcome, reason, seconds, output, bundle, warnings, failed_attempts, .. } = result;
        self.failures.extend(failed_attempts);
        self.warnings.extend(warnings);
        self.rounds += 1;
        self.seconds += seconds;
        if outcome == Outcome::Failed {
            self.failures.push(FailedAttempt { reason: reason.unwrap_or_default(), seconds, output, bundle });
        }
    }
}

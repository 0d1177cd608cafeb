//! How often a case runs: `--retries`, `--repeat` and `--fail-fast`.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use super::{
    advice::Advice,
    attempt::{Attempt, Standing},
    schedule::Turn,
    signals::Interrupt,
};
use crate::{
    case::{Case, Stage},
    config::Settings,
    event::{CaseResult, FailedAttempt, Outcome},
    report::Bundles,
};

pub(super) const FAILED_FAST: &str = "not run: --fail-fast, and something has failed";

/// Shared by all cases on one cluster.
pub(super) struct Rounds {
    retries: u32,
    repeat: u32,
    fail_fast: bool,
    keep_failed: bool,
    bundles: Arc<Bundles>,
    advice: Advice,
    has_failure: AtomicBool,
    /// The locks whose pods `--keep-failed` has left running, each with its case.
    kept_locks: Mutex<BTreeMap<String, String>>,
}

impl Rounds {
    pub fn new(settings: &Settings, bundles: Arc<Bundles>, advice: Advice) -> Self {
        Self {
            retries: settings.retries,
            repeat: settings.repeat,
            fail_fast: settings.fail_fast,
            keep_failed: settings.keep_failed,
            bundles,
            advice,
            has_failure: AtomicBool::default(),
            kept_locks: Mutex::default(),
        }
    }

    /// Runs a case as often as it is to run. It keeps its turn from one round to the next.
    pub async fn run(
        &self,
        stage: &Arc<Stage>,
        case: &Case,
        audited_bug: Option<&str>,
        turn: Turn,
        interrupt: &Interrupt,
    ) -> CaseResult {
        if let Some(reason) = self.why_not(case) {
            return CaseResult::new(&case.name, Outcome::Skipped, Some(reason));
        }
        let (mut turn, mut failed_attempts, mut seconds) = (Some(turn), Vec::new(), 0.0);
        let mut round = 0;
        loop {
            round += 1;
            // Decided before the turn is freed, so that the next case knows of a failure.
            let decide = |Standing { outcome, is_clean, is_kept }| {
                if is_kept {
                    self.kept_locks
                        .lock()
                        .unwrap()
                        .extend(case.locks.iter().map(|lock| (lock.clone(), case.name.clone())));
                }
                let goes_again = match outcome {
                    Outcome::Failed => round <= self.retries && is_clean,
                    Outcome::GateStale => false,
                    _ => round < self.repeat,
                };
                if !goes_again || interrupt.signal().is_some() || self.must_stop() {
                    self.has_failure.fetch_or(outcome.fails_the_run(), Ordering::SeqCst);
                    turn = None;
                }
            };
            let (keeps_failure, bundles) = (self.keep_failed && round > self.retries, &self.bundles);
            let attempt = Attempt { stage, case, audited_bug, round, keeps_failure, bundles, interrupt };
            let mut result = attempt.run(decide).await;
            seconds += result.seconds;
            if turn.is_none() {
                if result.outcome == Outcome::Passed && !failed_attempts.is_empty() {
                    (result.outcome, result.reason) =
                        (Outcome::Flaky, Some(format!("passed in attempt {round}")));
                } else if result.outcome.fails_the_run() && self.repeat > 1 {
                    result.reason =
                        result.reason.map(|reason| format!("in round {round} of {}: {reason}", self.repeat));
                }
                let rerun = result.outcome.fails_the_run().then(|| self.advice.rerun(case));
                return CaseResult { seconds, failed_attempts, rerun, ..result };
            }
            if result.outcome == Outcome::Failed {
                let reason = result.reason.unwrap_or_default();
                failed_attempts.push(FailedAttempt {
                    reason,
                    seconds: result.seconds,
                    output: result.output,
                    bundle: result.bundle,
                });
            }
        }
    }

    fn why_not(&self, case: &Case) -> Option<String> {
        let kept = self.kept_locks.lock().unwrap();
        let held = case.locks.iter().find_map(|lock| Some((lock, kept.get(lock)?)));
        let held = held.map(|(lock, holder)| {
            format!("not run: --keep-failed has kept {holder}, which holds the lock {lock}")
        });
        self.must_stop().then(|| FAILED_FAST.to_owned()).or(held)
    }

    fn must_stop(&self) -> bool {
        self.fail_fast && self.has_failure.load(Ordering::SeqCst)
    }
}

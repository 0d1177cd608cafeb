//! How often a case runs: `--retries`, `--repeat` and `--fail-fast`.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use super::{attempt, schedule::Turn, signals::Interrupt};
use crate::{
    case::{Case, Stage},
    config::Settings,
    event::{CaseResult, FailedAttempt, Outcome},
};

pub(super) const FAILED_FAST: &str = "not run: --fail-fast, and something has failed";

/// Shared by all cases on one cluster.
#[derive(Clone)]
pub(super) struct Rounds {
    retries: u32,
    repeat: u32,
    fail_fast: bool,
    has_failure: Arc<AtomicBool>,
}

impl Rounds {
    pub fn new(settings: &Settings) -> Self {
        Self {
            retries: settings.retries,
            repeat: settings.repeat,
            fail_fast: settings.fail_fast,
            has_failure: Arc::default(),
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
        if self.must_stop() {
            return CaseResult::new(&case.name, Outcome::Skipped, Some(FAILED_FAST.to_owned()));
        }
        let (mut turn, mut failed_attempts, mut seconds) = (Some(turn), Vec::new(), 0.0);
        let mut round = 0;
        loop {
            round += 1;
            // Decided before the turn is freed, so that the next case knows of a failure.
            let decide = |outcome: Outcome, is_clean: bool| {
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
            let mut result = attempt::run(stage, case, audited_bug, decide, interrupt).await;
            seconds += result.seconds;
            if turn.is_none() {
                if result.outcome == Outcome::Passed && !failed_attempts.is_empty() {
                    (result.outcome, result.reason) =
                        (Outcome::Flaky, Some(format!("passed in attempt {round}")));
                } else if result.outcome.fails_the_run() && self.repeat > 1 {
                    result.reason =
                        result.reason.map(|reason| format!("in round {round} of {}: {reason}", self.repeat));
                }
                return CaseResult { seconds, failed_attempts, ..result };
            }
            if result.outcome == Outcome::Failed {
                let reason = result.reason.unwrap_or_default();
                failed_attempts.push(FailedAttempt {
                    reason,
                    seconds: result.seconds,
                    output: result.output,
                });
            }
        }
    }

    fn must_stop(&self) -> bool {
        self.fail_fast && self.has_failure.load(Ordering::SeqCst)
    }
}

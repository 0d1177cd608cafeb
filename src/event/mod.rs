//! What happens during a run: progress, what cases log, and how they end.

mod log;
pub(crate) mod progress;
mod results;

pub(crate) use log::{CaseLog, last_lines};
pub(crate) use results::{CaseResult, FailedAttempt, Outcome, RunResult};

//! What happens during a run: progress, what cases log, and how they end.

mod explain;
mod finder;
mod finding;
mod log;
pub(crate) mod progress;
mod public_words;
mod results;
mod secret_forms;
pub(crate) mod secrets;
mod tail;
mod warning;

pub(crate) use explain::explain;
pub(crate) use finding::{Checked, Finding};
pub(crate) use log::CaseLog;
pub(crate) use results::{
    CaseResult, FailedAttempt, MustCheck, OPERATOR_UNTESTED, Outcome, RunResult, Source, TimelineEntry,
};
pub(crate) use tail::{Line, Tail, last_lines, shorten};
pub(crate) use warning::{Warning, Warnings};

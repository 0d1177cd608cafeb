//! An operator whose write fails once, or whose reply is lost, still finishes its work.

use anyhow::Result;

use super::common::{disturbed, ends_alike, writes_alike};
use crate::{
    config::FaultKind,
    trial::{CaseKind, Check, Outcome, Step, Trials},
};

pub(super) const CHECK: Check = Check {
    name: "api_error",
    about: "after a write has failed once or its reply was lost, the operator ends as it does undisturbed",
    decides: &[CaseKind::Fault],
    also_in: &[CaseKind::Field],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let kinds = [FaultKind::Conflict, FaultKind::ServerError, FaultKind::LostReply];
    let (reference, trace) = disturbed(trials, &kinds).await?;
    match ends_alike(trials, trace.clone(), reference.last(), ["as without the error", "after an API error"])
        .await?
    {
        // An operator may undo what it has begun when a write fails. After a lost reply it must not do it twice.
        Outcome::Passed
            if trace.steps.iter().filter_map(Step::fault).any(|it| it.kind == FaultKind::LostReply) =>
        {
            writes_alike(trace, &reference, "a lost reply")
        }
        outcome => Ok(outcome),
    }
}

//! An operator that is killed after one of its writes still finishes its work.

use anyhow::Result;

use super::common::{disturbed, ends_alike};
use crate::{
    config::FaultKind,
    trial::{CaseKind, Check, Outcome, Trials},
};

pub(super) const CHECK: Check = Check {
    name: "crash_point",
    about: "killed after any of its writes and restarted, the operator ends as it does undisturbed",
    decides: &[CaseKind::Fault],
    also_in: &[CaseKind::Field],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let (reference, trace) = disturbed(trials, &[FaultKind::Kill]).await?;
    ends_alike(trials, trace, reference.last(), ["as without the kill", "after a crash"]).await
}

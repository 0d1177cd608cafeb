//! An operator's cache lags behind its own writes. It must not take that for a reason to create or delete.

use anyhow::Result;

use super::common::{disturbed, ends_alike, writes_alike};
use crate::{
    config::FaultKind,
    trial::{CaseKind, Check, Outcome, Trials},
};

pub(super) const CHECK: Check = Check {
    name: "stale_view",
    about: "while one of its watches lags, the operator duplicates and deletes nothing, and it ends as it does undisturbed",
    decides: &[CaseKind::Fault],
    also_in: &[],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let (reference, trace) = disturbed(trials, &[FaultKind::HoldWatch]).await?;
    let what = ["as without the delay", "after a stale view"];
    if let found @ Outcome::Found(_) = ends_alike(trials, trace.clone(), reference.last(), what).await? {
        return Ok(found);
    }
    writes_alike(trace, &reference, "a stale view")
}

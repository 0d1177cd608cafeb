//! Changing a field back restores the first objects.

use anyhow::{Result, bail};

use super::common::{changed, must_follow};
use crate::trial::{CaseKind, Check, DoesNotApply, Outcome, Trials};

pub(super) const CHECK: Check = Check {
    name: "not_undone",
    about: "changing a field back gives the first objects",
    decides: &[CaseKind::Field],
    also_in: &[],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let trace = changed(trials, 3).await?;
    let [first, _, back] = &trace.observations.clone()[..] else { bail!(DoesNotApply) };
    // `stuck` judges a resource that does not recover.
    if back.newly_unready(first).is_some() {
        bail!(DoesNotApply);
    }
    let rules = trials.baseline()?.over_time.clone();
    must_follow(trials, trace, first, "as at first", &rules).await
}

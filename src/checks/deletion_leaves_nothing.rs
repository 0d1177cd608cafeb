//! A deleted resource goes, and takes along what was made for it.

use anyhow::{Result, bail};

use super::common::{created, is_gone, leaves_nothing};
use crate::trial::{CaseKind, Check, DoesNotApply, End, Goal, Outcome, Step, Target, Trials};

pub(super) const CHECK: Check = Check {
    name: "deletion_leaves_nothing",
    about: "it can be deleted, and all that was made for it goes too",
    decides: &[CaseKind::Lifecycle],
    also_in: &[CaseKind::Sample, CaseKind::Field],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    if let Some(baseline) = &trials.facts.baseline {
        let spec = match &trials.target {
            Target::Field(variant) if baseline.is_deletable => variant.to.clone(),
            Target::Sample => trials.facts.spec.clone(),
            _ => bail!(DoesNotApply),
        };
        let trace = trials.run(&[Step::Apply(spec), Step::DELETE]).await?;
        // `stuck` judges a resource that stays.
        if trace.has_ended() || !trace.last().resource.is_null() {
            bail!(DoesNotApply);
        }
        return leaves_nothing(trials, trace).await;
    }
    // A resource that never becomes ready must be deletable too.
    let mut trace = created(trials).await?;
    let last = trace.last();
    if matches!(last.end, End::NotReady(..))
        && trials.facts.ready.is_some()
        && last.missing_application.is_none()
    {
        trace = trials.then(&trace, Step::Await(Goal::Ready)).await?;
    }
    trace = trials.then(&trace, Step::DELETE).await?;
    match is_gone(&trace)? {
        Outcome::Passed => leaves_nothing(trials, trace).await,
        stays => Ok(stays),
    }
}

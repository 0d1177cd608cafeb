//! A deleted resource goes, and takes along what was made for it.

use anyhow::Result;

use super::common::{at_rest, created, is_gone};
use crate::trial::{CaseKind, Check, End, Expectation, Goal, Outcome, Step, Trials};

pub(super) const CHECK: Check = Check {
    name: "deletion_leaves_nothing",
    about: "it can be deleted, and all that was made for it goes too",
    decides: &[CaseKind::Lifecycle],
    also_in: &[],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    // A resource that never becomes ready must be deletable too.
    let mut trace = created(trials).await?;
    let (resource, last) = (trace.last().resource.clone(), trace.last());
    if matches!(last.end, End::NotReady(..))
        && trials.facts.ready.is_some()
        && last.missing_application.is_none()
    {
        trace = trials.then(&trace, Step::Await(Goal::Ready)).await?;
    }
    trace = trials.then(&trace, Step::Delete).await?;
    if let stays @ Outcome::Found(_) = is_gone(&trace)? {
        return Ok(stays);
    }
    trace = trials.then(&trace, Step::Await(Goal::CleanUp)).await?;
    at_rest(trace.last())?;
    let left = trace
        .last()
        .snapshot
        .left_of(&resource, &trace.observations[0].snapshot)
        .map(|entry| entry.key.clone());
    let left: Vec<_> = left.filter(|key| !trials.facts.ignores(key)).collect();
    let Some(cause) = left.first().map(|key| format!("{} left after a deletion", key.kind)) else {
        return Ok(Outcome::Passed);
    };
    let names = Vec::from_iter(left.iter().map(ToString::to_string)).join(", ");
    Expectation::Gone(left)
        .but(
            trace,
            format_args!("these are left: {names}; if that is meant, list them under `ignore`"),
            cause,
        )
        .into()
}

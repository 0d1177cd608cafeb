//! The operator stops writing once its work is done.

use anyhow::Result;

use super::common::{at_rest, created};
use crate::trial::{CaseKind, Check, End, Expectation, Goal, Outcome, Step, Trials};

pub(super) const CHECK: Check = Check {
    name: "goes_quiet",
    about: "the operator stops changing it and its objects",
    decides: &[CaseKind::Lifecycle],
    also_in: &[],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let mut trace = created(trials).await?;
    let last = trace.last();
    // A loop may begin only once the resource is ready. One that never is must go quiet too.
    if matches!(last.end, End::NotReady(..))
        && trials.facts.ready.is_some()
        && last.missing_application.is_none()
    {
        trace = trials.then(&trace, Step::Await(Goal::Ready)).await?;
    }
    // Many changes in a row may also be the progress of a long piece of work.
    if trace.last().looping.is_some() && trace.last().end != End::Overdue {
        trace = trials.then(&trace, Step::Await(Goal::Rest)).await?;
    }
    let Some(found) = trace.last().looping.clone() else {
        return at_rest(trace.last()).map(|()| Outcome::Passed);
    };
    Expectation::AtRest(found.object.clone())
        .but(trace, &found, format_args!("{} never stops changing", found.object))
        .into()
}

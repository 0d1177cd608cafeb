//! Judges what a deletion has led to.

use anyhow::Result;
use itertools::Itertools;

use super::{WAITS, at_rest};
use crate::{
    manifest::ObjectKey,
    trial::{End, Expectation, Goal, Outcome, Step, Target, Trace, Trials, not_judged},
};

/// Judges a trace that ends with the deletion of the resource.
pub(in crate::checks) fn is_gone(trace: &Trace) -> Result<Outcome> {
    let last = trace.last();
    if let End::Refused(message) = &last.end {
        return not_judged("the server refuses the deletion", message);
    }
    let finalizers = &last.resource["metadata"]["finalizers"];
    match &last.missing_application {
        _ if matches!(last.end, End::Crash { .. }) => at_rest(last).map(|()| Outcome::Passed),
        _ if last.resource.is_null() => Ok(Outcome::Passed),
        Some(evidence) => {
            not_judged(WAITS, format_args!("{evidence}, and the resource keeps its finalizers {finalizers}"))
        }
        None => {
            let seen = format!("it stays, with the finalizers {finalizers}");
            Expectation::Gone(vec![ObjectKey::of(&last.resource)])
                .but(trace.clone(), seen, "a deletion never ends")
                .into()
        }
    }
}

/// After the same trace, all that was made for the resource must go too. What the sample's plain deletion leaves is
/// reported only there.
pub(in crate::checks) async fn leaves_nothing(trials: &mut Trials, mut trace: Trace) -> Result<Outcome> {
    let left = |trials: &Trials, trace: &Trace| {
        let (first, facts) = (&trace.observations[0], &trials.facts);
        let baseline = facts.baseline.as_ref().filter(|_| !matches!(trials.target, Target::Sample));
        let is_known =
            |key: &ObjectKey| facts.ignores(key) || baseline.is_some_and(|it| it.left.contains(key));
        let all = trace.last().snapshot.left_of(&first.resource, &first.snapshot);
        all.map(|entry| entry.key.clone()).filter(|key| !is_known(key)).collect_vec()
    };
    if trials.facts.baseline.is_none() || !left(trials, &trace).is_empty() {
        trace = trials.then(&trace, Step::Await(Goal::CleanUp)).await?;
    }
    at_rest(trace.last())?;
    let left = left(trials, &trace);
    let Some(cause) = left.first().map(|key| format!("{} left after a deletion", key.kind)) else {
        return Ok(Outcome::Passed);
    };
    if let Some(evidence) = &trace.last().unfinished_wait {
        return not_judged(WAITS, format_args!("{evidence}, so it has not come to the deletion"));
    }
    let seen =
        format!("these are left: {}; if that is meant, list them under `ignore`", left.iter().join(", "));
    Expectation::Gone(left).but(trace, seen, cause).into()
}

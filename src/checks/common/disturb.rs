//! Compares a step in which the operator meets a fault with the same step undisturbed.

use anyhow::{Result, bail};

use super::{at_rest, lasting_differences};
use crate::{
    config::FaultKind,
    operator::WriteId,
    trial::{
        Condition, Difference, DoesNotApply, Expectation, Goal, Observation, Outcome, Step, Target, Trace,
        Trials, not_judged,
    },
};

/// The undisturbed trace and the disturbed one, if the target is a fault of one of these kinds.
pub(in crate::checks) async fn disturbed(trials: &mut Trials, kinds: &[FaultKind]) -> Result<(Trace, Trace)> {
    let Target::Fault(mut steps, fault) = trials.target.clone() else { bail!(DoesNotApply) };
    if !kinds.contains(&fault.kind) {
        bail!(DoesNotApply);
    }
    let mut reference = trials.run(&steps).await?;
    // An operator that works on a timer may not be done with the reference either. A restart gives it another pass.
    if trials.facts.is_confirming {
        reference = trials.then(&reference, Step::Restart).await?;
    }
    at_rest(reference.last())?;
    let action =
        if fault.kind == FaultKind::Kill { "kill the operator after" } else { "disturb the operator at" };
    trials.log(format_args!("{action} {}", fault.write));
    if let Some(Step::Apply(spec)) = steps.pop() {
        steps.push(Step::ApplyWith(spec, Condition::Fault(fault.clone())));
    }
    let trace = trials.run(&steps).await?;
    match trace.last().has_met_the_fault {
        true => at_rest(trace.last()).map(|()| (reference, trace)),
        // How often an operator updates one object depends on timing, so a later update is not a point of its own.
        false if fault.write.occurrence > 1 => bail!(DoesNotApply),
        false => not_judged("the operator has not made the same write again", fault.write),
    }
}

/// `trace` must end as `expected` does, which `what` names. The cause of a finding ends with `after`.
pub(in crate::checks) async fn ends_alike(
    trials: &mut Trials,
    trace: Trace,
    expected: &Observation,
    [what, after]: [&'static str; 2],
) -> Result<Outcome> {
    let baseline = trials.baseline()?;
    let rules = baseline.across.with_hashes_of(&expected.snapshot, &baseline.created.snapshot);
    let mut is_unready = true;
    let (differences, note) = lasting_differences(trials, &trace, |seen| {
        let mut all = expected.snapshot.diff(&seen.snapshot, &rules);
        all.retain(|it| expected.looping.iter().all(|looping| looping.object != it.object));
        all
    })
    .await?;
    // A failed reconcile is retried later each time.
    if differences.is_empty() && trace.last().newly_unready(expected).is_some() && trials.facts.is_confirming
    {
        is_unready =
            trials.then(&trace, Step::Await(Goal::Change)).await?.last().newly_unready(expected).is_some();
    }
    match (
        differences.first().map(Difference::cause),
        trace.last().newly_unready(expected).filter(|_| is_unready),
    ) {
        (Some(cause), _) => {
            Expectation::Like(what, differences).but(trace, note, format_args!("{cause} {after}")).into()
        }
        (None, Some((key, why))) => Expectation::Ready(key.clone())
            .but(trace.clone(), why, format_args!("{key} not ready {after}"))
            .into(),
        (None, None) => Ok(Outcome::Passed),
    }
}

/// A Job that has run twice, or a claim that was deleted and made again, leaves no difference at the end.
pub(in crate::checks) fn writes_alike(trace: Trace, reference: &Trace, fault: &str) -> Result<Outcome> {
    let usual = &reference.observations[trace.steps.len() - 1].writes;
    let is_extra = |write: &&WriteId| match write.verb() {
        "create" => !usual.contains(write),
        // A deletion is sent again while the object terminates.
        "delete" => write.occurrence == 1 && !usual.contains(write),
        _ => false,
    };
    match trace.last().writes.iter().find(is_extra).cloned() {
        Some(write) => Expectation::SameWrites
            .but(
                trace,
                format_args!("it has also made the write {write}"),
                format_args!("{fault} leads to `{}`", write.write),
            )
            .into(),
        None => Ok(Outcome::Passed),
    }
}

//! An operator that is killed after one of its writes still finishes its work.

use anyhow::{Result, bail};

use super::common::{at_rest, lasting_differences};
use crate::trial::{
    CaseKind, Check, Difference, DoesNotApply, Expectation, Observation, Outcome, Step, Target, Trials,
    not_judged,
};

pub(super) const CHECK: Check = Check {
    name: "crash_point",
    about: "killed after any of its writes and restarted, the operator ends as it does undisturbed",
    decides: &[CaseKind::CrashPoint],
    also_in: &[],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let Target::CrashPoint(mut steps, write) = trials.target.clone() else { bail!(DoesNotApply) };
    let mut reference = trials.run(&steps).await?;
    // An operator that works on a timer may not be done with the reference either. A restart gives it another pass.
    if trials.facts.is_confirming {
        reference = trials.then(&reference, Step::Restart).await?;
    }
    let (expected, rules) = (reference.last(), trials.baseline()?.across.clone());
    at_rest(expected)?;
    trials.log(format_args!("kill the operator after {write}"));
    if let Some(Step::Apply(spec)) = steps.pop() {
        steps.push(Step::ApplyAndKill(spec, write.clone()));
    }
    let trace = trials.run(&steps).await?;
    match trace.last().writes.contains(&write) {
        true => at_rest(trace.last())?,
        // How often an operator updates one object depends on timing, so a later update is not a point of its own.
        false if write.occurrence > 1 => bail!(DoesNotApply),
        false => return not_judged("the operator has not made the same write again", write),
    }
    let (differences, _) = lasting_differences(trials, &trace, |seen: &Observation| {
        expected.snapshot.diff(&seen.snapshot, &rules)
    })
    .await?;
    match (differences.first().map(Difference::cause), trace.last().newly_unready(expected)) {
        (Some(cause), _) => Expectation::Like("as without the kill", differences)
            .but(trace, "", format_args!("{cause} after a crash"))
            .into(),
        (None, Some((key, why))) => Expectation::Ready(key.clone())
            .but(trace.clone(), why, format_args!("{key} not ready after a crash"))
            .into(),
        (None, None) => Ok(Outcome::Passed),
    }
}

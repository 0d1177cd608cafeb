//! The sample becomes ready, unless there is evidence that it needs what a simulation lacks.

use anyhow::{Result, bail};

use super::common::{WAITS, at_rest, created};
use crate::{
    manifest::ObjectKey,
    trial::{
        CaseKind, Check, DoesNotApply, End, Expectation, Goal, Outcome, Pods, Step, Trials, conditions,
        not_judged,
    },
};

pub(super) const CHECK: Check = Check {
    name: "becomes_ready",
    about: "it becomes ready",
    decides: &[CaseKind::Lifecycle],
    also_in: &[CaseKind::Sample],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let mut trace = created(trials).await?;
    let is_waiting = !matches!(trace.last().end, End::Settled) && trace.last().missing_application.is_none();
    let has_baseline = trials.facts.baseline.is_some();
    if is_waiting && (!has_baseline || trials.facts.is_confirming) {
        trace = trials.then(&trace, Step::Await(Goal::Ready)).await?;
    }
    let (last, facts) = (trace.last(), &trials.facts);
    let Some(ready) = facts.readiness_of(&last.resource) else {
        let seen = Some(conditions(&last.resource)).filter(|all| !all.is_empty());
        let seen = seen.map_or("it has no conditions".to_owned(), |all| {
            format!("its conditions are {}", all.join(", "))
        });
        return match &last.missing_application {
            _ if has_baseline => bail!(DoesNotApply),
            Some(why) if facts.pods == Pods::Absent => not_judged(WAITS, why),
            _ => not_judged("there is no condition Ready or Available; set `ready`", seen),
        };
    };
    let Err(why) = ready.check(&last.resource) else { return Ok(Outcome::Passed) };
    if matches!(last.end, End::Crash { .. }) {
        at_rest(last)?;
    }
    let (key, said) = (
        ObjectKey::of(&last.resource),
        Vec::from_iter(last.complaints.iter().map(String::as_str)).join("; "),
    );
    let pods = match &last.end {
        End::NotReady(workload, why) if *workload != key => format!("\n{workload} is not ready: {why}"),
        _ => String::new(),
    };
    match &last.missing_application {
        Some(evidence) => not_judged(WAITS, format_args!("{evidence}, and it has {said}")),
        None => Expectation::Ready(key)
            .but(trace, format_args!("{why}\nIt has {said}{pods}"), "the sample never becomes ready")
            .into(),
    }
}

//! No value sets off an endless series of writes.

use anyhow::Result;

use super::common::{WAITS, first_problem};
use crate::trial::{CaseKind, Check, Expectation, Outcome, Trials, not_judged};

pub(super) const CHECK: Check = Check {
    name: "loop",
    about: "the operator does not keep changing one object",
    decides: &[],
    also_in: &[CaseKind::Sample, CaseKind::Field, CaseKind::Fault, CaseKind::Scenario(""), CaseKind::Upgrade],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let Some((trace, found)) = first_problem(trials, |seen| seen.looping.clone())? else {
        return Ok(Outcome::Passed);
    };
    // An operator may note each failed attempt in the resource's status.
    let is_in_the_status =
        trace.last().resource["kind"] == *found.object.kind && found.last.starts_with("status.");
    if let Some(evidence) = trace.last().missing_application.as_ref().filter(|_| is_in_the_status) {
        return not_judged(WAITS, format_args!("{evidence}, and {found}"));
    }
    Expectation::AtRest(found.object.clone())
        .but(trace, &found, format_args!("{} never stops changing", found.object))
        .into()
}

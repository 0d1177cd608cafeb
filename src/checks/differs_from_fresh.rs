//! A change of a field ends as the creation of a resource with that value does.

use anyhow::{Result, bail};

use super::common::{at_rest, changed, fresh, must_follow, why_it_is_bad};
use crate::{
    schema::Purpose,
    trial::{CaseKind, Check, DoesNotApply, Outcome, Step, Trials, not_judged},
};

pub(super) const CHECK: Check = Check {
    name: "differs_from_fresh",
    about: "changing a field gives the same objects as creating the resource that way",
    decides: &[CaseKind::Field],
    also_in: &[],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let variant = trials.variant()?;
    if variant.purpose == Purpose::Recovery || !variant.purpose.is_a_change() {
        bail!(DoesNotApply);
    }
    let mut reference = fresh(trials).await?.first(1);
    // An operator that works on a timer may not be done with the reference either. A restart gives it another pass.
    if trials.facts.is_confirming && trials.facts.has_proxy {
        reference = trials.then(&reference, Step::Restart).await?;
    }
    let expected = reference.last();
    at_rest(expected)?;
    let trace = changed(trials, 2).await?;
    if let Some(why) = why_it_is_bad(expected, &trace.observations[0]) {
        let is_reported = !expected.snapshot.has_workloads()
            && !trace.last().complaints.is_subset(&trace.observations[0].complaints);
        return match is_reported {
            true => Ok(Outcome::Passed),
            false => not_judged(
                "the operator cannot run with the value; give others under `values`",
                format_args!("with {}, {why}", variant.describe(&variant.to)),
            ),
        };
    }
    let rules = trials.baseline()?.across.clone();
    must_follow(trials, trace, expected, "as if it had been created that way", &rules).await
}

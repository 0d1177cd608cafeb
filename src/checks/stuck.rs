//! A deletion ends, and a resource recovers once a bad value is corrected.

use anyhow::{Result, bail};

use super::common::{WAITS, changed, created, is_gone, must_follow};
use crate::{
    case::Skip,
    trial::{CaseKind, Check, DoesNotApply, Expectation, Found, Outcome, Step, Target, Trials, not_judged},
};

pub(super) const CHECK: Check = Check {
    name: "stuck",
    about: "a deletion ends, and the operator recovers after a bad value is corrected",
    decides: &[CaseKind::Sample, CaseKind::Field],
    also_in: &[],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    if let Target::Sample = trials.target {
        let created = created(trials).await?;
        return is_gone(&trials.then(&created, Step::DELETE).await?);
    }
    let variant = trials.variant()?;
    let mut deletion = Err(DoesNotApply.into());
    if trials.baseline()?.is_deletable {
        let trace = trials.run(&[Step::Apply(variant.to), Step::DELETE]).await?;
        deletion = if trace.steps.len() == 2 { is_gone(&trace) } else { deletion };
    }
    if !variant.purpose.is_a_change() || matches!(deletion, Ok(Outcome::Found(_))) {
        return deletion;
    }
    match recovers(trials).await {
        Err(error) if error.is::<DoesNotApply>() => deletion,
        recovery => recovery,
    }
}

async fn recovers(trials: &mut Trials) -> Result<Outcome> {
    let trace = changed(trials, 3)
        .await
        .map_err(|error| if error.is::<Skip>() { DoesNotApply.into() } else { error })?;
    let [first, _, back] = &trace.observations.clone()[..] else { bail!(DoesNotApply) };
    let (key, why) = back.newly_unready(first).ok_or(DoesNotApply)?;
    let (rules, mut seen) = (trials.baseline()?.over_time.clone(), trace.clone());
    // That it is not ready is the symptom here, and no report that the operator cannot follow.
    seen.observations[2].complaints.clear();
    if let Outcome::Found(found) = must_follow(trials, seen, first, "as at first", &rules).await? {
        return Found { cause: format!("{} after a bad value", found.cause), ..*found }.into();
    }
    if let Some(evidence) = back.missing_application.as_ref().filter(|_| !key.is_a_workload()) {
        return not_judged(WAITS, format_args!("{evidence}, and {key} is not ready again"));
    }
    let advice = "the operator's objects are as at first, and Kubernetes itself does not replace a StatefulSet's broken pod";
    let found =
        Expectation::Ready(key.clone()).but(trace, why, "it stays broken after the value is corrected");
    Found { advice: (key.kind == "StatefulSet").then(|| advice.to_owned()), ..found }.into()
}

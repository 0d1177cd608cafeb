//! An upgraded resource ends as a new one does, so that the build has no second population to serve.

use anyhow::{Result, ensure};

use super::common::{
    at_rest,
    upgrade::{Upgraded, made, of_the_sample, own_spec, upgraded, without},
    why_it_is_bad,
};
use crate::trial::{
    CaseKind, Check, Condition, DoesNotApply, End, Expectation, Observation, Outcome, Step, Trials,
    not_judged,
};

pub(super) const CHECK: Check = Check {
    name: "upgrade_like_fresh",
    about: "after the upgrade, the objects are those that the new build makes for a new resource",
    decides: &[],
    also_in: &[CaseKind::Upgrade],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let spec = own_spec(trials);
    let Upgraded { before, after, trace } = upgraded(trials, spec.clone()).await?;
    ensure!(after.is_at_rest() && after.refused_writes.is_empty(), DoesNotApply);
    let fresh = made(trials, Step::Apply(spec.clone())).await?.last().clone();
    if let End::Refused(message) = &fresh.end {
        return not_judged("the server refuses a new resource like it", message);
    }
    at_rest(&fresh)?;
    if let Some(why) = why_it_is_bad(&fresh, &before) {
        // If the upgraded resource is broken too, the other checks say how.
        ensure!(why_it_is_bad(&after, &before).is_none(), DoesNotApply);
        let cause = "the new build cannot create what the previous one could";
        return Expectation::Reconciled.but(trace, format_args!("for a new resource, {why}"), cause).into();
    }
    let mut rules = trials.baseline().map(|baseline| baseline.across.clone()).unwrap_or_default();
    rules.learn(&fresh.snapshot, &fresh.snapshot);
    let differences = |rules: &_| {
        let mut all = fresh.snapshot.diff(&after.snapshot, rules);
        let loops = |seen: &Observation, object| seen.looping.as_ref().is_some_and(|it| it.object == object);
        all.retain(|it| [&before, &after, &fresh].iter().all(|seen| !loops(seen, it.object.clone())));
        all
    };
    if differences(&rules).is_empty() {
        return Ok(Outcome::Passed);
    }
    // What differs between two creations, or after a mere restart, is not the upgrade's doing.
    let again = made(trials, Step::ApplyWith(spec, Condition::Again)).await?;
    let again = trials.then(&again, Step::Restart).await?;
    at_rest(again.last())?;
    rules.learn(&fresh.snapshot, &again.last().snapshot);
    let mut all = differences(&rules);
    if let Some(usual) = of_the_sample(trials).await {
        all = without(all, &trials.baseline()?.created.snapshot.diff(&usual.after.snapshot, &rules));
    }
    let Some(cause) = all.first().map(|it| format!("{} by the upgrade", it.cause())) else {
        return Ok(Outcome::Passed);
    };
    Expectation::Like("as if the new build had made them", all).but(trace, "", cause).into()
}

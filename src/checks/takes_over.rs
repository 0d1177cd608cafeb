//! A build that does nothing disturbs nothing either, so it must be seen to reconcile.

use anyhow::{Result, ensure};

use super::common::{
    managed,
    upgrade::{Upgraded, made, upgraded},
};
use crate::trial::{
    CaseKind, Check, DoesNotApply, End, Expectation, Outcome, Step, Trace, Trials, not_judged,
};

pub(super) const CHECK: Check = Check {
    name: "takes_over",
    about: "the new build reconciles a resource that the previous build made",
    decides: &[],
    also_in: &[CaseKind::Upgrade],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    ensure!(trials.variant().is_err(), DoesNotApply);
    let (spec, cause) = (trials.facts.spec.clone(), "the new build is never seen to reconcile");
    let Upgraded { after, trace, .. } = upgraded(trials, spec.clone()).await?;
    if after.end == End::Ignored {
        return Expectation::ActedOn
            .but(trace, "the new build does nothing, not even for a new resource", cause)
            .into();
    }
    ensure!(after.is_at_rest(), DoesNotApply);
    // The loss of a Service does the least harm.
    let harm = |kind: &str| {
        ["Service", "ConfigMap", "ServiceAccount"].iter().position(|it| *it == kind).unwrap_or(3)
    };
    let keys = managed(trials, &after).into_iter().map(|entry| entry.key.clone());
    let probe = keys.filter(|key| key.kind != "Secret").min_by_key(|key| harm(&key.kind));
    let is_back = |earlier: &Trace, later: &Trace| {
        probe.as_ref().is_some_and(|key| later.last().snapshot.has_replaced(key, &earlier.last().snapshot))
    };
    let mut probed = trace.clone();
    if let Some(key) = &probe {
        probed = trials.then(&trace, Step::DeleteOwned(key.clone())).await?;
    }
    if is_back(&trace, &probed) {
        return Ok(Outcome::Passed);
    }

    // An operator that repairs nothing can only be seen to work on a new resource.
    let fresh = made(trials, Step::Apply(spec)).await?;
    if let End::Refused(message) = &fresh.last().end {
        return not_judged(
            "the server refuses a second resource, so nothing shows that the new build works",
            message,
        );
    }
    if let Some(key) = probe.as_ref().filter(|key| fresh.last().snapshot.get(key).is_some())
        && is_back(&fresh, &trials.then(&fresh, Step::DeleteOwned(key.clone())).await?)
    {
        return Expectation::Back(key.clone())
            .but(probed, "the new build makes it again only for a resource of its own", cause)
            .into();
    }
    Ok(Outcome::Passed)
}

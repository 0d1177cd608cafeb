//! Some value of a field changes an object or the status.

use anyhow::{Result, bail};
use regex::regex;
use serde_json::json;

use super::common::{changed, fresh, why_it_is_bad};
use crate::{
    manifest::ObjectKey,
    schema::{Purpose, Variant},
    trial::{
        CaseKind, Check, DoesNotApply, Expectation, Found, Observation, Outcome, Rules, Step, Trials, leaves,
    },
};

pub(super) const CHECK: Check = Check {
    name: "no_effect",
    about: "some value of the field changes an object or the status",
    decides: &[CaseKind::Field],
    also_in: &[],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let variant = trials.variant()?;
    if !matches!(variant.purpose, Purpose::Effect | Purpose::Fallback) {
        bail!(DoesNotApply);
    }
    let (fresh, trace) = (fresh(trials).await?.observations.remove(0), changed(trials, 3).await?);
    let (first, baseline) = (&trace.observations[0], trials.baseline()?.clone());
    if !fresh.is_at_rest() || why_it_is_bad(&fresh, first).is_some() {
        bail!(DoesNotApply);
    }
    let differs = |other: &Observation, rules| !first.snapshot.diff(&other.snapshot, rules).is_empty();
    let status = |seen: &Observation| leaves(&json!({"of": seen.resource["status"]}), &Rules::default());
    let follows = |after: &Observation| {
        // A status also changes by chance, so it must follow the field in both trials, and back.
        let (at_first, at_once, back) = (
            status(first),
            status(&fresh),
            trace.observations.get(2).filter(|it| it.is_at_rest()).map(status),
        );
        let shows = status(after).iter().any(|(path, value)| {
            at_first.get(path) != Some(value)
                && at_once.get(path) == Some(value)
                && back.as_ref().is_none_or(|back| back.get(path) == at_first.get(path))
        });
        let is_known = |key: &ObjectKey| {
            first.changed.contains(key)
                || first.snapshot.get(key).is_some()
                || first.resource["kind"] == *key.kind
        };
        shows
            || differs(after, &baseline.over_time)
            || !after.changed.iter().all(is_known)
            || !after.complaints.is_subset(&first.complaints)
    };
    if differs(&fresh, &baseline.across)
        || trace.observations.get(1).is_some_and(|after| after.is_at_rest() && follows(after))
    {
        return Ok(Outcome::Passed);
    }

    let evidence = trace.last().missing_application.as_ref().or(fresh.missing_application.as_ref());
    let is_for_pods = variant.must_have_effect
        && first.snapshot.has_workloads()
        && !fresh.changed.iter().any(|key| key.kind == "Job");
    let advice = match evidence {
        _ if is_for_pods && variant.path.is_of_the_main_pods() => None,
        // The pods of another component may be made only once the application runs.
        Some(evidence) => Some(format!("{evidence}, so the field may be for the running application")),
        None if is_for_pods
            || (variant.is_a_switch()
                && variant.path.parents().count() == 1
                && variant.path.of(&variant.to) == true) =>
        {
            None
        }
        None if variant.must_reach && is_dropped(trials, &variant, first).await? => None,
        None => Some("the field may need another one, or may matter only later".to_owned()),
    };
    let cause = if advice.is_some() {
        "a field changes nothing that can be seen".to_owned()
    } else {
        format!("{} changes nothing", variant.path)
    };
    let found = Expectation::Effect(variant.path.to_string()).but(
        trace.first(2),
        "nothing differs, after a change or in a new resource",
        cause,
    );
    Found { advice, ..found }.into()
}

/// Whether a marker reaches no object, although its section is in use and the other fields there are set too.
async fn is_dropped(trials: &mut Trials, variant: &Variant, first: &Observation) -> Result<bool> {
    let baseline = trials.baseline()?.clone();
    let is_in_use = variant.path.parents().all(|section| !section.of(&trials.facts.spec).is_null())
        || !baseline.created.snapshot.diff(&first.snapshot, &baseline.across).is_empty();
    // An operator may only read the object that a field names, and some texts are for people.
    let is_for_reading = variant.path.names_a_reference()
        || regex!("(?i)description|comment|note|display|ref$").is_match(variant.path.name());
    if !is_in_use || is_for_reading || first.snapshot.created().next().is_none() {
        return Ok(false);
    }
    let mut seen = Vec::new();
    for spec in [&variant.from, &variant.to] {
        let full =
            variant.siblings.iter().fold(spec.clone(), |spec, (path, value)| path.set(&spec, value.clone()));
        seen.push(trials.run(&[Step::Apply(full)]).await?.observations.remove(0));
    }
    let is_sound = |it: &Observation| {
        it.is_at_rest() && it.missing_application.is_none() && why_it_is_bad(it, first).is_none()
    };
    Ok(seen.iter().all(is_sound) && seen[0].snapshot.diff(&seen[1].snapshot, &baseline.across).is_empty())
}

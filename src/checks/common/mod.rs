//! The scenarios and the judgements that several checks share.

mod compare;
mod deletion;
mod disturb;
mod problems;
mod references;
pub(super) mod upgrade;

use anyhow::{Result, bail, ensure};
use serde_json::Value;

pub(super) use self::{
    compare::{lasting_differences, must_follow},
    deletion::{is_gone, leaves_nothing},
    disturb::{disturbed, ends_alike, writes_alike},
    problems::{WAITS, first_problem, first_problem_before},
    references::references,
};
pub(crate) use self::{problems::is_no_trial, references::wanted_keys};
use crate::{
    manifest::ObjectKey,
    schema::Purpose,
    trial::{DoesNotApply, End, Entry, Goal, Observation, Pods, Step, Target, Trace, Trials, not_judged},
};

/// The creation of the sample, on which the operator has acted.
pub(super) async fn created(trials: &mut Trials) -> Result<Trace> {
    let trace = trials.run(&[Step::Apply(trials.facts.spec.clone())]).await?;
    match &trace.last().end {
        End::Refused(message) => bail!("the server refuses the sample: {message}"),
        End::Ignored => not_judged("the operator does not act on the sample", "see is_acted_on"),
        End::Crash { text, .. } => not_judged("the operator crashes on the sample", text),
        _ => Ok(trace),
    }
}

/// The same, once the resource has had its time to become ready.
pub(super) async fn settled(trials: &mut Trials) -> Result<Trace> {
    let (mut trace, is_expected) = (created(trials).await?, trials.facts.ready.is_some());
    let may_get_ready =
        |last: &Observation| matches!(last.end, End::NotReady(..)) && last.missing_application.is_none();
    if may_get_ready(trace.last()) && (is_expected || trials.facts.pods == Pods::Real) {
        trace = trials.then(&trace, Step::Await(Goal::Ready)).await?;
    }
    match &trace.last().end {
        End::NotReady(key, why) if is_expected && may_get_ready(trace.last()) => {
            not_judged("the sample does not become ready", format_args!("{key}: {why}"))
        }
        _ => at_rest(trace.last()).map(|()| trace.clone()),
    }
}

/// A field's value in a new resource, which is then deleted.
pub(crate) async fn fresh(trials: &mut Trials) -> Result<Trace> {
    let deletes = trials.baseline()?.is_deletable && !trials.facts.is_confirming;
    trials
        .run(&Vec::from_iter(
            [Step::Apply(trials.variant()?.to)].into_iter().chain(deletes.then_some(Step::DELETE)),
        ))
        .await
}

/// The first `count` steps of: the resource is created without a field's value, gets it, and loses it again.
pub(super) async fn changed(trials: &mut Trials, count: usize) -> Result<Trace> {
    let variant = trials.variant()?;
    if !variant.purpose.is_a_change() {
        bail!(DoesNotApply);
    }
    let trace = trials
        .run(&[&variant.from, &variant.to, &variant.from].map(|spec| Step::Apply(spec.clone()))[..count])
        .await?;
    let first = &trace.observations[0];
    if let End::Refused(message) = &first.end {
        return not_judged("the server refuses the field's section", message);
    }
    at_rest(first)?;
    match why_it_is_bad(first, &trials.baseline()?.created) {
        Some(why) => not_judged("the operator cannot run with the field's section", why),
        None => Ok(trace),
    }
}

/// The spec that a check is about, and its creation: a field's first value, or else the sample.
pub(super) async fn subject(trials: &mut Trials) -> Result<(Value, Observation)> {
    match &trials.target {
        Target::Field(variant) if variant.purpose == Purpose::Effect => {
            let (spec, seen) = (variant.to.clone(), fresh(trials).await?.observations.remove(0));
            ensure!(
                seen.is_at_rest() && why_it_is_bad(&seen, &trials.baseline()?.created).is_none(),
                DoesNotApply
            );
            Ok((spec, seen))
        }
        Target::Sample | Target::Scenario(_) => {
            Ok((trials.facts.spec.clone(), created(trials).await?.last().clone()))
        }
        _ => bail!(DoesNotApply),
    }
}

/// The lasting objects that the operator has made for the resource, apart from pods, claims and those under `ignore`.
pub(super) fn managed<'a>(trials: &Trials, seen: &'a Observation) -> Vec<&'a Entry> {
    let is_managed = |entry: &&Entry| {
        (entry.is_owned_by(&seen.resource) || entry.key.name.contains(&ObjectKey::of(&seen.resource).name))
            && !matches!(
                &*entry.key.kind,
                "Job" | "Pod" | "PersistentVolumeClaim" | "ControllerRevision" | "Lease"
            )
            && !trials.facts.ignores(&entry.key)
    };
    seen.snapshot.created().filter(is_managed).collect()
}

/// Objects cannot be compared while they change. A crash is another check's to report.
pub(super) fn at_rest(seen: &Observation) -> Result<()> {
    match &seen.end {
        End::Crash { text, .. } => not_judged("the operator crashes", text),
        End::Overdue => not_judged(
            "the operator does not come to rest",
            "it or its pods were still at work at the deadline",
        ),
        _ => Ok(()),
    }
}

/// Why the operator need not follow a spec, given what it has made of it and of a `sound` one.
pub(super) fn why_it_is_bad(seen: &Observation, sound: &Observation) -> Option<String> {
    let lacks = |has: fn(&Observation) -> bool| has(sound) && !has(seen);
    match (seen.newly_unready(sound), seen.refused_writes.first().or(seen.reconcile_error.as_ref())) {
        (Some((key, why)), _) => Some(format!("{key} is not ready: {why}")),
        (_, Some(error))
            if sound.refused_writes.is_empty()
                && sound.reconcile_error.is_none()
                && seen.missing_application.is_none() =>
        {
            Some(error.clone())
        }
        _ if lacks(|it| it.snapshot.has_workloads())
            || lacks(|it| it.snapshot.created().next().is_some()) =>
        {
            Some("it makes no workload, so it probably rejects the spec".to_owned())
        }
        _ => None,
    }
}

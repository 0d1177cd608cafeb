//! The scenario of an upgrade: the previous build makes the resource, and the current one takes it over.

use anyhow::{Result, bail};
use regex::regex;
use serde_json::Value;

use super::why_it_is_bad;
use crate::trial::{Condition, Difference, End, Goal, Observation, Step, Trace, Trials, not_judged};

pub(in crate::checks) struct Upgraded {
    pub before: Observation,
    pub after: Observation,
    pub trace: Trace,
}

/// The spec with the field's value, or else the sample's.
pub(in crate::checks) fn own_spec(trials: &Trials) -> Value {
    trials.variant().map_or_else(|_| trials.facts.spec.clone(), |variant| variant.to)
}

/// A creation, once it has had its time to become ready.
pub(in crate::checks) async fn made(trials: &mut Trials, step: Step) -> Result<Trace> {
    let trace = trials.run(&[step]).await?;
    let is_on_its_way = matches!(trace.last().end, End::NotReady(..) | End::Overdue)
        && trace.last().missing_application.is_none();
    if is_on_its_way && trials.facts.baseline.is_none() {
        trials.then(&trace, Step::Await(Goal::Ready)).await
    } else {
        Ok(trace)
    }
}

pub(in crate::checks) async fn upgraded(trials: &mut Trials, spec: Value) -> Result<Upgraded> {
    let trace = made(trials, Step::ApplyWith(spec, Condition::Previous)).await?;
    let before = trace.last().clone();
    let obstacle = match (&before.end, &trials.facts.baseline) {
        // No cluster of a user can have this resource.
        (End::Refused(message), _) => {
            return not_judged("the server refuses it with the previous build", message);
        }
        (End::Crash { text, .. }, _) => Some(text.clone()),
        (End::Ignored, _) => Some("it does nothing".to_owned()),
        (End::Overdue, _) => Some("it does not come to rest".to_owned()),
        (_, Some(baseline)) => why_it_is_bad(&before, &baseline.created),
        (End::NotReady(key, why), None) if before.missing_application.is_none() => {
            Some(format!("{key} does not become ready: {why}"))
        }
        _ => None,
    };
    match obstacle {
        Some(why) if trials.facts.baseline.is_some() => {
            not_judged("the previous build cannot run with the value", why)
        }
        Some(why) => bail!("with the previous build, {why}"),
        None => {
            let trace = trials.then(&trace, Step::Upgrade).await?;
            Ok(Upgraded { before, after: trace.last().clone(), trace })
        }
    }
}

/// In the case of a field, the upgrade of the sample itself. What shows there is left to the sample's case.
pub(in crate::checks) async fn of_the_sample(trials: &mut Trials) -> Option<Upgraded> {
    trials.variant().ok()?;
    upgraded(trials, trials.facts.spec.clone()).await.ok()
}

/// Drops the differences that are among `usual`. A field may add an item to a list, so the index may be another.
pub(in crate::checks) fn without(mut all: Vec<Difference>, usual: &[Difference]) -> Vec<Difference> {
    let place = |it: &Difference| regex!(r"\[[^\]]*\]").replace_all(&it.path, "").into_owned();
    let is_alike = |one: &Difference, other: &Difference| {
        let has_moved =
            (&one.expected, &one.seen) == (&other.expected, &other.seen) && place(one) == place(other);
        one.object == other.object && (one.path == other.path || has_moved)
    };
    all.retain(|one| !usual.iter().any(|other| is_alike(one, other)));
    all
}

//! Two resources keep out of each other's way.

use anyhow::Result;
use itertools::Itertools;
use regex::regex;
use serde_json::json;

use super::common::at_rest;
use crate::{
    manifest::ObjectKey,
    tools::text,
    trial::{
        CaseKind, Check, Difference, End, Entry, Expectation, Goal, NEIGHBOUR, Neighbour, Observation,
        Outcome, Rules, Step, Trials, leaves, not_judged,
    },
};

pub(super) const CHECK: Check = Check {
    name: "neighbours",
    about: "two resources neither fight over an object nor harm each other when one is deleted",
    decides: &[CaseKind::Scenario("neighbours::same_namespace"), CaseKind::Scenario("neighbours::same_name")],
    also_in: &[],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let which =
        if trials.scenario().ends_with("same_name") { Neighbour::SameName } else { Neighbour::SameNamespace };
    let (spec, baseline) = (trials.facts.spec.clone(), trials.baseline()?.clone());
    let trace = trials.run(&[Step::Apply(spec.clone()), Step::AddNeighbour(which)]).await?;
    let [alone, both] = [&trace.observations[0], trace.last()].map(Observation::clone);
    let own = ObjectKey::of(&alone.resource);
    let copy =
        both.snapshot.0.iter().find(|it| it.key.kind == own.kind && alone.snapshot.get(&it.key).is_none());
    let turns_it_down = regex!("(?i)only one|singleton|one per|duplicate");
    let status = copy.map(|it| it.object["status"].to_string()).unwrap_or_default();
    match (&alone.end, &both.end) {
        (End::Ignored, _) => {
            return not_judged("the operator watches only one namespace", "it ignores the sample in another");
        }
        // An operator may serve only one resource, if it says so.
        (_, End::Refused(_)) => return Ok(Outcome::Passed),
        _ if both.looping.is_none() => at_rest(&both)?,
        _ => {}
    }
    // The copy is meant to share an object that its spec names.
    let (facts, values) = (trials.facts.clone(), leaves(&json!({"of": spec}), &Rules::exact()));
    let is_named = |name: &str| {
        let is_its_start =
            |text: &String| text.len() > 3 && name.starts_with(text) && !name.contains(&own.name);
        values.values().any(|text| (text == name && *text != own.name) || is_its_start(text))
    };
    let is_judged =
        |key: &ObjectKey| !facts.ignores(key) && (which == Neighbour::SameName || !is_named(&key.name));
    let fight = |key: &ObjectKey| format!("two resources share one {}", key.kind);
    if let Some(found) = both.looping.as_ref().filter(|it| alone.looping.is_none() && is_judged(&it.object)) {
        return Expectation::AtRest(found.object.clone()).but(trace, found, fight(&found.object)).into();
    }
    let mut taken = lost(alone.snapshot.diff(&both.snapshot, &baseline.over_time));
    taken.retain(|it| is_judged(&it.object));
    if let Some(cause) = taken.first().map(|it| fight(&it.object)) {
        return Expectation::Unchanged(taken).but(trace, "", cause).into();
    }
    if turns_it_down.is_match(&status) {
        return Ok(Outcome::Passed);
    }
    let has_a_fixed_port = regex!("(?i)(node|host)port|hostnetwork").is_match(&spec.to_string());
    let error = both.refused_writes.first().or(both.reconcile_error.as_ref());
    let is_sound_alone = alone.refused_writes.is_empty()
        && alone.reconcile_error.is_none()
        && both.missing_application.is_none();
    match error.filter(|_| is_sound_alone) {
        Some(error) if has_a_fixed_port || alone.snapshot.created().any(|it| !is_judged(&it.key)) => {
            return not_judged("the sample has a port or a name that only one resource can have", error);
        }
        Some(error) => {
            return Expectation::Reconciled
                .but(trace, error, "a second resource cannot be reconciled")
                .into();
        }
        None => {}
    }

    // The copy needs each object that the first has, under its own name or as one that they share.
    let counterpart = |entry: &Entry| match which {
        Neighbour::SameNamespace => {
            ObjectKey { name: entry.key.name.replace(&own.name, NEIGHBOUR), ..entry.key.clone() }
        }
        Neighbour::SameName => entry.in_other_namespace(),
    };
    let lasting =
        alone.snapshot.created().filter(|it| !it.runs_to_completion() && is_judged(&it.key)).collect_vec();
    let count =
        |seen: &Observation, kind: &str| seen.snapshot.created().filter(|it| it.key.kind == kind).count();
    let lacks = |entry: &&&Entry| {
        let key = counterpart(entry);
        both.snapshot.get(&key).is_none()
            && key != entry.key
            && count(&both, &key.kind) == count(&alone, &key.kind)
            && entry.key.name.starts_with(&own.name)
    };
    if let Some(key) = lasting.iter().find(lacks).map(|entry| counterpart(entry)) {
        return Expectation::Like("there for the copy too", vec![Difference::missing(key)])
            .but(trace, "", "a second resource does not get its objects")
            .into();
    }
    let is_shared = |entry: &&&Entry| {
        counterpart(entry) == entry.key && count(&both, &entry.key.kind) < 2 * count(&alone, &entry.key.kind)
    };
    let trace =
        trials.run(&[&trace.steps[..], &[Step::DELETE, Step::Await(Goal::Collected)]].concat()).await?;
    at_rest(trace.last())?;
    let (after, harm) = (&trace.last().snapshot, |key: &ObjectKey| {
        format!("deleting one resource harms a {} of another", key.kind)
    });
    let uid = |entry: &Entry| text(&entry.object["metadata"]["uid"]).to_owned();
    if let Some(entry) =
        lasting.iter().filter(is_shared).find(|it| after.get(&it.key).map(uid) != Some(uid(it)))
    {
        let (object, expected, seen) = (entry.key.clone(), Some(uid(entry)), after.get(&entry.key).map(uid));
        return Expectation::Unchanged(vec![Difference {
            object,
            path: ".metadata.uid".to_owned(),
            expected,
            seen,
        }])
        .but(trace, "Both resources use that object, and it went with the first.", fight(&entry.key))
        .into();
    }
    let mut harmed = both.snapshot.diff(after, &baseline.over_time);
    harmed.retain(|it| it.expected.is_some() && alone.snapshot.get(&it.object).is_none());
    match harmed.first().map(|it| harm(&it.object)) {
        Some(cause) => Expectation::Like("as the copy had them", harmed).but(trace, "", cause).into(),
        None => Ok(Outcome::Passed),
    }
}

/// An object that serves both may gain an owner or an entry. These are the differences in which it loses a word.
fn lost(all: Vec<Difference>) -> Vec<Difference> {
    let words = |text: &Option<String>| {
        regex!(r"[\w<>-]+")
            .find_iter(text.as_deref().unwrap_or_default())
            .map(|it| it.as_str().to_owned())
            .collect_vec()
    };
    let loses_one = |one: &&Difference| {
        let kept =
            all.iter().filter(|it| it.object == one.object).flat_map(|it| words(&it.seen)).collect_vec();
        words(&one.expected).iter().any(|word| !kept.contains(word))
    };
    all.iter().filter(loses_one).cloned().collect()
}

//! A resource whose Secret or ConfigMap is missing does not claim to be ready, and catches up when that comes.

use anyhow::Result;

use super::common::{at_rest, ends_alike, references};
use crate::trial::{CaseKind, Check, Condition, End, Expectation, Goal, Observation, Outcome, Step, Trials};

pub(super) const CHECK: Check = Check {
    name: "missing_reference",
    about: "without a Secret or a ConfigMap that it needs it is not ready, and once that is there it ends as usual",
    decides: &[CaseKind::Scenario("references::missing")],
    also_in: &[CaseKind::Field],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    for (spec, name, sound) in references(trials).await? {
        let mut trace = trials.run(&[Step::ApplyWith(spec, Condition::Without(name.clone()))]).await?;
        at_rest(trace.last())?;
        // An operator may generate what is missing, and a webhook may refuse the resource.
        let is_generated = trace.last().snapshot.created().any(|entry| {
            entry.key.name == name
                && matches!(&*entry.key.kind, "Secret" | "ConfigMap")
                && sound.snapshot.get(&entry.key).is_none_or(|it| it.origin != entry.origin)
        });
        if is_generated || trace.has_ended() {
            continue;
        }
        if trials.facts.is_confirming && false_claim(trials, trace.last(), &sound)?.is_some() {
            trace = trials.then(&trace, Step::Await(Goal::Change)).await?;
        }
        if let Some(seen) = false_claim(trials, trace.last(), &sound)? {
            return Expectation::NotReady
                .but(trace, seen, "it claims to be ready without a reference")
                .into();
        }
        let trace = trials.then(&trace, Step::CreateReference(name)).await?;
        at_rest(trace.last())?;
        let what = ["as if that had been there from the start", "after a reference came late"];
        if let found @ Outcome::Found(_) = ends_alike(trials, trace, &sound, what).await? {
            return Ok(found);
        }
    }
    Ok(Outcome::Passed)
}

/// What is amiss although the resource says that it is ready, and does not say what it lacks.
fn false_claim(trials: &Trials, seen: &Observation, sound: &Observation) -> Result<Option<String>> {
    let is_ready =
        trials.facts.readiness_of(&seen.resource).is_some_and(|ready| ready.check(&seen.resource).is_ok());
    let mut differences = sound.snapshot.diff(&seen.snapshot, &trials.baseline()?.across);
    // Without an optional object, a pod template lacks only its checksum.
    differences.retain(|it| !it.path.contains(".metadata.annotations."));
    let amiss = match (&seen.end, &sound.end) {
        (End::NotReady(key, why), End::Settled) => Some(format!("{key} is not ready: {why}")),
        _ if seen.complaints.is_subset(&sound.complaints) => differences.first().map(ToString::to_string),
        _ => None,
    };
    Ok(amiss.filter(|_| is_ready).map(|amiss| format!("it does, while {amiss}")))
}

//! Gives the checks of a case the values of a field, or of two.

use anyhow::Result;

use super::faults;
use crate::{
    checks::{fresh, is_no_trial, wanted_keys},
    schema::{FieldPath, Purpose, Schema, Variant},
    trial::{End, Judge, Observation, Target, not_judged},
};

/// An operator may name only the first key that it misses.
const ROUNDS_OF_KEYS: usize = 4;
const REFUSED: &str = "the server refuses each value; give some under `values`";

pub(super) async fn each_value(judge: &mut Judge<'_>, schema: &Schema, path: &FieldPath) -> Result<()> {
    let stored = judge.trials.baseline()?.created.resource["spec"].clone();
    let (mut refusal, mut has_tried, mut has_crashed, mut deleting) = (None, false, false, None);
    let mut keys = Default::default();
    for variant in schema.variants(path, &stored) {
        if variant.purpose == Purpose::Fallback && (has_crashed || judge.has_passed("no_effect")) {
            continue;
        }
        match create(judge, Variant { keys, ..variant }).await? {
            Err(message) => refusal = Some(message),
            Ok(created) => {
                (has_tried, has_crashed) = (true, has_crashed || matches!(created.end, End::Crash { .. }));
                judge.check().await?;
                deleting = deleting.or(faults::first_that_deletes(&judge.trials.traces));
            }
        }
        keys = judge.trials.variant()?.keys;
    }
    if let Some(trace) = deleting.filter(|_| keys.is_empty()) {
        faults::around_a_deletion(judge, &trace).await?;
    }
    match refusal {
        _ if has_tried => Ok(()),
        Some(message) => not_judged(REFUSED, message),
        None => not_judged("no other value is known; give some under `values`", path),
    }
}

pub(super) async fn pair(judge: &mut Judge<'_>, schema: &Schema, paths: &[FieldPath; 2]) -> Result<()> {
    let Some([both, one, other]) = schema.pair(paths, &judge.trials.baseline()?.created.resource["spec"])
    else {
        return not_judged("no other value is known; give some under `values`", &paths[0]);
    };
    if let Err(message) = create(judge, both).await? {
        return not_judged(REFUSED, message);
    }
    judge.check().await?;
    let keys = judge.trials.variant()?.keys;
    let alone =
        [one, other].map(|variant| Target::Field(Box::new(Variant { keys: keys.clone(), ..variant })));
    judge.unless_found_with(alone.into()).await
}

/// Turns to a variant and creates it, with the keys that the operator wants in made-up objects. The inner error is
/// the server's refusal of the value.
async fn create(judge: &mut Judge<'_>, mut variant: Variant) -> Result<Result<Observation, String>> {
    judge.trials.log(format_args!("try {}", variant.describe(&variant.to)));
    let (has_markers, mut round) = (variant.to.to_string().contains("\"explore-"), 0);
    loop {
        judge.trials.aim_at(Target::Field(Box::new(variant.clone()))).await?;
        let created = fresh(&mut judge.trials).await?.observations.remove(0);
        let of_a_write = created.refused_writes.iter().find(|message| is_no_trial(&judge.trials, message));
        if let Some(message) =
            if let End::Refused(message) = &created.end { Some(message) } else { of_a_write }
        {
            judge.trials.log(format_args!("the server refuses it: {message}"));
            return Ok(Err(message.clone()));
        }
        let is_sound =
            created.end == End::Settled && created.reconcile_error.is_none() && created.complaints.is_empty();
        let wanted = wanted_keys(&created);
        round += 1;
        if is_sound || !has_markers || wanted.is_subset(&variant.keys) || round > ROUNDS_OF_KEYS {
            return Ok(Ok(created));
        }
        judge.trials.log(format_args!("try again with the keys {wanted:?} in the objects that it names"));
        variant.keys.extend(wanted);
    }
}

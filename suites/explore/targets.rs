//! What each case of `explore` gives its checks to judge: the values of a field, or the writes after which to kill.

use anyhow::Result;

use crate::{
    checks::{fresh, is_no_trial},
    schema::{FieldPath, Purpose, Schema, chance},
    trial::{End, Judge, Step, Target, Trace, not_judged},
};

const MOST_AT_CREATION: usize = 30;
const MOST_AT_A_CHANGE: usize = 10;
/// So many changes are tried undisturbed, and the one with the most writes is interrupted.
const CANDIDATES: usize = 4;
/// The fields whose changes often take an operator several writes, in this order.
const PROMISING: [&str; 7] = ["replicas", "size", "version", "image", "tag", "spec", "resources"];

pub(super) async fn each_value(judge: &mut Judge<'_>, schema: &Schema, path: &FieldPath) -> Result<()> {
    let (stored, mut refusal, mut has_tried) =
        (judge.trials.baseline()?.created.resource["spec"].clone(), None, false);
    let mut has_crashed = false;
    for variant in schema.variants(path, &stored) {
        if variant.purpose == Purpose::Fallback && (has_crashed || judge.has_passed("no_effect")) {
            continue;
        }
        judge.trials.log(format_args!("try {}", variant.describe(&variant.to)));
        judge.trials.aim_at(Target::Field(variant));
        let created = fresh(&mut judge.trials).await?.observations.remove(0);
        let of_a_write = created.refused_writes.iter().find(|message| is_no_trial(&judge.trials, message));
        if let Some(message) =
            if let End::Refused(message) = &created.end { Some(message) } else { of_a_write }
        {
            judge.trials.log(format_args!("the server refuses it: {message}"));
            refusal = Some(message.clone());
            continue;
        }
        (has_tried, has_crashed) = (true, has_crashed || matches!(created.end, End::Crash { .. }));
        judge.check().await?;
    }
    match refusal {
        _ if has_tried => Ok(()),
        Some(message) => not_judged("the server refuses each value; give some under `values`", message),
        None => not_judged("no other value is known; give some under `values`", path),
    }
}

pub(super) async fn each_write_of_the_creation(judge: &mut Judge<'_>, schema: &Schema) -> Result<FieldPath> {
    let undisturbed = judge.trials.run(&[Step::Apply(schema.spec.clone())]).await?;
    each_write(judge, &undisturbed, MOST_AT_CREATION, schema.seed).await.map(|()| FieldPath::default())
}

pub(super) async fn each_write_of_a_change(judge: &mut Judge<'_>, schema: &Schema) -> Result<FieldPath> {
    let baseline = judge.trials.baseline()?.clone();
    let fields = schema.fields.iter().filter(|field| field.skip.is_none() && !field.path.needs_a_port());
    let first = fields.filter_map(|field| {
        schema.variants(&field.path, &baseline.created.resource["spec"]).into_iter().next()
    });
    let mut variants: Vec<_> = first.filter(|variant| variant.purpose == Purpose::Effect).collect();
    variants.sort_by_key(|variant| {
        let name = variant.path.to_string().to_lowercase();
        (
            variant.path.of(&schema.spec).is_null(),
            PROMISING.iter().position(|end| name.ends_with(end)).unwrap_or(usize::MAX),
        )
    });

    let mut best: Option<(FieldPath, Trace)> = None;
    for variant in variants.into_iter().take(CANDIDATES) {
        judge.trials.log(format_args!("count the writes for {}", variant.describe(&variant.to)));
        let trace = judge.trials.run(&[variant.from, variant.to].map(Step::Apply)).await?;
        let [before, after] = &trace.observations[..] else { continue };
        let is_usable = after.is_at_rest()
            && after.newly_unready(before).is_none()
            && !before.snapshot.diff(&after.snapshot, &baseline.over_time).is_empty();
        if is_usable && best.as_ref().is_none_or(|(_, best)| after.writes.len() > best.last().writes.len()) {
            best = Some((variant.path, trace));
        }
    }
    let Some((path, trace)) = best else {
        return not_judged("there is no change to interrupt", "the operator follows none that was tried");
    };
    each_write(judge, &trace, MOST_AT_A_CHANGE, schema.seed).await.map(|()| path)
}

/// Checks each write of the last step as a crash point, or `most` of them.
async fn each_write(judge: &mut Judge<'_>, undisturbed: &Trace, most: usize, seed: u64) -> Result<()> {
    let looping = judge.trials.baseline()?.created.looping.as_ref().map(|found| found.object.to_string());
    let mut points: Vec<_> = undisturbed.last().writes.iter().enumerate().collect();
    points.retain(|(_, point)| {
        point.occurrence == 1 || looping.as_ref().is_none_or(|name| !point.write.ends_with(name))
    });
    points.sort_by_key(|(_, point)| (point.occurrence, chance(seed, point)));
    points.truncate(most);
    points.sort_by_key(|(index, _)| *index);
    for (_, point) in points {
        judge.trials.aim_at(Target::CrashPoint(undisturbed.steps.clone(), point.clone()));
        judge.check().await?;
    }
    Ok(())
}

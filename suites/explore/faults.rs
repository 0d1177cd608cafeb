//! Picks the changes and the writes at which the operator meets a fault.

use anyhow::Result;

use crate::{
    config::FaultKind,
    operator::{Fault, WriteId},
    schema::{FieldPath, Schema, chance},
    trial::{Judge, Step, Target, Trace, not_judged},
};

/// A field, and the undisturbed trace of its change.
pub(super) type Change = (FieldPath, Trace);

/// So many changes are tried undisturbed, and the riskiest is disturbed.
const CANDIDATES: usize = 4;
/// The fields whose changes often take an operator several writes, in this order.
const PROMISING: [&str; 7] = ["replicas", "size", "version", "image", "tag", "spec", "resources"];

pub(super) async fn at_creation(judge: &mut Judge<'_>, schema: &Schema, kind: FaultKind) -> Result<()> {
    let undisturbed = judge.trials.run(&[Step::Apply(schema.spec.clone())]).await?;
    each_write(judge, &undisturbed, kind, if kind == FaultKind::Kill { 30 } else { 10 }, schema.seed).await
}

pub(super) async fn at_a_change(
    judge: &mut Judge<'_>,
    schema: &Schema,
    kind: FaultKind,
    trace: &Trace,
) -> Result<()> {
    each_write(judge, trace, kind, if kind == FaultKind::Kill { 10 } else { 5 }, schema.seed).await
}

/// Of a few changes, the one whose writes have the most deletions, and then the one with the most writes.
pub(super) async fn riskiest_change(judge: &mut Judge<'_>, schema: &Schema) -> Result<Option<Change>> {
    let baseline = judge.trials.baseline()?.clone();
    let fields = schema.fields.iter().filter(|field| field.skip.is_none() && !field.path.needs_a_port());
    let mut variants: Vec<_> = fields
        .filter_map(|field| schema.first_change(&field.path, &baseline.created.resource["spec"]))
        .collect();
    variants.sort_by_key(|variant| {
        let name = variant.path.to_string().to_lowercase();
        (
            variant.path.of(&schema.spec).is_null(),
            PROMISING.iter().position(|end| name.ends_with(end)).unwrap_or(usize::MAX),
        )
    });
    let risk = |trace: &Trace| {
        let writes = &trace.last().writes;
        (writes.iter().filter(|write| write.verb() == "delete").count(), writes.len())
    };
    let mut best: Option<Change> = None;
    for variant in variants.into_iter().take(CANDIDATES) {
        judge.trials.log(format_args!("count the writes for {}", variant.describe(&variant.to)));
        let trace = judge.trials.run(&[variant.from, variant.to].map(Step::Apply)).await?;
        let [before, after] = &trace.observations[..] else { continue };
        let is_usable = after.is_at_rest()
            && after.newly_unready(before).is_none()
            && !before.snapshot.diff(&after.snapshot, &baseline.over_time).is_empty();
        if is_usable && best.as_ref().is_none_or(|(_, best)| risk(&trace) > risk(best)) {
            best = Some((variant.path, trace));
        }
    }
    Ok(best)
}

/// The first change among these traces in which the operator deletes an object and then creates one.
pub(super) fn first_that_deletes(traces: &[Trace]) -> Option<Trace> {
    let changes = traces.iter().filter(|trace| trace.steps.iter().all(|step| matches!(step, Step::Apply(_))));
    let mut steps = changes.flat_map(|trace| (2..=trace.steps.len()).map(|count| trace.first(count)));
    steps.find(|trace| {
        let (before, after) = (&trace.observations[trace.steps.len() - 2], trace.last());
        let mut later = after.writes.iter().skip_while(|write| write.verb() != "delete");
        after.is_at_rest()
            && after.newly_unready(before).is_none()
            && later.any(|write| write.verb() == "create")
    })
}

/// What an operator holds only in memory between a deletion and a creation is lost if either is disturbed.
pub(super) async fn around_a_deletion(judge: &mut Judge<'_>, trace: &Trace) -> Result<()> {
    let mut writes = trace.last().writes.iter().skip_while(|write| write.verb() != "delete");
    let (deletion, creation) = (writes.next(), writes.find(|write| write.verb() == "create"));
    for (kind, write) in [(FaultKind::Kill, deletion), (FaultKind::ServerError, creation)] {
        if let Some(write) = write {
            disturb(judge, trace, kind, write).await?;
        }
    }
    Ok(())
}

/// Checks a fault at each write of the last step that can meet it, or at `most` of them.
async fn each_write(
    judge: &mut Judge<'_>,
    undisturbed: &Trace,
    kind: FaultKind,
    most: usize,
    seed: u64,
) -> Result<()> {
    let looping = judge.trials.baseline()?.created.looping.as_ref().map(|found| found.object.to_string());
    let (last, mut held) = (undisturbed.last(), Vec::new());
    let mut points: Vec<_> = last.writes.iter().enumerate().collect();
    points.retain(|(_, point)| {
        let of_kind = point.write.split(' ').nth(1).unwrap_or_default().to_lowercase();
        let can_meet_it = match kind {
            FaultKind::Conflict => point.verb() == "update",
            // A watch is held back from the first write to its kind on.
            FaultKind::HoldWatch => {
                let watched = last.watched.iter().map(|it| it.to_lowercase());
                let mut own = watched.filter(|it| of_kind == *it || of_kind == format!("{it}s"));
                own.next().filter(|it| !held.contains(it)).map(|it| held.push(it)).is_some()
            }
            _ => true,
        };
        can_meet_it
            && (point.occurrence == 1 || looping.as_ref().is_none_or(|name| !point.write.ends_with(name)))
    });
    if points.is_empty() {
        let why = if kind == FaultKind::HoldWatch {
            "to a kind that it watches"
        } else {
            "that can meet this fault"
        };
        return not_judged("the operator makes no write to disturb", format_args!("it makes none {why}"));
    }
    points.sort_by_key(|(_, point)| (point.occurrence, point.verb() != "delete", chance(seed, point)));
    points.truncate(most);
    points.sort_by_key(|(index, _)| *index);
    for (_, point) in points {
        disturb(judge, undisturbed, kind, point).await?;
    }
    Ok(())
}

async fn disturb(judge: &mut Judge<'_>, undisturbed: &Trace, kind: FaultKind, write: &WriteId) -> Result<()> {
    judge
        .trials
        .aim_at(Target::Fault(undisturbed.steps.clone(), Fault { kind, write: write.clone() }))
        .await?;
    judge.trials.traces.push(undisturbed.clone());
    judge.check().await
}

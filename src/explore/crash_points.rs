//! The cases that kill the operator after each of its writes.

use anyhow::Result;

use super::{
    alarm::{Alarm, Round, Seen},
    baseline::Baseline,
    plan::{FieldPath, Purpose, Variant, chance},
    settings::Check,
    trial::{Action, Step, Trials},
};
use crate::{
    case::{Context, Skip},
    operator::WriteId,
};

const MOST_AT_CREATION: usize = 30;
const MOST_AT_A_CHANGE: usize = 10;
/// So many changes are tried undisturbed, and the one with the most writes is interrupted.
const CANDIDATES: usize = 4;
/// The fields whose changes often take an operator several writes, in this order.
const PROMISING: [&str; 7] = ["replicas", "size", "version", "image", "tag", "spec", "resources"];

pub(super) async fn at_creation(cx: &Context, baseline: &Baseline) -> Result<(FieldPath, Round)> {
    let undisturbed = std::slice::from_ref(&baseline.created);
    Ok((
        FieldPath::default(),
        interrupt(cx, baseline, undisturbed, "creating the sample", MOST_AT_CREATION).await?,
    ))
}

pub(super) async fn at_a_change(cx: &Context, baseline: &Baseline) -> Result<(FieldPath, Round)> {
    let (trials, subject) = (&baseline.trials, &baseline.trials.subject);
    let paths = subject.fields.iter().filter(|field| field.skip.is_none() && !field.path.needs_a_port());
    let first = paths.filter_map(|field| {
        subject.variants(&field.path, &baseline.created.resource["spec"]).into_iter().next()
    });
    let mut variants: Vec<_> = first.filter(|variant| variant.purpose == Purpose::Effect).collect();
    variants.sort_by_key(|variant| {
        let name = variant.path.to_string().to_lowercase();
        (
            variant.path.of(subject.spec()).is_null(),
            PROMISING.iter().position(|end| name.ends_with(end)).unwrap_or(usize::MAX),
        )
    });

    let mut best: Option<(Variant, Vec<Step>)> = None;
    for variant in variants.into_iter().take(CANDIDATES) {
        cx.log(format_args!("count the writes for {}", variant.describe(&variant.to)));
        let steps =
            trials.run(cx, &[Action::Set(variant.from.clone()), Action::Set(variant.to.clone())]).await?;
        let [before, after] = &steps[..] else { continue };
        let is_usable = after.has_settled()
            && after.trouble.is_some() == before.trouble.is_some()
            && !before.state.differences(&after.state, &baseline.drift).is_empty();
        if is_usable && best.as_ref().is_none_or(|(_, steps)| after.writes.len() > steps[1].writes.len()) {
            best = Some((variant, steps));
        }
    }
    let (variant, steps) =
        best.ok_or_else(|| Skip("the operator follows none of the changes that were tried".to_owned()))?;
    let what = format!("following {}", variant.describe(&variant.to));
    Ok((variant.path, interrupt(cx, baseline, &steps, &what, MOST_AT_A_CHANGE).await?))
}

/// Repeats the undisturbed trial once for each write of its last step, or for `most` of them.
async fn interrupt(
    cx: &Context,
    baseline: &Baseline,
    undisturbed: &[Step],
    what: &str,
    most: usize,
) -> Result<Round> {
    let (trials, mut all) = (&baseline.trials, Round::default());
    let mut points: Vec<_> =
        undisturbed.last().into_iter().flat_map(|step| &step.writes).enumerate().collect();
    points.retain(|(_, point)| {
        point.occurrence == 1 || !trials.restless.iter().any(|title| point.write.ends_with(title))
    });
    points.sort_by_key(|(_, point)| (point.occurrence, chance(trials.subject.seed, point)));
    points.truncate(most);
    points.sort_by_key(|(index, _)| *index);
    for (_, point) in points {
        let attempt =
            |trials: Trials| async move { round(cx, baseline, &trials, undisturbed, point, what).await };
        all.add(attempt(trials.clone()).await?.confirmed(trials, attempt).await?);
    }
    Ok(all)
}

async fn round(
    cx: &Context,
    baseline: &Baseline,
    trials: &Trials,
    undisturbed: &[Step],
    point: &WriteId,
    what: &str,
) -> Result<Round> {
    cx.log(format_args!("kill the operator after {point}"));
    let (mut actions, mut round) =
        (Vec::from_iter(undisturbed.iter().map(|step| step.action.clone())), Round::default());
    if let Some(Action::Set(spec)) = actions.pop() {
        actions.push(Action::SetAndKill(spec, point.clone()));
    }
    let steps = Step::after_restarts(&trials.run(cx, &actions).await?);
    let Some((expected, step)) = undisturbed.last().zip(steps.last()).filter(|(_, step)| step.wait.was_cut)
    else {
        let why = format!("the operator did not make the write {point} again");
        // How often an operator updates one object depends on timing, so a later update is not a point of its own.
        match point.occurrence {
            1 => round.skipped.push((Check::CrashPoint, why)),
            _ => cx.log(why),
        }
        return Ok(round);
    };
    let differences = expected.state.differences(&step.state, &baseline.noise);
    let seen = match (&step.crash, &step.trouble) {
        (Some(crash), _) => Some(Seen::Crash(crash.clone())),
        _ if !differences.is_empty() => Some(Seen::Differences(differences)),
        (_, trouble) => trouble.clone().filter(|_| expected.trouble.is_none()).map(Seen::Trouble),
    };
    let claim = format!(
        "Killed after {point} while {what}, and restarted: the operator should end as it does undisturbed"
    );
    match seen {
        Some(seen) => round.alarms.push(Alarm::new(Check::CrashPoint, claim, seen, &steps)),
        None => round.passed.push(Check::CrashPoint),
    }
    Ok(round)
}

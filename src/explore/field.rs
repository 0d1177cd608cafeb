//! The case of one field: it runs the trials of each variant.

use anyhow::Result;

use super::{
    alarm::Round,
    baseline::Baseline,
    checks::Comparison,
    plan::{FieldPath, Purpose, Variant},
    settings::Check,
    trial::{Action, Step, Trials},
};
use crate::case::{Context, Skip};

pub(super) async fn explore(cx: &Context, baseline: &Baseline, path: &FieldPath) -> Result<Round> {
    let (trials, mut all) = (&baseline.trials, Round::default());
    for variant in trials.subject.variants(path, &baseline.created.resource["spec"]) {
        let has_had_effect = all.passed.contains(&Check::NoEffect)
            || all.alarms.iter().any(|alarm| alarm.check == Check::Crash);
        if variant.purpose == Purpose::Spare && has_had_effect {
            continue;
        }
        let variant = &variant;
        let attempt = |trials: Trials| async move { round(cx, baseline, &trials, variant).await };
        all.add(attempt(trials.clone()).await?.confirmed(trials, attempt).await?);
    }
    if all.passed.contains(&Check::NoEffect) {
        all.alarms.retain(|alarm| alarm.check != Check::NoEffect);
    }
    if all.alarms.is_empty() && all.passed.is_empty() && all.skipped.is_empty() {
        let why = all.refusal.map_or("no other value is known".to_owned(), |message| {
            format!("the server refuses each value, the last with: {message}")
        });
        return Err(Skip(format!("{why}; give some under `values`")).into());
    }
    Ok(all)
}

async fn round(cx: &Context, baseline: &Baseline, trials: &Trials, variant: &Variant) -> Result<Round> {
    cx.log(format_args!(
        "{} {}",
        if trials.pace.is_patient { "again, with longer waits:" } else { "try" },
        variant.describe(&variant.to)
    ));
    let [from, to] = [&variant.from, &variant.to].map(|spec| Action::Set(spec.clone()));
    let delete = baseline.is_deletable.then_some(Action::Delete);
    let fresh = trials.run(cx, &Vec::from_iter([to.clone()].into_iter().chain(delete))).await?;
    if let Some(message) = &fresh[0].refused {
        cx.log(format_args!("the server refuses it: {message}"));
        return Ok(Round { refusal: Some(message.clone()), ..Round::default() });
    }
    // A crash at the creation needs no second trial, unless the variant's own section may be its cause.
    let is_explained = fresh[0].crash.is_some() && variant.from == *trials.subject.spec();
    let changed = match variant.purpose == Purpose::Creation || is_explained {
        true => Vec::new(),
        false => trials.run(cx, &[from.clone(), to, from]).await?,
    };
    let judge = |fresh: &[Step], changed: &[Step]| Comparison { baseline, variant, fresh, changed }.judge();
    let round = judge(&fresh, &changed)
        .unless_mended_in(&judge(&Step::after_restarts(&fresh), &Step::after_restarts(&changed)));
    round.alarms.iter().for_each(|alarm| cx.log(format_args!("suspected: {}", alarm.check.name())));
    Ok(round)
}

//! The case of one field: it runs the trials of each variant.

use anyhow::Result;

use super::{
    alarm::Round,
    baseline::Baseline,
    checks::Comparison,
    plan::{FieldPath, Purpose, Variant},
    settings::Check,
    trial::{Action, Trials},
};
use crate::case::{Context, Skip};

pub(super) async fn explore(cx: &Context, baseline: &Baseline, path: &FieldPath) -> Result<Round> {
    let (trials, mut all, mut refusal) = (&baseline.trials, Round::default(), None);
    for variant in trials.subject.variants(path, &baseline.created.resource["spec"]) {
        let has_had_effect = all.passed.contains(&Check::NoEffect)
            || all.alarms.iter().any(|alarm| alarm.check == Check::Crash);
        if variant.purpose == Purpose::Spare && has_had_effect {
            continue;
        }
        if let Some(message) = trials.refusal_of(cx, &variant.to).await? {
            cx.log(format_args!("the server refuses {}: {message}", variant.describe(&variant.to)));
            refusal = Some(message);
            continue;
        }
        let variant = &variant;
        let attempt = |trials: Trials| async move { round(cx, baseline, &trials, variant).await };
        let round = attempt(trials.clone()).await?.confirmed(trials, attempt).await?;
        all.alarms.extend(round.alarms);
        all.passed.extend(round.passed);
        all.skipped.extend(round.skipped);
    }
    if all.passed.contains(&Check::NoEffect) {
        all.alarms.retain(|alarm| alarm.check != Check::NoEffect);
    }
    if all.alarms.is_empty() && all.passed.is_empty() && all.skipped.is_empty() {
        let why = refusal.map_or("no other value is known".to_owned(), |message| {
            format!("the server refuses each value, the last with: {message}")
        });
        return Err(Skip(format!("{why}; give some under `values`")).into());
    }
    Ok(all)
}

async fn round(cx: &Context, baseline: &Baseline, trials: &Trials, variant: &Variant) -> Result<Round> {
    cx.log(format_args!(
        "{} {}",
        if trials.pace.restarts { "again, with longer waits:" } else { "try" },
        variant.describe(&variant.to)
    ));
    let [from, to] = [&variant.from, &variant.to].map(|spec| Action::Set(spec.clone()));
    let delete = baseline.is_deletable.then_some(Action::Delete);
    let fresh = trials.run(cx, &Vec::from_iter([to.clone()].into_iter().chain(delete))).await?;
    // A crash at the creation needs no second trial, unless the variant's own section may be its cause.
    let is_explained = fresh[0].crash.is_some() && variant.from == *trials.subject.spec();
    let changed = match variant.purpose == Purpose::Creation || is_explained {
        true => Vec::new(),
        false => trials.run(cx, &[from.clone(), to, from]).await?,
    };
    let round = Comparison { baseline, variant, fresh: &fresh, changed: &changed }.judge();
    round.alarms.iter().for_each(|alarm| cx.log(format_args!("suspected: {}", alarm.check.name())));
    Ok(round)
}

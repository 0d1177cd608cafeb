//! A field's value lands in the setting that is named after that field, and not in that of its sibling.

use anyhow::{Result, bail};

use super::common::{at_rest, fresh};
use crate::{
    schema::MARKERS,
    trial::{
        CaseKind, Check, Difference, DoesNotApply, Expectation, Observation, Outcome, Rules, Step, Trials,
        VARIES, leaves,
    },
};

pub(super) const CHECK: Check = Check {
    name: "misplaced_value",
    about: "a field's value does not land in the place of another field's",
    decides: &[CaseKind::Field],
    also_in: &[],
    run: |trials| Box::pin(run(trials)),
};

/// One line of a ConfigMap, or a variable, an argument, a label or an annotation.
struct Setting {
    place: Difference,
    /// Its name or key, in lower case and without separators.
    name: String,
    line: String,
}

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let variant = trials.variant()?;
    let Some(marker) = variant.marker().filter(|it| variant.path.of(&variant.to) == it) else {
        bail!(DoesNotApply)
    };
    let (own, alone) = (plain(variant.path.name()), settings(&fresh(trials).await?.observations[0]));
    let places: Vec<_> = alone.iter().filter(|it| it.line.contains(marker)).collect();
    let texts = variant.siblings.iter().filter(|(_, value)| MARKERS.iter().any(|marker| value == marker));
    let has_all = |name: &str| places.iter().all(|it| it.name.ends_with(name) && !it.name.contains(&own));
    let Some((sibling, value)) =
        texts.into_iter().find(|(path, _)| !places.is_empty() && has_all(&plain(path.name())))
    else {
        return if places.is_empty() { bail!(DoesNotApply) } else { Ok(Outcome::Passed) };
    };
    // The field may only be the sibling's default. Then it has no setting of its own, or reaches that once both are set.
    let trace = trials.run(&[Step::Apply(sibling.set(&variant.to, value.clone()))]).await?;
    at_rest(trace.last())?;
    let both: Vec<_> = settings(trace.last())
        .into_iter()
        .filter(|it| it.name.ends_with(&own) && !it.name.ends_with(&plain(sibling.name())))
        .collect();
    let Some(wrong) = both.first().filter(|_| both.iter().all(|it| !it.line.contains(marker))) else {
        return Ok(Outcome::Passed);
    };
    let right = wrong.line.replace(value.as_str().unwrap_or_default(), marker);
    let expected = if right == wrong.line { format!("{VARIES}{marker}") } else { right };
    let difference =
        Difference { expected: Some(expected), seen: Some(wrong.line.clone()), ..wrong.place.clone() };
    let seen =
        format!("{sibling} was set to {value}. Alone, the value lands only in the setting of {sibling}.");
    let mut names = [variant.path.to_string(), sibling.to_string()];
    names.sort();
    Expectation::Like("given each value in its own setting", vec![difference])
        .but(trace, seen, format_args!("{} are mixed up", names.join(" and ")))
        .into()
}

fn settings(seen: &Observation) -> Vec<Setting> {
    let mut all = Vec::new();
    for entry in seen.snapshot.created() {
        for (path, text) in leaves(&entry.object, &Rules::default()) {
            let is_a_setting = [".data.", ".env[", ".args", ".command", ".labels.", ".annotations."]
                .iter()
                .any(|it| path.contains(it));
            for line in text
                .lines()
                .filter(|_| is_a_setting && !path.ends_with(".name") && entry.key.kind != "Secret")
            {
                let name = line
                    .trim_start()
                    .split_once(['=', ':', ' '])
                    .map_or(path.trim_end_matches(".value"), |(key, _)| key);
                let place =
                    Difference { object: entry.key.clone(), path: path.clone(), expected: None, seen: None };
                all.push(Setting { place, name: plain(name), line: line.to_owned() });
            }
        }
    }
    all
}

fn plain(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
}

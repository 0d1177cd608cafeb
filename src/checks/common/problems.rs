//! Finds the first step of a case's trials that has gone wrong in some way, if the case's own target is the cause.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::trial::{DoesNotApply, Observation, Rules, Step, Target, Trace, Trials, leaves};

pub(in crate::checks) const WAITS: &str = "the operator waits for an application, and none runs";

/// The shortest trace whose last step has a problem, with that problem.
pub(in crate::checks) fn first_problem<T>(
    trials: &Trials,
    problem: impl Fn(&Observation) -> Option<T>,
) -> Result<Option<(Trace, T)>> {
    let first_in = |trace: &Trace| {
        let mut all = trace.observations.iter().enumerate();
        all.find_map(|(index, seen)| Some((trace.first(index + 1), problem(seen)?)))
    };
    // The sample, the field's section and the undisturbed change have cases of their own.
    let is_a_control = |(trace, _): &(Trace, T)| match &trials.target {
        Target::Sample => false,
        Target::Field(variant) => {
            variant.from != trials.facts.spec && trace.steps == [Step::Apply(variant.from.clone())]
        }
        Target::CrashPoint(undisturbed, _) => undisturbed.starts_with(&trace.steps),
    };
    let found: Vec<_> = trials.traces.iter().filter_map(first_in).collect();
    let baseline = trials.facts.baseline.as_ref().filter(|_| !matches!(trials.target, Target::Sample));
    if trials.traces.is_empty()
        || found.iter().any(is_a_control)
        || baseline.is_some_and(|it| problem(&it.created).is_some())
    {
        bail!(DoesNotApply);
    }
    Ok(found.into_iter().min_by_key(|(trace, _)| trace.steps.len()))
}

/// Whether the server's message refuses a value that the runner has made up, as it would anywhere.
pub(crate) fn is_no_trial(trials: &Trials, message: &str) -> bool {
    let Target::Field(variant) = &trials.target else { return false };
    let values = |spec: &Value| leaves(&json!({"of": spec}), &Rules::exact());
    let of_the_sample = values(&trials.facts.spec);
    let mut ours = [&variant.to, &variant.from]
        .into_iter()
        .flat_map(values)
        .filter(|(path, value)| of_the_sample.get(path) != Some(value));
    let is_about_a_change =
        ["immutable", "may not change", "may not be changed", "updates to", "previous value"]
            .iter()
            .any(|it| message.contains(it));
    let is_named = |value: &str| {
        [format!("\"{value}\""), format!(": {value}:")].iter().any(|form| message.contains(form))
            || (value.len() > 6 && message.contains(value))
    };
    !is_about_a_change && ours.any(|(_, value)| !matches!(&*value, "true" | "false") && is_named(&value))
}

//! Finds the first step of a case's trials that has gone wrong in some way, if the case's own target is the cause.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::upgrade::own_spec;
use crate::trial::{Condition, DoesNotApply, Observation, Rules, Step, Target, Trace, Trials, leaves};

pub(in crate::checks) const WAITS: &str = "the operator waits for an application, and none runs";

/// The shortest trace whose last step has a problem, with that problem.
/// It passes over the steps that provoke errors, and those after them.
pub(in crate::checks) fn first_problem<T>(
    trials: &Trials,
    problem: impl Fn(&Observation) -> Option<T>,
) -> Result<Option<(Trace, T)>> {
    first_problem_before(trials, Step::provokes_errors, problem)
}

/// The same, for the steps of each trace that come before the first for which `ends` holds.
pub(in crate::checks) fn first_problem_before<T>(
    trials: &Trials,
    ends: fn(&Step) -> bool,
    problem: impl Fn(&Observation) -> Option<T>,
) -> Result<Option<(Trace, T)>> {
    let is_of_an_upgrade =
        trials.traces.iter().any(|trace| trace.steps[0].condition() == Some(&Condition::Previous));
    let first_in = |trace: &Trace| {
        // In an upgrade, only what begins with it is on trial.
        let start =
            if is_of_an_upgrade { trace.steps.iter().position(|step| *step == Step::Upgrade)? } else { 0 };
        if is_of_an_upgrade && trace.steps[0].spec() != Some(&own_spec(trials)) {
            return None;
        }
        let new_in = |seen: &Observation| match start.checked_sub(1).map(|index| &trace.observations[index]) {
            Some(before) => problem(&seen.without_problems_of(before)),
            None => problem(seen),
        };
        // A wait gives the step before it more time.
        (start..trace.steps.iter().position(ends).unwrap_or(trace.steps.len()))
            .filter(|index| !matches!(trace.steps.get(index + 1), Some(Step::Await(_))))
            .find_map(|index| Some((trace.first(index + 1), new_in(&trace.observations[index])?)))
    };
    let found: Vec<_> = trials.traces.iter().filter_map(first_in).collect();
    let is_at_creation =
        |spec: &Value| found.iter().any(|(trace, _)| trace.steps == [Step::Apply(spec.clone())]);
    // The sample, the field's section and the undisturbed change have cases of their own.
    let is_there_anyway = match &trials.target {
        Target::Sample | Target::Scenario(_) | Target::Crd { .. } => false,
        Target::Field(variant) => is_at_creation(&variant.from) && is_at_creation(&variant.to),
        Target::Fault(undisturbed, _) => found.iter().any(|(trace, _)| undisturbed.starts_with(&trace.steps)),
    };
    let baseline = trials.facts.baseline.as_ref().filter(|_| !matches!(trials.target, Target::Sample));
    if trials.traces.is_empty()
        || is_there_anyway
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
    // A map or a struct that the server prints may hold our value beside the operator's mistake.
    let refused = || ["value: ", "found: "].into_iter().flat_map(|mark| message.split(mark).skip(1));
    let is_named = |value: &str| {
        let is_refused = |rest: &str| match rest.strip_prefix('"').and_then(|rest| rest.split('"').next()) {
            Some(text) => text == value || (value.len() > 6 && text.contains(value)),
            None => rest.starts_with(&format!("{value}:")),
        };
        refused().any(is_refused)
            || (message.contains(" is forbidden: ") && value.len() > 6 && message.contains(value))
    };
    // Each field of a pair has a value that Kubernetes takes. It is the operator that has made duplicates of them.
    let is_of_a_pair = variant.second.as_ref().is_some_and(|path| path.of(&variant.to).is_string())
        && (message.contains("Duplicate value") || message.contains("must be unique"));
    !is_about_a_change
        && !is_of_a_pair
        && ours.any(|(_, value)| !matches!(&*value, "true" | "false") && is_named(&value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_of_our_own_value_is_no_trial() {
        let variant = json!({"path": ["a"], "from": {}, "to": {"a": "explore-1", "port": 0}, "purpose": "Effect", "must_have_effect": false});
        let facts = json!({"spec": {}, "ignore": [], "pods": "Simulated", "has_proxy": true, "operator_is_admin": false, "is_confirming": false});
        let trials =
            serde_json::from_value(json!({"facts": facts, "target": {"Field": variant}, "traces": []}))
                .unwrap();
        for (message, is_ours) in [
            (r#"spec.type: Unsupported value: "explore-1": supported values: "A""#, true),
            ("spec.ports[0].port: Invalid value: 0: must be between 1 and 65535", true),
            (r#"volumeMounts[0].name: Not found: "explore-1""#, true),
            (r#"spec.serviceName: Invalid value: "explore-1": field is immutable"#, false),
            (
                r#"labels: Invalid value: {"a":"explore-1"}: `selector` does not match template `labels`"#,
                false,
            ),
            ("spec.containers[0].image: Required value", false),
        ] {
            assert_eq!(is_no_trial(&trials, message), is_ours, "{message}");
        }
    }
}

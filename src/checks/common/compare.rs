//! Tells a change that the operator has ignored from one that it has reported, or that it cannot make yet.

use anyhow::{Result, bail};
use regex::regex;

use super::{WAITS, at_rest};
use crate::{
    operator::is_a_network_error,
    trial::{
        Difference, DoesNotApply, End, Expectation, Goal, Observation, Outcome, Rules, Step, Trace, Trials,
        not_judged,
    },
};

/// So many of an operator's timers are waited for in a row, while each brings it closer.
const TIMERS: usize = 3;

/// After the last step of `trace`, the objects must be like those of `expected`, which `what` names. It also passes
/// if the server has refused the step, or if the operator has said in the status or in an event that it cannot follow.
pub(in crate::checks) async fn must_follow(
    trials: &mut Trials,
    trace: Trace,
    expected: &Observation,
    what: &'static str,
    rules: &Rules,
) -> Result<Outcome> {
    let (last, updates_workloads) = (trace.last().clone(), trials.baseline()?.updates_workloads);
    if matches!(last.end, End::Refused(_)) {
        return Ok(Outcome::Passed);
    }
    at_rest(&last)?;
    let is_new = |said: &&String| {
        !expected.complaints.contains(*said) && !trace.observations[0].complaints.contains(*said)
    };
    // An operator that misses its application complains of that sooner or later, whatever has changed.
    let field = trials.variant().map(|variant| variant.path.name().to_lowercase()).ok();
    let is_a_report = |said: &&String| {
        !is_a_network_error(said)
            && (last.missing_application.is_none() || is_about_a_change(said, field.as_deref()))
    };
    let report = last.complaints.iter().filter(is_new).find(is_a_report);
    let has_grown_claims = last.changed.iter().any(|key| key.kind == "PersistentVolumeClaim");
    let differences = |seen: &Observation| {
        let mut all = expected.snapshot.diff(&seen.snapshot, rules);
        // Kubernetes does not let a claim template change, so an operator that follows a new size grows the claims.
        all.retain(|it| {
            !(has_grown_claims
                && it.path.starts_with(".spec.volumeClaimTemplates")
                && it.path.ends_with(".storage"))
        });
        all.retain(|it| {
            expected.looping.iter().chain(&seen.looping).all(|looping| looping.object != it.object)
        });
        all
    };
    let Some(example) = differences(&last).into_iter().next() else { return Ok(Outcome::Passed) };
    if !last.refused_writes.is_empty() {
        bail!(DoesNotApply);
    }
    if let Some(said) = report {
        trials.log(format_args!("the operator does not follow, and reports: {said}"));
        return Ok(Outcome::Passed);
    }

    // It has created each expected object with no application. It has not been seen to scale or remove one without it.
    let says_it_is_done = last.end == End::Settled
        && last.reconcile_error.is_none()
        && (last.resource["status"].is_null() || trials.facts.readiness_of(&last.resource).is_some());
    let may_wait = |it: &Difference| {
        let is_of_pods = it.object.is_a_workload() && (it.path == ".spec.replicas" || !updates_workloads);
        let is_a_removal =
            it.is_of_existence() && it.seen.is_some() && (it.object.is_a_workload() || !updates_workloads);
        last.missing_application.is_some()
            && (it.path == ".spec.replicas" || !says_it_is_done)
            && (is_of_pods || is_a_removal)
    };
    let judged =
        |seen: &Observation| Vec::from_iter(differences(seen).into_iter().filter(|it| !may_wait(it)));
    let (lasting, note) = lasting_differences(trials, &trace, judged).await?;
    match (lasting.first().map(Difference::cause), &last.missing_application) {
        (Some(cause), _) => Expectation::Like(what, lasting).but(trace, note, cause).into(),
        (None, Some(evidence)) if differences(&last).iter().any(may_wait) => {
            not_judged(WAITS, format_args!("{evidence}, and {example}"))
        }
        (None, _) => Ok(Outcome::Passed),
    }
}

/// Whether a complaint names the field, or says that a change or a value is not taken.
fn is_about_a_change(said: &str, field: Option<&str>) -> bool {
    let said = said.to_lowercase();
    let refusal = regex!(
        "immutable|(cannot|can't|may not) (be )?(chang|updat|modif)|(not ?|un)(supported|allowed)|ignor|invalid|forbid|reject"
    );
    refusal.is_match(&said) || field.is_some_and(|name| said.contains(name))
}

/// The differences that no timer of the operator will remove, and a note if a restart does. A restart costs little and
/// does all that a timer would, so only what it mends is waited for.
pub(in crate::checks) async fn lasting_differences(
    trials: &mut Trials,
    trace: &Trace,
    differences: impl Fn(&Observation) -> Vec<Difference>,
) -> Result<(Vec<Difference>, &'static str)> {
    let mut all = differences(trace.last());
    if all.is_empty() || !trials.facts.is_confirming {
        return Ok((all, ""));
    }
    // kopf keeps the time of its next attempt in the resource, so after an error a restart does not do what the timer would.
    let restarts = trials.facts.has_proxy && !trace.steps.iter().any(Step::provokes_errors);
    if restarts {
        let after = differences(trials.then(trace, Step::Restart).await?.last());
        let lasting: Vec<_> = all.iter().filter(|it| after.contains(it)).cloned().collect();
        if !lasting.is_empty() {
            return Ok((lasting, ""));
        }
    }
    let mut waited = trace.clone();
    for _ in 0..TIMERS {
        waited = trials.then(&waited, Step::Await(Goal::Change)).await?;
        let before = std::mem::replace(&mut all, differences(waited.last()));
        if all.is_empty() || all.len() >= before.len() {
            break;
        }
    }
    Ok((all, if restarts { "Only a restart of the operator mends it." } else { "" }))
}

//! The operator's reconciles end without an error.

use anyhow::Result;

use super::common::{WAITS, first_problem};
use crate::{
    operator::is_a_network_error,
    output::shorten,
    trial::{CaseKind, Check, End, Expectation, Observation, Outcome, Target, Trials, not_judged},
};

pub(super) const CHECK: Check = Check {
    name: "failing_reconcile",
    about: "the operator's reconciles do not keep failing",
    decides: &[],
    also_in: &[
        CaseKind::Lifecycle,
        CaseKind::Sample,
        CaseKind::Field,
        CaseKind::Fault,
        CaseKind::Scenario(""),
        CaseKind::Upgrade,
    ],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let sound = trials
        .facts
        .baseline
        .as_ref()
        .map(|baseline| &baseline.created)
        .filter(|_| matches!(trials.target, Target::Field(_)));
    let error = |seen: &Observation| {
        // An operator may reject a value, if it says so to its user, and may wait for pods that cannot run with it.
        let is_explained = sound.is_some_and(|sound| {
            seen.complaints.iter().any(|said| !sound.complaints.contains(said) && !is_a_network_error(said))
                || seen.newly_unready(sound).is_some_and(|(key, _)| key.is_a_workload())
        });
        let is_another_checks = !seen.refused_writes.is_empty() || matches!(seen.end, End::Crash { .. });
        seen.reconcile_error.clone().filter(|_| !is_explained && !is_another_checks)
    };
    let Some((trace, error)) = first_problem(trials, error)? else { return Ok(Outcome::Passed) };
    if let Some(evidence) = &trace.last().missing_application {
        return not_judged(
            WAITS,
            format_args!(
                "{evidence}. Its reconciles keep failing, so what they would do later is unchecked: {error}"
            ),
        );
    }
    let last_words = error
        .lines()
        .next()
        .and_then(|line| line.split_once("the last: "))
        .map_or(&*error, |(_, words)| words);
    let cause = format!("reconciles fail: {}", shorten(last_words, 120));
    Expectation::Reconciled.but(trace, format_args!("they keep failing: {error}"), cause).into()
}

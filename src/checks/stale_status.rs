//! `kubectl wait` and GitOps tools take a status whose `observedGeneration` is behind for one that is still to come.

use anyhow::Result;
use regex::regex;

use super::common::first_problem;
use crate::{
    tools::{items, text},
    trial::{CaseKind, Check, End, Expectation, Goal, Observation, Outcome, Step, Trials},
};

pub(super) const CHECK: Check = Check {
    name: "stale_status",
    about: "once the operator has followed a change, each observedGeneration in the status is the present one",
    decides: &[],
    also_in: &[CaseKind::Sample, CaseKind::Field],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let Some((trace, (path, seen))) = first_problem(trials, behind)? else { return Ok(Outcome::Passed) };
    // An operator may write its status on a timer.
    if trials.facts.is_confirming
        && trace.steps.last() != Some(&Step::Await(Goal::Change))
        && behind(trials.then(&trace, Step::Await(Goal::Change)).await?.last()).is_none()
    {
        return Ok(Outcome::Passed);
    }
    Expectation::Observed(path).but(trace, seen, "observedGeneration stays behind").into()
}

/// The JSONPath of an `observedGeneration` that is behind, and that in words.
fn behind(seen: &Observation) -> Option<(String, String)> {
    let (resource, status) = (&seen.resource, &seen.resource["status"]);
    // An operator that is paused, has failed or is not done has not observed the generation in that sense.
    let has_followed = seen.changed.iter().any(|key| resource["kind"] != *key.kind);
    let is_done = (seen.end == End::Settled || seen.has_a_stale_status())
        && seen.reconcile_error.is_none()
        && seen.refused_writes.is_empty();
    if !has_followed || !is_done || resource["metadata"]["deletionTimestamp"].is_string() {
        return None;
    }
    // A condition that is false, or that tells of something that happens once, may be left as it is.
    let lasts = |kind: &str| {
        !regex!("(?i)init|creat|bootstrap|install|provision|start|restor|upgrad|migrat").is_match(kind)
    };
    let conditions =
        items(&status["conditions"]).filter(|it| it["status"] == "True" && lasts(text(&it["type"])));
    let places = conditions.map(|it| {
        (
            format!(".status.conditions[?(@.type=={})]", it["type"]),
            format!("its condition {}", text(&it["type"])),
            it,
        )
    });
    let generation = resource["metadata"]["generation"].as_u64()?;
    [(".status".to_owned(), "its status".to_owned(), status)].into_iter().chain(places).find_map(
        |(path, name, holder)| {
            let observed = holder["observedGeneration"]
                .as_u64()
                .filter(|observed| (1..generation).contains(observed))?;
            Some((
                path + ".observedGeneration",
                format!("{name} has observedGeneration {observed}, and the generation is {generation}"),
            ))
        },
    )
}

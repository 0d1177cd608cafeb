//! Users also delete in the foreground, a whole namespace, a folder of manifests, and what they have just created.

use anyhow::Result;
use itertools::Itertools;

use super::common::{created, is_gone, leaves_nothing};
use crate::{
    config::FaultKind,
    operator::{Fault, WriteId},
    trial::{
        CaseKind, Check, Condition, Deletion, End, Entry, Expectation, Found, Observation, Outcome, Step,
        Trace, Trials, not_judged,
    },
};

pub(super) const CHECK: Check = Check {
    name: "deletion",
    about: "however it is deleted, it goes, and nothing of it stays or is made again",
    decides: &[
        CaseKind::Scenario("deletion::foreground"),
        CaseKind::Scenario("deletion::namespace"),
        CaseKind::Scenario("deletion::references_first"),
        CaseKind::Scenario("deletion::during_creation"),
    ],
    also_in: &[],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    if !trials.baseline()?.is_deletable {
        return not_judged("even a plain deletion does not end", "see explore::field::spec");
    }
    let (first, spec) = (created(trials).await?.last().clone(), trials.facts.spec.clone());
    let create = Step::Apply(spec.clone());
    let (when, scenarios) = match trials.scenario() {
        "deletion::foreground" => {
            ("in the foreground", vec![vec![create, Step::Delete(Deletion::Foreground)]])
        }
        "deletion::namespace" => {
            ("with its namespace", vec![vec![create, Step::Delete(Deletion::Namespace)]])
        }
        "deletion::references_first" => {
            ("after its references", vec![vec![create, Step::DeleteReferences, Step::DELETE]])
        }
        _ => {
            let writes = first.writes.iter().filter(|write| write.occurrence == 1).collect_vec();
            // The first writes tell whether the finalizer comes before what it must clean up.
            let chosen = [0, 1, writes.len() / 2, writes.len().saturating_sub(2)].into_iter().unique();
            let scenario = |write| {
                let pause = Condition::Fault(Fault { kind: FaultKind::Pause, write });
                vec![Step::ApplyWith(spec.clone(), pause), Step::DELETE]
            };
            (
                "during its creation",
                chosen.filter_map(|at| writes.get(at).copied().cloned()).map(scenario).collect(),
            )
        }
    };
    for steps in scenarios {
        let trace = trials.run(&steps).await?;
        if let Outcome::Found(found) = judge(trials, trace, &first).await? {
            return Found { cause: format!("{}, if it is deleted {when}", found.cause), ..*found }.into();
        }
    }
    Ok(Outcome::Passed)
}

async fn judge(trials: &mut Trials, trace: Trace, whole: &Observation) -> Result<Outcome> {
    if let End::Crash { text, .. } = &trace.last().end {
        return not_judged("the operator crashes", text);
    }
    // A reconcile that was under way may make an object once. Only one that has begun later makes it again and again.
    // A write is known by its object's name, which a whole creation may use in several namespaces.
    let copies =
        |write: &WriteId| whole.snapshot.created().filter(|entry| write.is_of(&entry.key)).count().max(1);
    let repeated = trace
        .last()
        .writes
        .iter()
        .filter(|write| write.verb() == "create" && write.occurrence > copies(write))
        .collect_vec();
    let is_made_again =
        |entry: &&Entry| !entry.runs_to_completion() && repeated.iter().any(|write| write.is_of(&entry.key));
    let again = trace.observations[0].snapshot.created().find(is_made_again).map(|entry| entry.key.clone());
    if let Some(key) = again {
        let seen = "the operator makes it each time that Kubernetes deletes it; does it look at the deletionTimestamp?";
        return Expectation::NotMadeAgain(key).but(trace, seen, "objects are made again").into();
    }
    match is_gone(&trace)? {
        Outcome::Passed => leaves_nothing(trials, trace).await,
        stays => Ok(stays),
    }
}

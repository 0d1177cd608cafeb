//! The operator watches what it owns, and repairs a deletion.

use anyhow::Result;

use super::common::{WAITS, at_rest, settled};
use crate::{
    manifest::ObjectKey,
    trial::{CaseKind, Check, Expectation, Outcome, Step, Trials, not_judged},
};

pub(super) const CHECK: Check = Check {
    name: "owned_objects_come_back",
    about: "each object that it owns is made again after a deletion",
    decides: &[CaseKind::Lifecycle],
    also_in: &[],
    run: |trials| Box::pin(run(trials)),
};

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let mut trace = settled(trials).await?;
    let first = trace.last().clone();
    let owned = first
        .snapshot
        .created()
        .filter(|entry| entry.is_owned_by(&first.resource) && !entry.runs_to_completion());
    let mut keys: Vec<_> = owned.map(|entry| entry.key.clone()).collect();
    keys.retain(|key| {
        !trials.facts.ignores(key) && !matches!(&*key.kind, "PersistentVolumeClaim" | "ControllerRevision")
    });
    if keys.is_empty() {
        return not_judged("the sample owns no lasting object", ObjectKey::of(&first.resource));
    }
    for key in keys {
        let before = trace.last().snapshot.clone();
        // An earlier deletion may have had the operator remove this one.
        if before.get(&key).is_none() {
            continue;
        }
        trace = trials.then(&trace, Step::DeleteOwned(key.clone())).await?;
        if !trace.last().snapshot.has_replaced(&key, &before) {
            at_rest(trace.last())?;
            // A reconcile that ends at a failed dial may never get as far as this object.
            if let Some((evidence, _)) =
                trace.last().missing_application.as_ref().zip(trace.last().reconcile_error.as_ref())
            {
                return not_judged(WAITS, format_args!("{evidence}, and {key} has not come back"));
            }
            let seen = "the operator has not made it again; does it watch that kind? If that is meant, list it under `ignore`";
            return Expectation::Back(key.clone())
                .but(trace, seen, format_args!("{} not made again", key.kind))
                .into();
        }
    }
    Ok(Outcome::Passed)
}

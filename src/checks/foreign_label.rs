//! Other controllers label objects too, and put a label back when it is removed. An operator that removes it fights them for ever.

use anyhow::Result;
use serde_json::json;

use super::common::{at_rest, created, managed};
use crate::trial::{
    CaseKind, Check, Difference, Edit, Entry, Expectation, Observation, Outcome, Step, Trials, not_judged,
};

pub(super) const CHECK: Check = Check {
    name: "foreign_label",
    about: "a label that someone else adds to its objects stays",
    decides: &[CaseKind::Scenario("drift::foreign_label")],
    also_in: &[],
    run: |trials| Box::pin(run(trials)),
};

const KEY: &str = "added-by-another-controller";

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let mut trace = created(trials).await?;
    let first = trace.last().clone();
    let edit = |entry: &&Entry| {
        let (pointer, value) = match entry.object["metadata"]["labels"].is_object() {
            true => (format!("/metadata/labels/{KEY}"), json!("yes")),
            false => ("/metadata/labels".to_owned(), json!({KEY: "yes"})),
        };
        Edit { object: entry.key.clone(), pointer, value }
    };
    let edits: Vec<_> = managed(trials, &first).iter().map(edit).collect();
    if edits.is_empty() {
        return not_judged("the sample owns no lasting object", "there is nothing to label");
    }
    let removed = |seen: &Observation| {
        let lacks_it = |edit: &&Edit| {
            seen.snapshot.get(&edit.object).is_some_and(|it| it.object["metadata"]["labels"][KEY].is_null())
        };
        let difference = |edit: &Edit| Difference {
            object: edit.object.clone(),
            path: format!(".metadata.labels.{KEY}"),
            expected: Some("yes".to_owned()),
            seen: None,
        };
        Vec::from_iter(edits.iter().filter(lacks_it).map(difference))
    };
    // A restart makes the operator look at the objects that it does not watch.
    for step in [Step::Edit(edits.clone())].into_iter().chain(trials.facts.has_proxy.then_some(Step::Restart))
    {
        trace = trials.then(&trace, step).await?;
        at_rest(trace.last())?;
        let differences = removed(trace.last());
        if !differences.is_empty() {
            let seen =
                "A controller that puts its label back and the operator would overwrite each other for ever.";
            return Expectation::Like("left with that label", differences)
                .but(trace, seen, "the labels of others are removed")
                .into();
        }
    }
    Ok(Outcome::Passed)
}

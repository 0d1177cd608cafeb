//! The operator repairs a field of its objects that someone has edited.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::common::{WAITS, at_rest, created, lasting_differences, managed};
use crate::trial::{
    CaseKind, Check, Difference, Edit, Entry, Expectation, Found, Observation, Outcome, Pods, Step, Trials,
    not_judged,
};

pub(super) const CHECK: Check = Check {
    name: "drift",
    about: "a field that the operator sets is repaired after an edit by hand",
    decides: &[CaseKind::Scenario("drift::fields")],
    also_in: &[],
    run: |trials| Box::pin(run(trials)),
};

const EDITED: &str = "edited-by-hand";

async fn run(trials: &mut Trials) -> Result<Outcome> {
    let (mut trace, baseline) = (created(trials).await?, trials.baseline()?.clone());
    let first = trace.last().clone();
    let mut outcome =
        not_judged("the sample has no object with a field to edit", "it owns none of the usual kinds");
    for entry in managed(trials, &first) {
        let mut repairs_another = false;
        for (pointer, value) in edits(entry, trials.facts.pods) {
            let path = pointer.split('/').take(3).take_while(|key| *key != "0").collect::<Vec<_>>().join(".");
            let (is_scaled, is_data) = (path == ".spec.replicas", path.starts_with(".data."));
            // The operator cannot know again what it has once generated.
            if (is_data && baseline.across.has_noise_at(&entry.key, ".data."))
                || (is_scaled && first.snapshot.is_autoscaled(&entry.key))
            {
                continue;
            }
            let (before, old) =
                (trace.last().snapshot.clone(), entry.object.pointer(&pointer).cloned().unwrap_or_default());
            trace = trials
                .then(&trace, Step::Edit(vec![Edit { object: entry.key.clone(), pointer, value }]))
                .await?;
            at_rest(trace.last())?;
            if trace.has_ended() {
                return outcome;
            }
            let is_edited = |it: &Difference| {
                it.object == entry.key && it.path.starts_with(if is_data { ".data." } else { &path })
            };
            let edited = |seen: &Observation| {
                before.diff(&seen.snapshot, &baseline.over_time).into_iter().filter(is_edited).collect()
            };
            let (differences, note) = lasting_differences(trials, &trace, edited).await?;
            let may_wait = trace.last().reconcile_error.is_some()
                || is_scaled
                || (entry.key.is_a_workload() && !baseline.updates_workloads);
            let Some(one) = differences.first() else {
                (repairs_another, outcome) = (true, outcome.or(Ok(Outcome::Passed)));
                continue;
            };
            // One replica is also what the server gives a workload whose operator leaves the number to others.
            if is_scaled && old == 1 && note.is_empty() && !is_from(&first.resource["spec"], &old) {
                continue;
            }
            if let Some(evidence) = trace.last().missing_application.as_ref().filter(|_| may_wait) {
                outcome = outcome.or_else(|_| not_judged(WAITS, format_args!("{evidence}, and {one}")));
                continue;
            }
            let cause = format!("{} not repaired", entry.key.kind);
            let found = Expectation::Like("as before", differences).but(trace.clone(), note, cause);
            if !repairs_another || !note.is_empty() || is_from(&first.resource["spec"], &old) {
                return found.into();
            }
            let advice = "the operator repairs another field of that object, and sets this one only once, to a value of its own";
            outcome = Found { advice: Some(advice.to_owned()), ..found }.into();
        }
    }
    outcome
}

/// Whether a text or a number of the spec is part of the value.
fn is_from(spec: &Value, value: &Value) -> bool {
    match spec {
        Value::Object(fields) => fields.values().any(|inner| is_from(inner, value)),
        Value::Array(items) => items.iter().any(|inner| is_from(inner, value)),
        Value::String(text) => text.len() > 1 && value.to_string().contains(text),
        _ => spec == value,
    }
}

/// Fields that no server fills in, each as a JSON pointer with another value.
fn edits(Entry { key, object, .. }: &Entry, pods: Pods) -> Vec<(String, Value)> {
    let first_of = |pointer: &str| {
        let key = object.pointer(pointer).and_then(Value::as_object).and_then(|map| map.keys().next());
        format!("{pointer}/{}", key.map_or("-".to_owned(), |key| key.replace('~', "~0").replace('/', "~1")))
    };
    let one_more = |field: &str| {
        (format!("/spec/{field}"), json!(object["spec"][field].as_u64().map(|number| number + 1)))
    };
    let image = ("/spec/template/spec/containers/0/image".to_owned(), json!(format!("example.com/{EDITED}")));
    let mut all = match &*key.kind {
        _ if key.is_a_workload() => {
            [one_more("replicas")].into_iter().chain((pods != Pods::Real).then_some(image)).collect()
        }
        "ConfigMap" => vec![(first_of("/data"), json!(EDITED))],
        "Secret" if object["type"] == "Opaque" => {
            vec![(first_of("/data"), json!(BASE64_STANDARD.encode(EDITED)))]
        }
        "Service" => vec![(first_of("/spec/selector"), json!(EDITED))],
        "Role" | "ClusterRole" => vec![("/rules/0/verbs".to_owned(), json!(["proxy"]))],
        "Ingress" => vec![("/spec/rules/0/host".to_owned(), json!(format!("{EDITED}.example.com")))],
        "CronJob" => vec![("/spec/schedule".to_owned(), json!("17 17 17 * *"))],
        _ => ["minAvailable", "maxUnavailable", "maxReplicas"].map(one_more).into(),
    };
    all.retain(|(pointer, value)| {
        object.pointer(pointer).is_some_and(|old| !old.is_object())
            && !value.is_null()
            && object["immutable"] != true
    });
    all
}

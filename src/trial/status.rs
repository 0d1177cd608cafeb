//! Reads what the status of a resource or a workload says.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

use super::{Rules, leaves};
use crate::{api::conditions::condition, operator::is_transient, output::shorten};

fn regex(text: &str) -> Regex {
    Regex::new(&format!("(?i-u){text}")).expect("it is fixed")
}

/// The types of conditions that say that the last reconcile has worked, that all is well, and the opposites.
static SUCCESS: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^(reconciled|synced|reconcil\w*(succe\w+|complete))$"));
static HEALTH: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(ready|available|valid|accepted|applied|uptodate|succe\w+)$"));
static FAILURE: LazyLock<Regex> = LazyLock::new(|| regex(r"^(\w*error|(reconcil\w*)?fail(ed|ure)|stalled)$"));
static COMPLAINT: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        "cannot|can't|immutable|not ?(supported|allowed|found)|unsupported|ignor|invalid|forbid|fail|error|refus|reject|degraded|warning|required|blocked",
    )
});

/// kopf ends each success with "0 failed", and others say "no errors".
fn is_a_complaint(text: &str) -> bool {
    COMPLAINT.is_match(
        &regex::regex!(r"(?i)\b(0|no|without) ?(fail|error|warning)|(fail|error|warning)\w*[:=] ?0\b")
            .replace_all(text, ""),
    )
}

/// The words with which an operator objects to a name, for the crate `regex` and for `grep -E`.
pub(crate) const ABOUT_A_NAME: &str = "name($|[^s])|too ?long|character|invalid|length";

/// Each condition of a resource, as in `Ready=False (Waiting: for its pods)`.
pub(crate) fn conditions(resource: &Value) -> Vec<String> {
    each_condition(resource).map(|(.., text)| text).collect()
}

fn each_condition(resource: &Value) -> impl Iterator<Item = (&str, bool, String)> {
    resource["status"]["conditions"].as_array().into_iter().flatten().map(|condition| {
        let [kind, status, reason, message] =
            ["type", "status", "reason", "message"].map(|key| condition[key].as_str().unwrap_or_default());
        let why =
            [reason, message].into_iter().filter(|text| !text.is_empty()).collect::<Vec<_>>().join(": ");
        let why = if why.is_empty() { why } else { format!(" ({})", shorten(&why, 300)) };
        (kind, status == "True", format!("{kind}={status}{why}"))
    })
}

/// The part of the status that says that the last reconcile has failed.
pub(super) fn failure(resource: &Value) -> Option<String> {
    let mut conditions = each_condition(resource);
    let failed = conditions.find(|(kind, is_true, text)| {
        if *is_true { &FAILURE } else { &SUCCESS }.is_match(kind) && !text.contains("=Unknown")
    });
    let phase = ["phase", "state"].into_iter().find_map(|key| {
        resource["status"][key]
            .as_str()
            .filter(|phase| FAILURE.is_match(phase))
            .map(|phase| format!("status.{key} is {phase}"))
    });
    failed.map(|(.., text)| text).or(phase)
}

/// All that the status says is wrong.
pub(super) fn complaints(resource: &Value) -> BTreeSet<String> {
    let conditions = each_condition(resource).filter(|(kind, is_true, text)| match is_true {
        true => is_a_complaint(text),
        false => HEALTH.is_match(kind) || SUCCESS.is_match(kind),
    });
    let others = leaves(&resource["status"], &Rules::default()).into_iter();
    let others = others.filter(|(path, value)| {
        !path.starts_with(".conditions")
            && (is_a_complaint(value) || (COMPLAINT.is_match(path) && !matches!(&**value, "0" | "false")))
    });
    conditions
        .map(|(.., text)| text)
        .chain(others.map(|(path, value)| format!("status{path}: {}", shorten(&value, 300))))
        .collect()
}

/// What an event says, if it reports a problem.
pub(super) fn complaint_in(event: &Value) -> Option<String> {
    let [kind, reason, message] =
        ["type", "reason", "message"].map(|key| event[key].as_str().unwrap_or_default());
    Some(format!("{kind} event {reason}: {}", shorten(message, 300)))
        .filter(|text| is_a_complaint(text) && !is_transient(text))
}

/// Whether a workload has all its pods, or a pod is ready or has ended. Any other object is.
pub(super) fn is_rolled_out(object: &Value) -> bool {
    let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
    let all_are = |wanted: &Value, counts: &[&str]| {
        status["observedGeneration"] == metadata["generation"]
            && counts.iter().all(|count| status[count].as_u64().unwrap_or(0) == wanted.as_u64().unwrap_or(0))
    };
    let strategy = &spec["updateStrategy"];
    // Here it is the operator that updates the pods, when it sees fit.
    let is_held = strategy["type"] == "OnDelete"
        || strategy["rollingUpdate"]["partition"].as_u64() > Some(0)
        || spec["paused"] == true;
    match object["kind"].as_str().unwrap_or_default() {
        "StatefulSet" | "Deployment" if is_held => all_are(&spec["replicas"], &["replicas", "readyReplicas"]),
        "StatefulSet" | "Deployment" => {
            all_are(&spec["replicas"], &["replicas", "readyReplicas", "updatedReplicas"])
        }
        "DaemonSet" => all_are(&status["desiredNumberScheduled"], &["numberReady"]),
        "Pod" => {
            metadata["deletionTimestamp"].is_null()
                && (matches!(status["phase"].as_str(), Some("Succeeded" | "Failed"))
                    || condition("Ready", "True")(object).is_ok())
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_condition_is_read_by_its_polarity() {
        for (kind, status, reason, fails, complains) in [
            ("ReconcileSuccess", "False", "NoWater", true, true),
            ("ReconcileError", "True", "", true, true),
            ("Ready", "False", "Rolling", false, true),
            ("Resized", "True", "ChangeIgnored", false, true),
            ("Error", "False", "NoError", false, false),
            ("Synced", "True", "2 succeeded; 0 failed", false, false),
            ("Synced", "True", "2 succeeded; 10 failed", false, true),
            ("Reconciling", "False", "Updated", false, false),
        ] {
            let resource =
                json!({"status": {"conditions": [{"type": kind, "status": status, "reason": reason}]}});
            assert_eq!(
                (failure(&resource).is_some(), !complaints(&resource).is_empty()),
                (fails, complains),
                "{kind}"
            );
        }
    }
}

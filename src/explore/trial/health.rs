//! Whether the pods of a trial run as they are meant to.

use serde_json::Value;

use crate::manifest::describe;

/// The kinds whose changes show that Kubernetes is still at work.
pub(super) const BUSY_KINDS: [&str; 7] =
    ["Pod", "StatefulSet", "Deployment", "ReplicaSet", "DaemonSet", "Job", "PersistentVolumeClaim"];

/// What is wrong with the first workload or pod that is not rolled out.
pub(super) fn trouble(objects: &[Value]) -> Option<String> {
    let mut troubled: Vec<_> = objects.iter().filter(|object| !is_rolled_out(object)).collect();
    troubled.sort_by_key(|object| object["kind"] == "Pod");
    troubled.first().map(|object| format!("{} is not ready", describe(object)))
}

fn is_rolled_out(object: &Value) -> bool {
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
        "Pod" => metadata["deletionTimestamp"].is_null() && status["phase"] != "Pending",
        _ => true,
    }
}

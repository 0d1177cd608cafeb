//! What a kubelet reports of a pod.

use anyhow::{Result, bail};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use serde_json::{Value, json};

use super::{
    nodes,
    requirements::{self, Waiting},
};
use crate::{
    api::{Kind, Server},
    tools::{items, text},
};

/// Makes a pod ready, completes it if it is a Job's, or removes it if it is terminating.
pub(super) async fn run(server: &Server, pod: &Value) -> Result<()> {
    let Some(node_address) = nodes::address_of(text(&pod["spec"]["nodeName"])) else { return Ok(()) };
    let (metadata, status) = (&pod["metadata"], &pod["status"]);
    let (name, namespace) = (text(&metadata["name"]), text(&metadata["namespace"]));
    let api = Kind::pod().api(server, Some(namespace));
    if metadata["deletionTimestamp"].is_string() {
        let same = Preconditions { uid: Some(text(&metadata["uid"]).to_owned()), resource_version: None };
        api.delete(name, &DeleteParams::default().grace_period(0).preconditions(same)).await?;
        return Ok(());
    }
    if matches!(text(&status["phase"]), "Succeeded" | "Failed") || is_running_as_specified(pod) {
        return Ok(());
    }
    let report = async |status: Value| {
        let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status});
        anyhow::Ok(api.patch_status(name, &PatchParams::default(), &Patch::Strategic(patch)).await.map(drop)?)
    };
    // A container that runs does not need its Secrets any more.
    if status["phase"] != "Running"
        && let Some(waiting) = requirements::first_unmet(server, pod).await?
    {
        if status["containerStatuses"][0]["state"]["waiting"]["message"] != waiting.message {
            report(waiting_status(pod, &waiting)).await?;
        }
        bail!("{}", waiting.message);
    }
    report(status_of(pod, &node_address)).await
}

fn waiting_status(pod: &Value, Waiting { reason, message }: &Waiting) -> Value {
    let container = |container: &Value| {
        json!({
            "name": container["name"], "image": container["image"], "imageID": "", "restartCount": 0, "ready": false,
            "state": {"waiting": {"reason": reason, "message": message}},
        })
    };
    let not_ready =
        json!({"type": "Ready", "status": "False", "reason": "ContainersNotReady", "message": message});
    json!({"conditions": [not_ready], "containerStatuses": items(&pod["spec"]["containers"]).map(container).collect::<Vec<_>>()})
}

fn is_running_as_specified(pod: &Value) -> bool {
    let images = |list| items(list).map(|container| &container["image"]);
    let ready = items(&pod["status"]["conditions"]).find(|condition| condition["type"] == "Ready");
    pod["status"]["phase"] == "Running"
        && ready.is_some_and(|ready| ready["status"] == passes_its_gates(pod))
        && images(&pod["spec"]["containers"]).eq(images(&pod["status"]["containerStatuses"]))
}

fn passes_its_gates(pod: &Value) -> &'static str {
    let is_true = |gate: &Value| {
        items(&pod["status"]["conditions"])
            .any(|condition| condition["type"] == gate["conditionType"] && condition["status"] == "True")
    };
    if items(&pod["spec"]["readinessGates"]).all(is_true) { "True" } else { "False" }
}

fn status_of(pod: &Value, node_address: &str) -> Value {
    let ends = items(&pod["metadata"]["ownerReferences"]).any(|owner| owner["kind"] == "Job");
    let now = format!("{:.0}", Timestamp::now());
    let started = pod["status"]["startTime"].as_str().unwrap_or(&now);
    // With no `containerID`, nothing asks for a log.
    let container = |container: &Value, has_ended: bool| {
        let ended = json!({"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": started, "finishedAt": now}});
        json!({
            "name": container["name"], "image": container["image"], "imageID": "", "restartCount": 0,
            "ready": !ends, "started": !has_ended,
            "state": if has_ended { ended } else { json!({"running": {"startedAt": started}}) },
        })
    };
    let inits = items(&pod["spec"]["initContainers"])
        .map(|init| container(init, ends || init["restartPolicy"] != "Always"));
    let mains = items(&pod["spec"]["containers"]).map(|main| container(main, ends));
    let (runs, is_ready) = if ends { ("False", "False") } else { ("True", passes_its_gates(pod)) };
    let conditions = [("Initialized", "True"), ("ContainersReady", runs), ("Ready", is_ready)]
        .map(|(kind, status)| json!({"type": kind, "status": status, "lastTransitionTime": now, "reason": null, "message": null}));

    // The resourceVersion is a number that no other pod has had. On loopback, an operator that dials its database
    // would reach one that runs on this machine. The kernel refuses a TCP connection to a multicast address.
    let [.., a, b, c] = text(&pod["metadata"]["resourceVersion"]).parse::<u64>().unwrap_or(0).to_be_bytes();
    let own = pod["status"]["podIP"]
        .as_str()
        .map_or_else(|| format!("239.{}.{b}.{c}", 128 + a % 127), str::to_owned);
    let address = if pod["spec"]["hostNetwork"] == true { node_address } else { &own };
    json!({
        "phase": if ends { "Succeeded" } else { "Running" },
        "conditions": conditions,
        "hostIP": node_address,
        "podIP": address,
        "podIPs": [{"ip": address}],
        "startTime": started,
        "initContainerStatuses": inits.collect::<Vec<_>>(),
        "containerStatuses": mains.collect::<Vec<_>>(),
    })
}

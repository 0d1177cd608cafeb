//! Short summaries of objects and events, for failure messages.

use std::fmt::Write;

use anyhow::Result;
use itertools::Itertools;
use k8s_openapi::api::core::v1::Event;
use kube::{Api, Client, ResourceExt, api::ListParams};
use serde::Serialize;
use serde_json::Value;

const MAX_LINES: usize = 8;

/// A "last seen" line for each object. Each starts with a line break, so it can be appended to a message.
pub(crate) fn last_seen<K: Serialize>(objects: &[K]) -> String {
    let mut text = String::new();
    for object in objects.iter().take(MAX_LINES) {
        let object = serde_json::to_value(object).unwrap_or_default();
        let facts = facts(&object);
        let facts = if facts.is_empty() { "no status".to_owned() } else { facts.join(", ") };
        let _ = write!(text, "\nlast seen: {}: {facts}", words(&[&object["metadata"]["name"]]));
    }
    if objects.len() > MAX_LINES {
        let _ = write!(text, "\nand {} more", objects.len() - MAX_LINES);
    }
    text
}

fn facts(object: &Value) -> Vec<String> {
    let (metadata, status) = (&object["metadata"], &object["status"]);
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let mut facts = Vec::new();
    if metadata["deletionTimestamp"].is_string() {
        facts.push("terminating".to_owned());
        facts.extend(
            items(&metadata["finalizers"]).iter().map(|name| format!("held by the finalizer {name}")),
        );
    }
    facts.extend(object["spec"]["nodeName"].as_str().map(|node| format!("on {node}")));
    for (key, value) in status.as_object().into_iter().flatten() {
        if !(value.is_object() || value.is_array() || key.ends_with("Time") || key == "qosClass") {
            facts.push(format!("{key}={}", words(&[value])));
        }
    }
    for condition in items(&status["conditions"]) {
        if condition["type"] == "Ready" || condition["message"].is_string() {
            let why = words(&[&condition["status"], &condition["reason"], &condition["message"]]);
            facts.push(format!("{}={why}", words(&[&condition["type"]])));
        }
    }
    for container in items(&status["containerStatuses"]) {
        let waiting = &container["state"]["waiting"];
        if waiting.is_object() {
            facts.push(words(&[&container["name"], &waiting["reason"], &waiting["message"]]));
        }
    }
    facts
}

fn words(values: &[&Value]) -> String {
    let word = |value: &&Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    values.iter().filter(|value| !value.is_null()).map(word).join(" ")
}

/// Why a pod cannot get one of its images, if it cannot.
pub(crate) fn pull_failure(pod: &Value) -> Option<String> {
    let lists = ["initContainerStatuses", "containerStatuses"].map(|list| pod["status"][list].as_array());
    lists.into_iter().flatten().flatten().find_map(|container| {
        let waiting = &container["state"]["waiting"];
        let reason = waiting["reason"].as_str()?;
        matches!(reason, "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName")
            .then(|| format!("{reason}: {}", words(&[&waiting["message"]])))
    })
}

/// The latest Warning events of a namespace, oldest first.
pub(crate) async fn warnings(client: &Client, namespace: &str) -> Result<Vec<String>> {
    let api = Api::<Event>::namespaced(client.clone(), namespace);
    let mut events = api.list(&ListParams::default().fields("type=Warning")).await?.items;
    events.sort_by_key(|event| event.last_timestamp.clone().or(event.creation_timestamp()));
    let line = |event: Event| {
        let about = event.involved_object;
        [about.kind, about.name, event.reason, event.message].into_iter().flatten().join(" ")
    };
    Ok(events.into_iter().tail(MAX_LINES).map(line).collect())
}

//! What a kubelet needs before it starts a pod's containers.

use std::{sync::LazyLock, time::Duration};

use anyhow::Result;
use regex::Regex;
use serde_json::Value;

use crate::{
    api::Server,
    tools::{items, text},
};

/// Why a pod's containers wait, in a kubelet's words.
#[derive(Debug, PartialEq)]
pub(super) struct Waiting {
    pub reason: &'static str,
    pub message: String,
}

/// A Secret or a ConfigMap that is not optional.
#[derive(Debug, PartialEq)]
struct Reference<'a> {
    kind: &'static str,
    name: &'a str,
    keys: Vec<&'a str>,
    is_volume: bool,
}

pub(super) async fn first_unmet(server: &Server, pod: &Value) -> Result<Option<Waiting>> {
    for Reference { kind, name, keys, is_volume } in references(pod) {
        let api = server.api_of("v1", kind, text(&pod["metadata"]["namespace"]), Duration::ZERO).await?;
        let message = match api.get_opt(name).await? {
            None => format!("{kind} {name} is not found"),
            Some(found) => {
                // A variable cannot come from a ConfigMap's `binaryData`.
                let is_in = |field: &str, key: &str| found.data[field].get(key).is_some();
                let has = |key: &str| is_in("data", key) || (is_volume && is_in("binaryData", key));
                let Some(key) = keys.iter().find(|key| !has(key)) else { continue };
                format!("{kind} {name} has no key {key}")
            }
        };
        let reason = if is_volume { "ContainerCreating" } else { "CreateContainerConfigError" };
        return Ok(Some(Waiting { reason, message }));
    }
    Ok(containers(pod).find_map(|container| mistake_in(container, pod)))
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["spec"]["initContainers"]).chain(items(&pod["spec"]["containers"]))
}

fn references(pod: &Value) -> Vec<Reference<'_>> {
    // A kubelet passes over a volume that no container mounts.
    let is_mounted = |volume: &&Value| {
        containers(pod)
            .flat_map(|container| items(&container["volumeMounts"]))
            .any(|mount| mount["name"] == volume["name"])
    };
    let volumes = items(&pod["spec"]["volumes"]).filter(is_mounted);
    let volumes = volumes.flat_map(|volume| items(&volume["projected"]["sources"]).chain([volume]));
    let variables = containers(pod).flat_map(|container| {
        items(&container["envFrom"]).chain(items(&container["env"]).map(|variable| &variable["valueFrom"]))
    });
    let mut found = Vec::new();
    for (holder, is_volume) in volumes.map(|it| (it, true)).chain(variables.map(|it| (it, false))) {
        for (field, source) in
            holder.as_object().into_iter().flatten().filter(|(_, source)| source["optional"] != true)
        {
            let kind = match field.as_str() {
                "secret" | "secretRef" | "secretKeyRef" => "Secret",
                "configMap" | "configMapRef" | "configMapKeyRef" => "ConfigMap",
                _ => continue,
            };
            let name = source["secretName"].as_str().unwrap_or(text(&source["name"]));
            let keys =
                items(&source["items"]).chain([source]).filter_map(|item| item["key"].as_str()).collect();
            found.push(Reference { kind, name, keys, is_volume });
        }
    }
    found
}

fn mistake_in(container: &Value, pod: &Value) -> Option<Waiting> {
    static IMAGE: LazyLock<Regex> = LazyLock::new(|| {
        let host = r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9a-fA-F:]+\])(?::\d+)?";
        let part = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*";
        Regex::new(&format!(
            r"(?-u)^(?:{host}/)?{part}(?:/{part})*(?::\w[\w.-]{{0,127}})?(?:@[a-z0-9]+:[0-9a-f]{{32,}})?$"
        ))
        .expect("the expression is fixed")
    });
    let (name, image) = (text(&container["name"]), text(&container["image"]));
    if !IMAGE.is_match(image) {
        let message = format!("{image:?} is not the name of an image");
        return Some(Waiting { reason: "InvalidImageName", message });
    }
    let setting =
        |key: &str| container["securityContext"].get(key).unwrap_or(&pod["spec"]["securityContext"][key]);
    (*setting("runAsNonRoot") == true && *setting("runAsUser") == 0).then(|| Waiting {
        reason: "CreateContainerConfigError",
        message: format!("the container {name} has runAsNonRoot, and runAsUser 0"),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_used_and_not_optional_is_needed() {
        let init = json!({"envFrom": [{"configMapRef": {"name": "all"}}, {"secretRef": {"name": "x", "optional": true}}]});
        let main = json!({"env": [{"valueFrom": {"secretKeyRef": {"name": "one", "key": "a"}}}], "volumeMounts": [{"name": "v"}]});
        let volumes = json!([
            {"name": "v", "projected": {"sources": [{"secret": {"name": "files", "items": [{"key": "b"}]}}]}},
            {"name": "unused", "secret": {"secretName": "x"}},
        ]);
        let pod = json!({"spec": {"initContainers": [init], "containers": [main], "volumes": volumes}});
        let found: Vec<_> = references(&pod).into_iter().map(|it| (it.kind, it.name, it.keys)).collect();
        assert_eq!(
            found,
            [("Secret", "files", vec!["b"]), ("ConfigMap", "all", vec![]), ("Secret", "one", vec!["a"])]
        );
    }

    #[test]
    fn a_container_that_no_runtime_would_create_waits() {
        let pod = json!({"spec": {"securityContext": {"runAsNonRoot": true}}});
        let waits = |image: &str, user: u32| {
            mistake_in(&json!({"image": image, "securityContext": {"runAsUser": user}}), &pod).is_some()
        };
        assert!(
            ["db", "Host.example:5000/a/b-c:v1.0_RC"].iter().all(|image| !waits(image, 1) && waits(image, 0))
        );
        assert!(["db:", ":1", "a/Db", "a//b", "db:1:2", "db:1+2"].iter().all(|image| waits(image, 1)));
    }
}

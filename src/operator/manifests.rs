//! What the runner changes in the operator's manifests before it applies them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::workload::is_workload;
use crate::config::Image;

/// Pods cannot run on a bare cluster, and nothing would answer behind a Service.
pub(super) fn works_without_pods(object: &Value) -> bool {
    let kind = object["kind"].as_str().unwrap_or_default();
    let calls_a_service = object["webhooks"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|hook| hook["clientConfig"]["service"].is_object());
    !(is_workload(object) || calls_a_service || matches!(kind, "APIService" | "Job" | "Pod"))
}

/// Puts namespaces and CRDs first and workloads last, and otherwise keeps the order.
pub(super) fn sort(objects: &mut [Value]) {
    objects.sort_by_key(|object| match object["kind"].as_str() {
        Some("Namespace" | "CustomResourceDefinition") => 0,
        _ if is_workload(object) => 2,
        _ => 1,
    });
}

/// The API version and the kind that a CRD brings.
pub(super) fn defined_kind(object: &Value) -> Option<(String, &str)> {
    let spec = object.get("spec").filter(|_| object["kind"] == "CustomResourceDefinition")?;
    let mut versions = spec["versions"].as_array().into_iter().flatten();
    let version = versions
        .find(|version| version["served"] == true)
        .map_or(&spec["version"], |version| &version["name"]);
    Some((format!("{}/{}", spec["group"].as_str()?, version.as_str()?), spec["names"]["kind"].as_str()?))
}

/// Makes a workload run the images that were just loaded, with `env` set.
///
/// `revision` stands for the builds and the manifests. It goes into the pod template, so that a
/// kept cluster restarts the operator when either has changed.
pub(super) fn adapt(object: &mut Value, loaded: &[Image], env: &BTreeMap<String, String>, revision: &str) {
    if !is_workload(object) {
        return;
    }
    let Some(template) = object.pointer_mut("/spec/template") else { return };

    for list in ["/spec/initContainers", "/spec/containers"] {
        let containers = template.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for container in containers.filter(|container| container.is_object()) {
            if loaded.iter().any(|image| image.is(&container["image"])) {
                // `latest` would otherwise be pulled from a registry.
                container["imagePullPolicy"] = json!("Never");
            }
            if !env.is_empty() {
                let mut variables = container["env"].as_array().cloned().unwrap_or_default();
                variables
                    .retain(|variable| variable["name"].as_str().is_none_or(|name| !env.contains_key(name)));
                variables.extend(env.iter().map(|(name, value)| json!({"name": name, "value": value})));
                container["env"] = json!(variables);
            }
        }
    }

    if let Some(metadata) = template.get_mut("metadata").and_then(Value::as_object_mut) {
        let mut annotations =
            metadata.get("annotations").and_then(Value::as_object).cloned().unwrap_or_default();
        annotations.insert("kind-e2e.local/revision".to_owned(), json!(revision));
        metadata.insert("annotations".to_owned(), json!(annotations));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_runs_the_loaded_build_with_the_given_variables() {
        let containers = json!([
            {"image": "op:latest", "env": [{"name": "A", "value": "old"}, {"name": "B", "value": "kept"}]},
            {"image": "sidecar:1"},
        ]);
        let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": containers}});
        let mut deployment =
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"template": template}});
        let loaded = [Image { name: "docker.io/library/op".into(), build: None, archive: None }];
        adapt(&mut deployment, &loaded, &[("A".into(), "new".into())].into(), "r1");

        let template = &deployment["spec"]["template"];
        assert_eq!(template["metadata"]["annotations"]["kind-e2e.local/revision"], "r1");
        let [operator, sidecar] = &template["spec"]["containers"].as_array().unwrap()[..] else { panic!() };
        assert_eq!(operator["imagePullPolicy"], "Never");
        assert_eq!(operator["env"], json!([{"name": "B", "value": "kept"}, {"name": "A", "value": "new"}]));
        assert_eq!(sidecar["imagePullPolicy"], Value::Null);
    }
}

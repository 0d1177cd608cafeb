//! What the runner changes in the operator's manifests before it applies them.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::workload::is_workload;
use crate::{
    config::Package,
    tools::{items, text},
};

/// Fits the objects to a bare cluster, where no pod runs and nothing answers behind a Service. Returns those
/// that it has removed or changed, as they were.
///
/// With `keeps_pods`, a plain Pod stays, since an operator may look its own up.
pub(super) fn hold_back(objects: &mut Vec<Value>, keeps_pods: bool) -> Vec<Value> {
    let mut held = Vec::new();
    objects.retain_mut(|object| {
        let calls_a_service = client_configs(object).iter().any(|client| client["service"].is_object());
        let needs_pods = is_workload(object)
            || matches!(object["kind"].as_str(), Some("APIService" | "Job"))
            || (object["kind"] == "Pod" && !keeps_pods);
        if !calls_a_service && !needs_pods {
            return true;
        }
        held.push(object.clone());
        // With a conversion that cannot be reached, the kind could not be read.
        let is_crd = object["kind"] == "CustomResourceDefinition";
        if is_crd {
            object["spec"]["conversion"] = json!({"strategy": "None"});
        }
        is_crd
    });
    held
}

/// How the API server reaches each webhook of a webhook configuration, or the conversion of a CRD.
pub(in crate::operator) fn client_configs(object: &mut Value) -> Vec<&mut Value> {
    let clients = match text(&object["kind"]) {
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => {
            let hooks = object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten();
            hooks.filter_map(|hook| hook.get_mut("clientConfig")).collect()
        }
        "CustomResourceDefinition" if object["apiVersion"] == "apiextensions.k8s.io/v1beta1" => {
            Vec::from_iter(object.pointer_mut("/spec/conversion/webhookClientConfig"))
        }
        "CustomResourceDefinition" => {
            Vec::from_iter(object.pointer_mut("/spec/conversion/webhook/clientConfig"))
        }
        _ => Vec::new(),
    };
    clients.into_iter().filter(|client| client.is_object()).collect()
}

/// Removes what `kubectl apply` ignores in an exported object, and a `caBundle` that is only a placeholder.
///
/// With a placeholder, a CRD is not served and a webhook looks as if it had its certificate. Applied again,
/// it would also replace the real one.
pub(super) fn tidy(object: &mut Value) {
    crate::manifest::drop_server_metadata(object);
    let is_real = |bundle: &Value| {
        let pem =
            bundle.as_str().and_then(|bundle| BASE64_STANDARD.decode(bundle.replace(['\r', '\n'], "")).ok());
        pem.is_some_and(|pem| String::from_utf8_lossy(&pem).contains("-----BEGIN"))
    };
    for client in client_configs(object).into_iter().filter_map(Value::as_object_mut) {
        client.retain(|key, value| key != "caBundle" || is_real(value));
    }
}

/// Namespaces and CRDs come first. After the workloads come webhooks, which would block what
/// follows until they answer, and then objects of the new kinds. Otherwise the order stays.
pub(super) fn sort(objects: &mut [Value]) {
    let defined: Vec<_> = objects.iter().filter_map(defined_kind).map(|(_, kind)| kind.to_owned()).collect();
    objects.sort_by_key(|object| match text(&object["kind"]) {
        "Namespace" | "CustomResourceDefinition" => 0,
        _ if is_workload(object) => 2,
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => 3,
        kind if defined.iter().any(|other| other == kind) => 4,
        _ => 1,
    });
}

/// The API version and the kind that a CRD defines.
pub(crate) fn defined_kind(object: &Value) -> Option<(String, &str)> {
    let spec = object.get("spec").filter(|_| object["kind"] == "CustomResourceDefinition")?;
    let served = items(&spec["versions"]).find(|version| version["served"] == true);
    let version = served.map_or(&spec["version"], |version| &version["name"]);
    Some((format!("{}/{}", spec["group"].as_str()?, version.as_str()?), spec["names"]["kind"].as_str()?))
}

/// Makes a workload run the package's images, with its `env` set.
///
/// `revision` is a hash of the builds and the manifests. It goes into the pod template, so that a
/// kept cluster restarts the operator when either has changed.
pub(super) fn adapt(object: &mut Value, package: &Package, are_loaded: bool, revision: &str) {
    let Package { images, replaced_images, env, .. } = package;
    let is_lasting = is_workload(object);
    let path = match object["kind"].as_str() {
        Some("Pod") => "",
        Some("CronJob") => "/spec/jobTemplate/spec/template",
        kind if is_lasting || kind == Some("Job") => "/spec/template",
        _ => return,
    };
    let Some(template) = object.pointer_mut(path) else { return };

    for list in ["/spec/initContainers", "/spec/containers"] {
        let containers = template.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for container in containers.filter(|container| container.is_object()) {
            if let Some(position) = replaced_images.iter().position(|image| image.is(&container["image"])) {
                container["image"] = json!(images[position].name.0);
            }
            if are_loaded && images.iter().any(|image| image.is(&container["image"])) {
                // `latest` would otherwise be pulled from a registry.
                container["imagePullPolicy"] = json!("Never");
            }
            if is_lasting && !env.is_empty() {
                let mut variables = container["env"].as_array().cloned().unwrap_or_default();
                variables
                    .retain(|variable| variable["name"].as_str().is_none_or(|name| !env.contains_key(name)));
                variables.extend(env.iter().map(|(name, value)| json!({"name": name, "value": value})));
                container["env"] = json!(variables);
            }
        }
    }

    if let Some(pod) = template.get_mut("spec").filter(|pod| are_loaded && is_lasting && pod.is_object()) {
        crate::operator::counters::mount(pod, package);
    }
    if let Some(metadata) = template.get_mut("metadata").and_then(Value::as_object_mut).filter(|_| is_lasting)
    {
        let mut annotations =
            metadata.get("annotations").and_then(Value::as_object).cloned().unwrap_or_default();
        annotations.insert("kind-e2e.local/revision".to_owned(), json!(revision));
        metadata.insert("annotations".to_owned(), json!(annotations));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Image, Overridable};

    #[test]
    fn a_workload_runs_the_loaded_build_with_the_given_variables() {
        let containers = json!([
            {"image": "op:latest", "env": [{"name": "A", "value": "old"}, {"name": "B", "value": "kept"}]},
            {"image": "sidecar:1"},
        ]);
        let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": containers}});
        let mut deployment =
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"template": template}});
        let image = |name: &str| Image { name: Overridable(name.to_owned()), ..Image::default() };
        let (images, replaced_images) = (vec![image("op:old")], vec![image("docker.io/library/op")]);
        let package = Package {
            images,
            replaced_images,
            env: [("A".into(), "new".into())].into(),
            ..Package::default()
        };
        adapt(&mut deployment, &package, true, "r1");

        let template = &deployment["spec"]["template"];
        assert_eq!(template["metadata"]["annotations"]["kind-e2e.local/revision"], "r1");
        let [operator, sidecar] = &template["spec"]["containers"].as_array().unwrap()[..] else { panic!() };
        assert_eq!([&operator["image"], &operator["imagePullPolicy"]], ["op:old", "Never"]);
        assert_eq!(operator["env"], json!([{"name": "B", "value": "kept"}, {"name": "A", "value": "new"}]));
        assert_eq!(sidecar["imagePullPolicy"], Value::Null);
    }
}

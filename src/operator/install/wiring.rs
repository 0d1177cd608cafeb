//! Checks from the manifests alone that the API server could reach each webhook in a real cluster.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{declared::Declared, manifests::client_configs, workload::is_workload};
use crate::{
    manifest::describe,
    tools::{items, text},
};

/// The annotations that ask cert-manager or OpenShift for a `caBundle`.
const INJECTED_BY: [&str; 6] = [
    "cert-manager.io/inject-ca-from",
    "cert-manager.io/inject-ca-from-secret",
    "cert-manager.io/inject-apiserver-ca",
    "certmanager.k8s.io/inject-ca-from",
    "service.beta.openshift.io/inject-cabundle",
    "service.alpha.openshift.io/inject-cabundle",
];

/// `objects` may be of any kinds. Only webhook configurations and CRDs with a conversion are checked.
pub(super) fn check(objects: &[Value], declared: &Declared) -> Result<()> {
    let calls = |object: &&Value| {
        object["webhooks"].is_array() || object["spec"]["conversion"]["strategy"] == "Webhook"
    };
    for object in objects.iter().filter(calls) {
        for client in
            client_configs(&mut object.clone()).into_iter().filter(|client| client["service"].is_object())
        {
            check_service(&client["service"], declared)
                .and_then(|()| check_ca(object, client, declared))
                .with_context(|| format!("{} could not work in a real cluster", describe(object)))?;
        }
    }
    Ok(())
}

fn check_service(called: &Value, declared: &Declared) -> Result<()> {
    let [namespace, name] = ["namespace", "name"].map(|key| text(&called[key]));
    let service = declared.find("Service", Some(namespace), name).with_context(|| {
        format!("it calls the Service {namespace}/{name}, and {}", declared.hint("Service"))
    })?;
    // The endpoints of such a Service are somebody else's to provide.
    let Some(selector) = service["spec"]["selector"].as_object() else { return Ok(()) };
    let port = called["port"].as_u64().unwrap_or(443);
    let entry = items(&service["spec"]["ports"]).find(|entry| entry["port"] == port).with_context(|| {
        let ports: Value = items(&service["spec"]["ports"]).map(|entry| entry["port"].clone()).collect();
        format!("it calls port {port} of the Service {name}, which has only the ports {ports}")
    })?;
    let near = declared.all().filter(|object| object["metadata"]["namespace"] == namespace);
    let pods = near.filter_map(|object| match object["kind"].as_str() {
        Some("Pod") => Some(object),
        _ => is_workload(object).then(|| &object["spec"]["template"]),
    });
    let selected: Vec<_> = pods
        .filter(|pod| selector.iter().all(|(key, value)| pod["metadata"]["labels"][key] == *value))
        .collect();
    ensure!(
        !selected.is_empty(),
        "the selector {} of the Service {name} matches no pod of the manifests",
        service["spec"]["selector"]
    );
    if let Some(target) = entry["targetPort"].as_str() {
        let containers = selected
            .iter()
            .flat_map(|pod| items(&pod["spec"]["containers"]).chain(items(&pod["spec"]["initContainers"])));
        ensure!(
            containers.flat_map(|container| items(&container["ports"])).any(|port| port["name"] == target),
            "the Service {name} leads to the port {target:?}, and no container of its pods has a port of that name"
        );
    }
    Ok(())
}

/// An injector, the operator itself or a hook may add the `caBundle` later, if it has the right to.
fn check_ca(object: &Value, client: &Value, declared: &Declared) -> Result<()> {
    let mut annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
    let resource = text(&object["kind"]).to_lowercase() + "s";
    ensure!(
        client["caBundle"].is_string()
            || annotations.any(|(key, _)| INJECTED_BY.contains(&key.as_str()))
            || declared.grants(&["update", "patch"], &resource),
        "it has no caBundle, no annotation asks for one, and no ClusterRole allows adding one"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANIFESTS: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: hooks}
webhooks: [{clientConfig: {caBundle: x, service: {namespace: op, name: 'hooks'}}}]
---
{apiVersion: v1, kind: Service, metadata: {name: hooks}, spec: {selector: {app: 'op'}, ports: [{port: 443, targetPort: 'https'}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: op}
spec: {template: {metadata: {labels: {app: op}}, spec: {containers: [{ports: [{name: https}]}]}}}";

    fn checked(text: &str) -> Result<()> {
        let (objects, mut declared) = (crate::manifest::objects(text)?, Declared::default());
        declared.add(&objects, "op");
        check(&objects, &declared)
    }

    #[test]
    fn each_break_between_a_webhook_and_its_pod_is_named() {
        checked(MANIFESTS).unwrap();
        for (right, wrong, cause) in [
            ("'hooks'", "other", "the Service op/other, and the manifests have op/hooks"),
            ("port: 443", "port: 80", "port 443 of the Service hooks, which has only the ports [80]"),
            ("'op'", "other", "matches no pod"),
            ("'https'", "other", "has a port of that name"),
            ("caBundle: x,", "", "no caBundle"),
        ] {
            let error = format!("{:#}", checked(&MANIFESTS.replace(right, wrong)).unwrap_err());
            assert!(error.contains(cause), "{wrong}: {error}");
        }
        let annotated = |key: &str| {
            let metadata = format!("metadata: {{name: hooks, annotations: {{{key}: op/a}}}}\nwebhooks");
            checked(
                &MANIFESTS
                    .replace("caBundle: x,", "")
                    .replace("metadata: {name: hooks}\nwebhooks", &metadata),
            )
        };
        assert!(
            annotated("cert-manager.io/inject-ca-from").is_ok()
                && annotated("cert-manager.io/inject-ca-form").is_err()
        );
    }

    #[test]
    fn an_operator_that_may_add_its_own_ca_needs_none_in_the_manifests() {
        let role = "{apiVersion: v1, kind: ClusterRole, metadata: {name: op}, rules: [{resources: [mutatingwebhookconfigurations], verbs: [patch]}]}";
        checked(&format!("{}\n---\n{role}", MANIFESTS.replace("caBundle: x,", ""))).unwrap();
    }
}

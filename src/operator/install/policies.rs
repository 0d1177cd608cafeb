//! Waiting for admission policies. The API server enforces a new one only after a second or so, and no
//! status says when.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::api::PostParams;
use serde_json::{Value, json};

use crate::{
    api::{Inventory, refusal},
    cluster::Cluster,
    deadline,
    tools::text,
};

/// If `objects` bind a policy, adds a policy of its own after them, and waits until that one is enforced.
pub(super) async fn wait_until_enforced(
    cluster: &Cluster,
    objects: &[Value],
    namespace: &str,
    limit: Duration,
) -> Result<()> {
    let is_binding = |object: &&Value| text(&object["kind"]).ends_with("AdmissionPolicyBinding");
    let Some(binding) = objects.iter().find(is_binding) else { return Ok(()) };
    let is_validating = binding["kind"] == "ValidatingAdmissionPolicyBinding";
    let version =
        if is_validating { binding["apiVersion"].clone() } else { json!("admissionregistration.k8s.io/v1") };
    // The name is new each time, because the server may still enforce the last one after it is deleted.
    let name = format!("kind-{}-{}", cluster.state.name, std::time::UNIX_EPOCH.elapsed()?.as_millis());
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "objectSelector": {"matchLabels": {&name: ""}}},
        "validations": [{"expression": "false"}],
    });
    let (server, inventory) = (&cluster.server, Inventory::of_package(&cluster.state.dir, "policy-check"));
    let check = async {
        let binding = json!({"policyName": name, "validationActions": ["Deny"]});
        for (kind, spec) in
            [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
        {
            let object =
                json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
            let api = server.api_of_object(&object, "", Duration::ZERO).await?;
            inventory.add(&server.create(&api, &object, limit).await?.0)?;
        }
        let api = server.api_of("v1", "ConfigMap", namespace, Duration::ZERO).await?;
        let sample = serde_json::from_value(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {&name: ""}}}),
        )?;
        let is_denied = || async {
            let dry_run = PostParams { dry_run: true, ..PostParams::default() };
            match api.create(&dry_run, &sample).await.map_err(Into::into) {
                // Another policy that denies the sample first is being enforced too.
                Err(error) if refusal(&error).is_some_and(|message| message.contains("AdmissionPolicy")) => {
                    Ok(())
                }
                created => created.and(Err(anyhow!("a policy that denies a ConfigMap lets it pass"))),
            }
        };
        deadline::retry(limit, Duration::from_millis(100), |_| true, is_denied).await
    };
    let checked = check.await.context("the admission policies are not enforced");
    checked.and(inventory.remove_unless(server, |_| false).await)
}

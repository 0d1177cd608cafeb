//! What a storage provisioner does for a claim.

use std::time::Duration;

use anyhow::Result;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::apply;
use crate::{api::Server, tools::text};

const PROVISIONER: &str = "kind-e2e.local/simulated";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

/// The class has the name of kind's own.
pub(super) async fn add_default_class(server: &Server) -> Result<()> {
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass",
        "metadata": {"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
        "provisioner": PROVISIONER,
        "allowVolumeExpansion": true,
    });
    apply(server, &class).await
}

/// The class binds claims at once, so the scheduler may see a pod a moment before its volume, and warn. kind's own
/// class would cause no such event, so the server drops it. The condition of a pod that stays pending still says why.
pub(super) async fn drop_scheduling_warnings(server: &Server) -> Result<()> {
    let (api_version, metadata) =
        ("admissionregistration.k8s.io/v1", json!({"name": "kind-e2e-simulated-volumes"}));
    if !server.serves(api_version, "ValidatingAdmissionPolicy").await? {
        return Ok(());
    }
    let events = json!({"apiGroups": ["events.k8s.io"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["events"]});
    let is_kept = "!has(object.note) || !object.note.contains('unbound immediate')";
    let policy = json!({"failurePolicy": "Ignore", "matchConstraints": {"matchPolicy": "Exact", "resourceRules": [events]}, "validations": [{"expression": is_kept}]});
    let binding = json!({"policyName": metadata["name"], "validationActions": ["Deny"]});
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
    {
        apply(server, &json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}))
            .await?;
    }
    Ok(())
}

/// Makes or expands the volume of a claim of any class. Kubernetes' own controller binds the two.
pub(super) async fn provide(server: &Server, claim: &Value) -> Result<()> {
    let (metadata, spec, status) = (&claim["metadata"], &claim["spec"], &claim["status"]);
    let (name, size) = (format!("pvc-{}", text(&metadata["uid"])), &spec["resources"]["requests"]["storage"]);
    let is_ours = spec["volumeName"].as_str().is_none_or(|bound| bound == name)
        && !text(&spec["storageClassName"]).is_empty();
    if !is_ours || metadata["deletionTimestamp"].is_string() || status["capacity"]["storage"] == *size {
        return Ok(());
    }
    // The class may be one that only the user's real clusters have.
    let classes = server.api_of("storage.k8s.io/v1", "StorageClass", "", Duration::ZERO).await?;
    let class =
        classes.get_opt(text(&spec["storageClassName"])).await?.map(|class| class.data).unwrap_or_default();
    if class["provisioner"] == "kubernetes.io/no-provisioner" || spec["selector"].is_object() {
        return Ok(());
    }
    if status["phase"] == "Bound" {
        return expand(server, claim, &name).await;
    }
    let volume = json!({
        "apiVersion": "v1", "kind": "PersistentVolume",
        "metadata": {"name": name, "annotations": {PROVISIONED_BY: PROVISIONER}},
        "spec": {
            "capacity": {"storage": size},
            "accessModes": spec["accessModes"],
            "storageClassName": spec["storageClassName"],
            "volumeMode": spec["volumeMode"],
            "claimRef": {"namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"]},
            "persistentVolumeReclaimPolicy": class["reclaimPolicy"].as_str().unwrap_or("Delete"),
            "hostPath": {"path": "/simulated"},
        },
    });
    // Once the volume exists, its reclaim policy is the operator's to change.
    let api = server.api_of_object(&volume, "", Duration::ZERO).await?;
    match server.create(&api, &volume, Duration::ZERO).await {
        Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.is_already_exists()) => {
            Ok(())
        }
        created => created.map(drop),
    }
}

async fn expand(server: &Server, claim: &Value, volume: &str) -> Result<()> {
    let size = json!({"capacity": {"storage": claim["spec"]["resources"]["requests"]["storage"]}});
    let params = PatchParams::default();
    let volumes = server.api_of("v1", "PersistentVolume", "", Duration::ZERO).await?;
    volumes.patch(volume, &params, &Patch::Merge(json!({"spec": size}))).await?;
    let claims = server.api_of_object(claim, "", Duration::ZERO).await?;
    let name = text(&claim["metadata"]["name"]);
    claims.patch_status(name, &params, &Patch::Merge(json!({"status": size}))).await?;
    Ok(())
}

/// Deletes a volume whose claim is gone, unless it is to be retained.
pub(super) async fn reclaim(server: &Server, volume: &Value) -> Result<()> {
    let metadata = &volume["metadata"];
    let is_due = volume["status"]["phase"] == "Released"
        && volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete";
    if is_due && metadata["annotations"][PROVISIONED_BY] == PROVISIONER {
        let api = server.api_of_object(volume, "", Duration::ZERO).await?;
        api.delete(text(&metadata["name"]), &Default::default()).await?;
    }
    Ok(())
}

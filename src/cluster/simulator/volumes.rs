//! What a storage provisioner does for a claim.

use std::time::Duration;

use anyhow::Result;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::text;
use crate::api::Server;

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

/// Makes or expands the volume of a claim of any class. Kubernetes' own controller binds the two.
pub(super) async fn provide(server: &Server, claim: &Value) -> Result<()> {
    let (metadata, spec, status) = (&claim["metadata"], &claim["spec"], &claim["status"]);
    let (name, size) = (format!("pvc-{}", text(&metadata["uid"])), &spec["resources"]["requests"]["storage"]);
    let is_ours = spec["volumeName"].as_str().is_none_or(|bound| bound == name)
        && !text(&spec["storageClassName"]).is_empty();
    if !is_ours || metadata["deletionTimestamp"].is_string() || status["capacity"]["storage"] == *size {
        return Ok(());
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
            "hostPath": {"path": "/simulated"},
        },
    });
    apply(server, &volume).await?;
    if status["phase"] == "Bound" {
        let expanded = Patch::Merge(json!({"status": {"capacity": {"storage": size}}}));
        let api = server.api_of_object(claim, "", Duration::ZERO).await?;
        api.patch_status(text(&metadata["name"]), &PatchParams::default(), &expanded).await?;
    }
    Ok(())
}

/// Deletes a volume whose claim is gone.
pub(super) async fn reclaim(server: &Server, volume: &Value) -> Result<()> {
    let metadata = &volume["metadata"];
    if volume["status"]["phase"] == "Released" && metadata["annotations"][PROVISIONED_BY] == PROVISIONER {
        let api = server.api_of_object(volume, "", Duration::ZERO).await?;
        api.delete(text(&metadata["name"]), &Default::default()).await?;
    }
    Ok(())
}

async fn apply(server: &Server, object: &Value) -> Result<()> {
    let api = server.api_of_object(object, "", Duration::ZERO).await?;
    server.apply(&api, object, Duration::ZERO).await.map(drop)
}

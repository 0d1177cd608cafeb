//! A bound claim with no storage behind it, for the suites that need one.

use anyhow::Result;
use kind_e2e::{Context, Value, conditions::has, json, k8s_openapi::api::core::v1::PersistentVolumeClaim};

/// Creates a 1 GiB volume from the fields in `spec`, binds the claim `data` to it, and returns its name.
pub(super) async fn bind_claim(cx: &Context, mut spec: Value) -> Result<String> {
    let (name, size, modes) = (cx.unique_name("volume"), json!({"storage": "1Gi"}), json!(["ReadWriteOnce"]));
    let class = spec["storageClassName"].as_str().unwrap_or_default().to_owned();
    spec["capacity"] = size.clone();
    spec["accessModes"] = modes.clone();
    // The volume is reserved from the start, so that no other case's claim binds it.
    spec["claimRef"] = json!({"namespace": cx.namespace(), "name": "data"});
    cx.apply(
        &json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}),
    )
    .await?;

    let spec = json!({"volumeName": name, "storageClassName": class, "accessModes": modes, "resources": {"requests": size}});
    cx.apply(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec})).await?;
    cx.wait::<PersistentVolumeClaim>("data").until(has(json!({"status": {"phase": "Bound"}}))).await?;
    Ok(name)
}

//! The `volumes` suite: protection, expansion, VolumeAttachments and read-only mounts.

use std::time::Duration;

use anyhow::{Result, bail};
use kind_e2e::{
    Case, Context, Mismatch, Suite, Value,
    conditions::{has, terminating},
    json,
    k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim},
    kube,
};

use super::claims::bind_claim;

const BETA_VERSIONS: &str = ">=1.10, <1.22";
const STABLE_VERSIONS: &str = ">=1.13";

/// Checks the guarantees around volumes that stateful operators lean on.
pub fn volumes() -> Suite {
    let changing = [
        Case::new("bound_volume_is_protected", bound_volume_is_protected)
            .about(
                "a bound PersistentVolume that is deleted stays, held by pv-protection, until its claim goes",
            )
            .needs_version(">=1.10"),
        Case::new("expansion_is_allowed", expansion_is_allowed)
            .about("a bound claim may ask for more if its class has allowVolumeExpansion")
            .needs_version(">=1.11"),
        Case::new("expansion_is_refused", expansion_is_refused)
            .about("without allowVolumeExpansion the request is forbidden, and the claim is unchanged")
            .needs_version(">=1.11"),
        Case::new("attachment_v1beta1", |cx| attachment_is_stored(cx, "v1beta1"))
            .about("a VolumeAttachment can be created, read and deleted as v1beta1")
            .needs_version(BETA_VERSIONS),
        Case::new("attachment_v1", |cx| attachment_is_stored(cx, "v1"))
            .about("a VolumeAttachment can be created, read and deleted as v1")
            .needs_version(STABLE_VERSIONS),
    ];
    Suite::new("volumes")
        .cases(changing.map(Case::cluster_wide))
        .case(
            Case::new("attachment_versions", attachment_versions)
                .about("VolumeAttachment is served as v1beta1 from 1.10 to 1.21, as v1 from 1.13, and not otherwise"),
        )
        .case(
            Case::new("api_volumes_are_read_only", api_volumes_are_read_only)
                .about("configMap, secret, downwardAPI and projected mounts are read-only, even with `readOnly: false`")
                .needs_version(">=1.9.4")
                .needs_kubelet(),
        )
}

async fn api_volumes_are_read_only(cx: Context) -> Result<()> {
    cx.apply_yaml(
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: source}, data: {file: greeter}}\n---\n\
         {apiVersion: v1, kind: Secret, metadata: {name: source}, stringData: {file: greeter}}",
    )
    .await?;
    let volumes = [
        json!({"name": "config", "configMap": {"name": "source"}}),
        json!({"name": "secret", "secret": {"secretName": "source"}}),
        json!({"name": "downward", "downwardAPI": {"items": [{"path": "file", "fieldRef": {"fieldPath": "metadata.name"}}]}}),
        json!({"name": "projected", "projected": {"sources": [{"configMap": {"name": "source"}}]}}),
        json!({"name": "scratch", "emptyDir": {}}),
    ];
    let folders = ["/config", "/secret", "/downward", "/projected", "/scratch"];
    let mounts = folders.map(|folder| json!({"name": folder[1..], "mountPath": folder, "readOnly": false}));
    let pod =
        cx.start_probe("greeter", json!({"volumes": volumes, "container": {"volumeMounts": mounts}})).await?;

    // As a control, the same command must be able to write to an emptyDir that is mounted the same way.
    pod.exec(&["touch", "/scratch/new"]).await?.success()?;
    for folder in &folders[..4] {
        let content = pod.exec(&["cat", &format!("{folder}/file")]).await?.success()?;
        Mismatch::unless(content == "greeter", format!("{folder}/file holds {content:?}"))?;
        let write = pod.exec(&["touch", &format!("{folder}/new")]).await?;
        let is_refused = write.code != 0 && write.stderr.contains("Read-only file system");
        Mismatch::unless(is_refused, format!("writing to {folder} gave {}: {:?}", write.code, write.stderr))?;
    }
    Ok(())
}

async fn bound_volume_is_protected(cx: Context) -> Result<()> {
    let name = bind_claim(&cx, json!({"hostPath": {"path": "/unused"}})).await?;
    let is_held = has(json!({"metadata": {"finalizers": ["kubernetes.io/pv-protection"]}}));
    cx.wait::<PersistentVolume>(&name).until(&is_held).await?;

    cx.delete::<PersistentVolume>(&name).await?;
    let stays_held = |volume: &PersistentVolume| terminating()(volume).and(is_held(volume));
    cx.wait::<PersistentVolume>(&name).stays(stays_held, Duration::from_secs(3)).await?;
    cx.delete::<PersistentVolumeClaim>("data").await?;
    cx.wait::<PersistentVolume>(&name).gone().await
}

async fn expansion_is_allowed(cx: Context) -> Result<()> {
    bind_claim_of_class(&cx, true).await?;
    Ok(has(request("2Gi"))(&cx.patch::<PersistentVolumeClaim>("data", request("2Gi")).await?)?)
}

async fn expansion_is_refused(cx: Context) -> Result<()> {
    bind_claim_of_class(&cx, false).await?;
    let Err(error) = cx.patch::<PersistentVolumeClaim>("data", request("2Gi")).await else {
        bail!(Mismatch::new("the larger request was accepted"));
    };
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) if status.is_forbidden() && status.message.contains("resize") => {}
        _ => return Err(error),
    }
    Ok(has(request("1Gi"))(&cx.get::<PersistentVolumeClaim>("data").await?)?)
}

async fn attachment_versions(cx: Context) -> Result<()> {
    for (version, range) in [("v1beta1", BETA_VERSIONS), ("v1", STABLE_VERSIONS)] {
        let served = cx.serves(&format!("storage.k8s.io/{version}"), "VolumeAttachment").await?;
        let expected = cx.server_version().is_in(range)?;
        Mismatch::unless(
            served == expected,
            format!("served as {version}: expected {expected}, saw {served}"),
        )?;
    }
    Ok(())
}

async fn attachment_is_stored(cx: Context, version: &'static str) -> Result<()> {
    let spec = json!({"attacher": "none.example.com", "nodeName": "nowhere", "source": {"persistentVolumeName": "none"}});
    let attachment = cx
        .apply(&json!({
            "apiVersion": format!("storage.k8s.io/{version}"),
            "kind": "VolumeAttachment",
            "metadata": {"name": cx.unique_name("attachment")},
            "spec": spec,
        }))
        .await?;
    cx.wait_object(&attachment)
        .await?
        .until(has(json!({"spec": spec, "status": {"attached": false}})))
        .await?;
    cx.delete_object(&attachment).await?;
    cx.wait_object(&attachment).await?.gone().await
}

/// No driver is behind the class, so a larger request is recorded and the volume never grows.
async fn bind_claim_of_class(cx: &Context, expandable: bool) -> Result<()> {
    let class = cx.unique_name("class");
    cx.apply(&json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": class},
        "provisioner": "none.example.com",
        "allowVolumeExpansion": expandable,
    }))
    .await?;
    let source = json!({"driver": "none.example.com", "volumeHandle": class});
    bind_claim(cx, json!({"storageClassName": class, "csi": source})).await.map(drop)
}

fn request(size: &str) -> Value {
    json!({"spec": {"resources": {"requests": {"storage": size}}}})
}

//! How a node's status follows a fault.

use std::time::Duration;

use anyhow::Result;
use kind_e2e::{
    Context, Mismatch,
    conditions::{condition, has, ready},
    json,
    k8s_openapi::api::core::v1::{Node, Pod},
    kube::{Api, ResourceExt, api::ListParams},
};

use super::condition_of;

const ATTACH: &str = "volumes.kubernetes.io/controller-managed-attach-detach";
const FILLER: &str = "/var/kind-e2e-filler";
const GIB: u64 = 1 << 30;

pub(super) async fn stopped_runtime_is_reported(cx: Context) -> Result<()> {
    let node = cx.some_node().await?;
    let before = condition_of(&cx.wait::<Node>(node.name()).until(ready()).await?, "Ready");
    let fault = node.stop_runtime().await?;

    let after =
        condition_of(&cx.wait::<Node>(node.name()).until(condition("Ready", "False")).await?, "Ready");
    has(json!({"reason": "KubeletNotReady"}))(&after)?;
    let message = after["message"].as_str().unwrap_or_default();
    Mismatch::unless(
        message.contains("runtime"),
        format!("the message does not name the runtime: {message:?}"),
    )?;
    Mismatch::unless(
        after["lastTransitionTime"].as_str() > before["lastTransitionTime"].as_str(),
        "Ready's lastTransitionTime did not advance",
    )?;

    fault.undo().await?;
    cx.wait::<Node>(node.name()).until(ready()).await.map(drop)
}

pub(super) async fn deleted_node_registers_again(cx: Context) -> Result<()> {
    let node = cx.some_node().await?;
    let label = |value| json!({"metadata": {"labels": {"kind-e2e.local/custom": value}}});
    // The clean-up restarts the kubelet, so that the Node is registered again even if the case fails.
    let restart = node.clone();
    cx.defer(async move { restart.stop_kubelet().await?.undo().await });
    let first = cx.patch::<Node>(node.name(), label(json!("yes"))).await?;

    cx.delete::<Node>(node.name()).await?;
    delete_pods_with_own_addresses(&cx, node.name()).await?;
    cx.wait::<Node>(node.name()).stays_gone(Duration::from_secs(5)).await?;
    node.stop_kubelet().await?.undo().await?;

    let second = cx.wait::<Node>(node.name()).until(ready()).await?;
    Mismatch::unless(second.metadata.uid != first.metadata.uid, "it has the UID of the deleted Node")?;
    Ok(has(label(json!(null)))(&second)?)
}

/// Deletes the node's pod-network pods. The new Node gets another pod CIDR, so their IPs may not be routed.
async fn delete_pods_with_own_addresses(cx: &Context, node: &str) -> Result<()> {
    let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    for pod in Api::<Pod>::all(cx.client()).list(&on_node).await? {
        if json!(pod.spec)["hostNetwork"] != true {
            cx.in_namespace(&pod.namespace().unwrap_or_default()).delete::<Pod>(&pod.name_any()).await?;
        }
    }
    Ok(())
}

pub(super) async fn restart_restores_the_attach_annotation(cx: Context) -> Result<()> {
    let node = cx.some_node().await?;
    let annotation = |value| json!({"metadata": {"annotations": {ATTACH: value}}});
    cx.wait::<Node>(node.name()).until(has(annotation(json!("true")))).await?;

    let stopped = node.stop_kubelet().await?;
    has(annotation(json!(null)))(&cx.patch::<Node>(node.name(), annotation(json!(null))).await?)?;
    stopped.undo().await?;
    cx.wait::<Node>(node.name()).until(has(annotation(json!("true")))).await.map(drop)
}

pub(super) async fn disk_pressure_outlasts_its_cause(cx: Context) -> Result<()> {
    let node = cx.some_node().await?;
    let free: u64 = node
        .run(&["df", "--output=avail", "--block-size=1", "/var"])
        .await?
        .trim_start_matches(|c: char| !c.is_ascii_digit())
        .trim()
        .parse()?;
    anyhow::ensure!(free > 4 * GIB, "this case needs 4 GiB of free disk, and there are {free} bytes");

    let filled = node.clone();
    cx.defer(async move { filled.run(&["rm", "-f", FILLER]).await.map(drop) });
    node.run(&["fallocate", "--length", "2GiB", FILLER]).await?;
    // A hard threshold would make the kubelet evict pods and delete images. A soft one only reports.
    node.configure_kubelet(json!({
        "evictionSoft": {"nodefs.available": (free - GIB).to_string()},
        "evictionSoftGracePeriod": {"nodefs.available": "1h"},
        "evictionPressureTransitionPeriod": "45s",
    }))
    .await?;
    cx.wait::<Node>(node.name()).until(condition("DiskPressure", "True")).await?;

    node.run(&["rm", FILLER]).await?;
    // Only 30 s of the 45 s period are checked: it runs from the kubelet's last disk check, up to 10 s ago.
    cx.wait::<Node>(node.name()).stays(condition("DiskPressure", "True"), Duration::from_secs(30)).await?;
    cx.wait::<Node>(node.name()).until(condition("DiskPressure", "False")).await.map(drop)
}

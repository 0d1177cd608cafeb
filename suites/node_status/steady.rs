//! What a healthy node reports. These cases change nothing.

use std::time::Duration;

use anyhow::{Context as _, Result};
use kind_e2e::{
    Context, Mismatch, Value,
    conditions::{Check, condition, each, exists, has},
    json,
    k8s_openapi::api::{coordination::v1::Lease, core::v1::Node},
    kube::ResourceExt,
};

use super::condition_of;

/// A kubelet that has just started lists its images within 30 s.
const STATUS_SETTLES: Duration = Duration::from_secs(45);

pub(super) async fn conditions_are_healthy(cx: Context) -> Result<()> {
    every_node(&cx, |node| {
        for (kind, status, reason) in [
            ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
            ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
            ("PIDPressure", "False", "KubeletHasSufficientPID"),
            ("Ready", "True", "KubeletReady"),
        ] {
            let found = condition_of(node, kind);
            has(json!({"status": status, "reason": reason}))(&found).map_err(|wrong| wrong.of(kind))?;
            filled(&found, &["lastHeartbeatTime", "lastTransitionTime"]).map_err(|wrong| wrong.of(kind))?;
        }
        let last = list(node, "conditions").pop().unwrap_or_default();
        Mismatch::unless(
            last["type"] == "Ready",
            format!("the last condition is {}, not Ready", last["type"]),
        )
    })
    .await
}

pub(super) async fn out_of_disk_is_reported(cx: Context) -> Result<()> {
    every_node(&cx, condition("OutOfDisk", "False")).await
}

pub(super) async fn out_of_disk_is_gone(cx: Context) -> Result<()> {
    every_node(&cx, |node| {
        Mismatch::unless(condition_of(node, "OutOfDisk").is_null(), "it reports OutOfDisk")
    })
    .await
}

pub(super) async fn status_carries_the_heartbeat(cx: Context) -> Result<()> {
    let before = a_worker(&cx).await?;
    let heartbeat = |node: &Node| condition_of(node, "Ready")["lastHeartbeatTime"].take().to_string();
    let has_advanced = |node: &Node| {
        Mismatch::unless(heartbeat(node) > heartbeat(&before), "lastHeartbeatTime has not advanced")
    };
    let after = cx.wait::<Node>(&before.name_any()).until(has_advanced).await?;
    Ok(same_transition(&before)(&after)?)
}

pub(super) async fn lease_carries_the_heartbeat(cx: Context) -> Result<()> {
    let node = a_worker(&cx).await?;
    let lease = || cx.in_namespace("kube-node-lease").wait::<Lease>(&node.name_any());
    let renewed = |lease: &Lease| json!(lease)["spec"]["renewTime"].as_str().map(str::to_owned);
    let before = renewed(&lease().until(exists()).await?).context("the Lease has no renewTime")?;
    lease()
        .until(|lease| {
            Mismatch::unless(renewed(lease).as_ref() > Some(&before), "renewTime has not advanced")
        })
        .await?;
    Ok(same_transition(&node)(&cx.get::<Node>(&node.name_any()).await?)?)
}

pub(super) async fn describes_the_machine(cx: Context) -> Result<()> {
    every_node(&cx, |node| {
        has(json!({"status": {"addresses": [{"type": "InternalIP"}, {"type": "Hostname"}]}}))(node)?;
        let status = json!(node.status);
        filled(
            &status["nodeInfo"],
            &["kubeletVersion", "operatingSystem", "architecture", "containerRuntimeVersion"],
        )?;
        filled(&status["allocatable"], &["cpu", "memory", "pods"])?;
        status["allocatable"].as_object().into_iter().flatten().try_for_each(|(name, allocatable)| {
            let capacity = &status["capacity"][name];
            let fits = amount(allocatable).zip(amount(capacity)).is_some_and(|(part, whole)| part <= whole);
            Mismatch::unless(
                fits,
                format!("allocatable {name} is {allocatable}, of a capacity of {capacity}"),
            )
        })
    })
    .await
}

pub(super) async fn images_are_listed_largest_first(cx: Context) -> Result<()> {
    every_node(&cx, |node| {
        let images = list(node, "images");
        Mismatch::unless(
            (2..=50).contains(&images.len()),
            format!("expected 2 to 50 images, saw {}", images.len()),
        )?;
        let sizes: Vec<_> = images.iter().map(|image| image["sizeBytes"].as_u64().unwrap_or(0)).collect();
        Mismatch::unless(
            sizes.iter().rev().is_sorted() && sizes[0] > 0,
            format!("the images are not largest first: {sizes:?}"),
        )?;
        images.iter().try_for_each(|image| {
            let names = &image["names"];
            Mismatch::unless(
                names.as_array().map_or(0, Vec::len) <= 5,
                format!("an image has over 5 names: {names}"),
            )
        })
    })
    .await
}

async fn a_worker(cx: &Context) -> Result<Node> {
    cx.workers().await?.pop().context("the cluster has no ready worker")
}

/// Checks every node with a kubelet, ready or not. Selecting by the OS label leaves out simulated nodes.
async fn every_node(cx: &Context, check: impl Fn(&Node) -> Check) -> Result<()> {
    let label =
        if cx.server_version().is_in(">=1.14")? { "kubernetes.io/os" } else { "beta.kubernetes.io/os" };
    cx.wait_all(label).within(STATUS_SETTLES).until(each(check)).await.map(drop)
}

fn same_transition(before: &Node) -> impl Fn(&Node) -> Check + use<> {
    let since = condition_of(before, "Ready")["lastTransitionTime"].take();
    has(json!({"status": {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": since}]}}))
}

fn list(node: &Node, field: &str) -> Vec<Value> {
    json!(node.status)[field].as_array().cloned().unwrap_or_default()
}

fn filled(object: &Value, fields: &[&str]) -> Check {
    let is_filled = |field: &str| object[field].as_str().is_some_and(|text| !text.is_empty());
    fields.iter().try_for_each(|field| Mismatch::unless(is_filled(field), format!("{field} is empty")))
}

/// The number that a Quantity, such as "1500m" or "16Gi", stands for.
fn amount(quantity: &Value) -> Option<f64> {
    let text = quantity.as_str()?;
    let number = text.trim_end_matches(char::is_alphabetic);
    let power = |prefix: &str| {
        ["K", "M", "G", "T", "P", "E"].iter().zip(1..).find(|(known, _)| known.eq_ignore_ascii_case(prefix))
    };
    let factor = match &text[number.len()..] {
        "" => 1.0,
        "m" => 0.001,
        suffix => match suffix.strip_suffix('i') {
            Some(prefix) => 1024_f64.powi(power(prefix)?.1),
            None => 1000_f64.powi(power(suffix)?.1),
        },
    };
    Some(number.parse::<f64>().ok()? * factor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_compare_across_units() {
        for (text, number) in
            [("1500m", 1.5), ("110", 110.0), ("2Ki", 2048.0), ("3k", 3e3), ("1M", 1e6), ("1e3", 1e3)]
        {
            assert_eq!(amount(&json!(text)), Some(number));
        }
        assert_eq!(amount(&json!("1Xi")), None);
    }
}

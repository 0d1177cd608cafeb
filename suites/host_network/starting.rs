//! Cases in which the resource never changes.

use std::time::Duration;

use anyhow::{Context as _, Result};
use kind_e2e::{
    Context, Mismatch,
    conditions::{Check, count, has, ready},
    json,
    k8s_openapi::api::core::v1::Pod,
    kube::ResourceExt,
};

use super::{connectivity::connects, pods, sample::Sample};

const STAYS_FOR: Duration = Duration::from_secs(3);

pub(super) async fn off_by_default(_: Context, sample: Sample) -> Result<()> {
    sample.start().await
}

pub(super) async fn on_from_the_start(_: Context, mut sample: Sample) -> Result<()> {
    sample.create_on_host().await?;
    sample.settled().await?;
    for component in sample.components() {
        // Only a declared port becomes a host port, which the scheduler then keeps free.
        let port = json!({"containerPort": component.port, "hostPort": component.port});
        sample.pods(component, has(json!({"spec": {"containers": [{"ports": [port]}]}}))).await?;
    }
    Ok(())
}

pub(super) async fn port_conflict_stays_pending(cx: Context, mut sample: Sample) -> Result<()> {
    let nodes = cx.workers().await?.len();
    if sample.settings.needs_all_replicas_to_start {
        sample.set_replicas(nodes)?;
        sample.create_on_host().await?;
        sample.settled().await?;
    }
    sample.set_replicas(nodes + 1)?;
    sample.create_on_host().await?;
    let probe = cx.start_probe("probe", json!({})).await?;

    let one_too_many = |pods: &[Pod]| {
        count(nodes + 1)(pods)?;
        let (placed, extra): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| pods::node_of(pod).is_some());
        let serving = |pod: &Pod| pods::on_network(true)(pod).and_then(|()| ready()(pod));
        placed.iter().try_for_each(|pod| serving(pod).map_err(|wrong| wrong.of(pod.name_any())))?;
        Mismatch::unless(extra.len() == 1, format!("expected 1 pod without a node, saw {}", extra.len()))?;
        waits_for_ports(extra[0]).map_err(|wrong| wrong.of(extra[0].name_any()))
    };
    for component in sample.components() {
        let pods =
            cx.wait_all(&component.selector).until(one_too_many).await.context(component.name.clone())?;
        for address in pods.iter().filter_map(pods::node_address) {
            connects(&cx, &probe, address, component.port.get().into()).await?;
        }
    }
    let staying = sample
        .components()
        .iter()
        .map(|component| cx.wait_all(&component.selector).stays(one_too_many, STAYS_FOR));
    futures::future::try_join_all(staying).await.map(drop)
}

fn waits_for_ports(pod: &Pod) -> Check {
    has(json!({"status": {"phase": "Pending"}}))(pod)?;
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    let reason =
        conditions.find(|found| found.type_ == "PodScheduled").and_then(|found| found.message.as_deref());
    let reason = reason.unwrap_or_default();
    Mismatch::unless(
        reason.contains("free ports"),
        format!("expected it to wait for free ports, saw {reason:?}"),
    )
}

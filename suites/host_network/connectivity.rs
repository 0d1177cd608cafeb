//! Cases that send real traffic. Their commands run in the probe image, never in the operator's.

use std::time::Duration;

use anyhow::{Context as _, Result};
use kind_e2e::{
    Context, PodHandle,
    conditions::{exists, has},
    json,
    k8s_openapi::{
        api::core::v1::{Pod, Service, ServicePort},
        apimachinery::pkg::util::intstr::IntOrString,
    },
    kube::ResourceExt,
};

use super::{pods, sample::Sample, settings::Component};

/// How long a look-up or connection is retried. Cluster DNS may cache for 30 s that a name does not exist.
const NETWORK_SETTLES: Duration = Duration::from_secs(45);

pub(super) async fn resolves_cluster_dns(cx: Context, mut sample: Sample) -> Result<()> {
    sample.create_on_host().await?;
    // Readiness is checked last: a pod without DNS may never be ready, and a failed look-up says why.
    let started =
        |pod: &Pod| has(json!({"spec": {"hostNetwork": true}}))(pod).and_then(|()| pods::has_address(pod));
    for component in sample.components() {
        let name = &service_name(&cx, &sample, component);
        for pod in sample.pods(component, started).await? {
            let inside = cx.pod(&pod.name_any()).with_probe().await?;
            let policy = pod.spec.as_ref().and_then(|spec| spec.dns_policy.as_deref()).unwrap_or_default();
            let failed = || {
                format!(
                    "{}, on the host network with dnsPolicy {policy}, cannot resolve {name}",
                    pod.name_any()
                )
            };
            succeeds(&cx, &inside, &["timeout", &one_attempt(&cx), "nslookup", name])
                .await
                .with_context(failed)?;
        }
    }
    sample.settled().await
}

pub(super) async fn reachable_across_nodes(cx: Context, mut sample: Sample) -> Result<()> {
    sample.create_on_host().await?;
    // With probes on two nodes, every pod has a probe on a node other than its own.
    let mut probes = Vec::new();
    for (index, node) in cx.workers().await?.iter().map(ResourceExt::name_any).take(2).enumerate() {
        probes.push((cx.start_probe(&format!("probe-{index}"), json!({"nodeName": node})).await?, node));
    }
    sample.settled().await?;

    for component in sample.components() {
        let pods = sample.pods(component, pods::on_network(true)).await?;
        for pod in &pods {
            let (probe, _) =
                probes.iter().find(|(_, node)| pods::node_of(pod) != Some(node)).context("no other node")?;
            let address = pods::node_address(pod).context("the pod has no node address")?;
            connects(&cx, probe, address, component.port.get().into())
                .await
                .with_context(|| pod.name_any())?;
        }
        let service = cx.wait::<Service>(&component.service).until(exists()).await?;
        let port = service_port(&service, &pods[0], component.port.get().into())?;
        for (probe, _) in &probes {
            connects(&cx, probe, &service_name(&cx, &sample, component), port).await?;
        }
    }
    Ok(())
}

pub(super) async fn connects(cx: &Context, from: &PodHandle, host: &str, port: i32) -> Result<()> {
    let connect = ["nc", "-w", &one_attempt(cx), host, &port.to_string(), "-e", "true"];
    succeeds(cx, from, &connect).await.with_context(|| format!("{host}:{port} is not reachable"))
}

/// Repeats a command until it succeeds, for as long as the network may take to settle.
async fn succeeds(cx: &Context, pod: &PodHandle, command: &[&str]) -> Result<()> {
    cx.eventually(NETWORK_SETTLES, || async { Ok(pod.exec(command).await?.success()?) }).await.map(drop)
}

/// How many seconds one look-up or one connection may take.
fn one_attempt(cx: &Context) -> String {
    cx.scaled(Duration::from_secs(2)).as_secs().max(1).to_string()
}

/// The Service's fully qualified name, because BusyBox does not complete partial names.
fn service_name(cx: &Context, sample: &Sample, component: &Component) -> String {
    let domain = sample.settings.cluster_domain.as_deref().unwrap_or("cluster.local");
    format!("{}.{}.svc.{domain}", component.service, cx.namespace())
}

/// The port on which a Service leads to a pod's `port`.
fn service_port(service: &Service, pod: &Pod, port: i32) -> Result<i32> {
    let spec = service.spec.clone().unwrap_or_default();
    if spec.cluster_ip.as_deref() == Some("None") {
        return Ok(port);
    }
    let mut declared =
        pod.spec.iter().flat_map(|spec| &spec.containers).flat_map(|container| &container.ports).flatten();
    let name =
        declared.find(|declared| declared.container_port == port).and_then(|declared| declared.name.clone());
    let targets = [Some(IntOrString::Int(port)), name.map(IntOrString::String)];
    let leads_there =
        |entry: &ServicePort| entry.target_port.is_some() && targets.contains(&entry.target_port);
    let found = spec.ports.into_iter().flatten().find(leads_there).map(|entry| entry.port);
    found.with_context(|| format!("Service {} has no port that leads to {port}", service.name_any()))
}

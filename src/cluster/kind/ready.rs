//! Readiness of a kind cluster: its nodes are healthy, and a pod can resolve a Service through cluster DNS.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, Pod, ServiceAccount};
use kube::{ResourceExt, api::DeleteParams};
use serde_json::json;

use crate::{
    api::{
        Timeout, Wait, WaitAll, api_for,
        conditions::{Check, each, exists, has, ready},
        probe_pod, within,
    },
    cluster::Cluster,
    deadline,
    manifest::Mismatch,
};

const NAMESPACE: &str = "kube-system";
const TIMEOUT: Duration = Duration::from_mins(3);
/// A label selector for real nodes. Simulated nodes lack this label.
const REAL_NODES: &str = "kubernetes.io/os";
/// Retries a DNS lookup of kube-dns. It uses the pod's first search domain, so any cluster domain works.
const LOOK_UP: &str = r#"domain=$(awk '$1 == "search" { print $2 }' /etc/resolv.conf)
until timeout "$0" nslookup "kube-dns.$domain"; do sleep 0.2; done"#;

/// Waits until all nodes are ready and DNS works on each of `nodes`, or on any node if `nodes` is empty.
pub(crate) async fn wait_until_usable(cluster: &Cluster, nodes: &[String]) -> Result<()> {
    let (client, timeout) = (&cluster.server.client, Timeout::unlogged(TIMEOUT));
    let all_healthy =
        || WaitAll::new(api_for(client, ""), "Node", REAL_NODES, timeout.clone()).until(each(is_healthy));
    all_healthy().await?;
    let accounts = api_for::<ServiceAccount>(client, NAMESPACE);
    Wait::new(accounts, "ServiceAccount", "default", timeout.clone()).until(exists()).await?;
    if nodes.is_empty() {
        return look_up(cluster, None).await;
    }
    for node in nodes {
        Wait::new(api_for(client, ""), "Node", node, timeout.clone()).until(is_healthy).await?;
        look_up(cluster, Some(node)).await?;
    }
    // The first check may have read Node statuses from before the fault. After a pod has run, they are new.
    all_healthy().await.map(drop)
}

/// Checks a kept cluster. With a node missing or cordoned, cases would skip and the run would pass.
pub(crate) async fn ensure_intact(cluster: &Cluster) -> Result<()> {
    let Some(containers) = &cluster.nodes else { return Ok(()) };
    let api = api_for::<Node>(&cluster.server.client, "");
    let nodes = within(Duration::from_secs(20), async { Ok(api.list(&Default::default()).await?) }).await?;
    for name in containers.names().await? {
        let node = nodes.iter().find(|node| node.name_any() == name);
        let node = node.with_context(|| format!("{name} is not registered"))?;
        is_healthy(node)
            .and(has(json!({"spec": {"unschedulable": null}}))(node))
            .map_err(|wrong| wrong.of(&name))?;
    }
    Ok(())
}

fn is_healthy(node: &Node) -> Check {
    ready()(node)?;
    let mut taints = node.spec.iter().flat_map(|spec| &spec.taints).flatten();
    let trouble = taints
        .find(|taint| taint.key.starts_with("node.kubernetes.io/") && !taint.key.ends_with("unschedulable"));
    trouble.map_or(Ok(()), |taint| Err(Mismatch::new(format!("it is tainted {}", taint.key))))
}

async fn look_up(cluster: &Cluster, node: Option<&str>) -> Result<()> {
    let mut pod = probe_pod("", &cluster.probe_image);
    pod["metadata"] = json!({"generateName": "kind-e2e-dns-check-"});
    pod["spec"]["containers"][0]["command"] =
        json!(["sh", "-c", LOOK_UP, deadline::seconds(Duration::from_secs(1)).to_string()]);
    pod["spec"]["restartPolicy"] = json!("OnFailure");
    pod["spec"]["nodeName"] = json!(node);
    pod["spec"]["tolerations"] = json!([{"operator": "Exists"}]);

    let pods = api_for::<Pod>(&cluster.server.client, NAMESPACE);
    let name = pods.create(&Default::default(), &serde_json::from_value(pod)?).await?.name_any();
    let succeeded = json!({"status": {"containerStatuses": [{"state": {"terminated": {"exitCode": 0}}}]}});
    Wait::new(pods.clone(), "Pod", &name, Timeout::unlogged(TIMEOUT)).until(has(succeeded)).await?;
    pods.delete(&name, &DeleteParams::default().grace_period(0)).await?;
    Ok(())
}

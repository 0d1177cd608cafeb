//! A kind cluster is ready only when a pod can look a Service up.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Pod, ServiceAccount};
use serde_json::json;

use crate::{
    api::{
        Patience, Wait, WaitAll, api_for,
        conditions::{each, exists, has, ready},
        probe_pod,
    },
    cluster::Cluster,
    manifest::Mismatch,
};

const NAMESPACE: &str = "kube-system";
const NAME: &str = "kind-e2e-dns-check";
/// The first search domain of a pod is `NAMESPACE.svc.DOMAIN`, whatever the cluster's domain is.
const LOOK_UP: &str = r#"domain=$(awk '$1 == "search" { print $2 }' /etc/resolv.conf)
until timeout 1 nslookup "kube-dns.$domain"; do sleep 0.2; done"#;

pub(super) async fn wait(cluster: &Cluster) -> Result<()> {
    let (server, patience) = (&cluster.server, Patience::unlogged(Duration::from_mins(3)));
    let client = &server.client;
    let usable = |node: &Node| {
        ready()(node)?;
        let mut taints = node.spec.iter().flat_map(|spec| &spec.taints).flatten();
        Mismatch::unless(
            taints.all(|taint| taint.key != "node.kubernetes.io/not-ready"),
            "it is still tainted not-ready",
        )
    };
    WaitAll::new(api_for(client, NAMESPACE), "Node", "", patience.clone()).until(each(usable)).await?;
    let accounts = api_for::<ServiceAccount>(client, NAMESPACE);
    Wait::new(accounts, "ServiceAccount", "default", patience.clone()).until(exists()).await?;

    let mut pod = probe_pod(NAME, &cluster.probe_image);
    pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", LOOK_UP]);
    pod["spec"]["restartPolicy"] = json!("OnFailure");
    server.apply(&server.api_of_object(&pod, NAMESPACE, Duration::ZERO).await?, &pod).await?;
    let pods = api_for::<Pod>(client, NAMESPACE);
    Wait::new(pods.clone(), "Pod", NAME, patience)
        .until(has(json!({"status": {"phase": "Succeeded"}})))
        .await?;
    pods.delete(NAME, &Default::default()).await?;
    Ok(())
}

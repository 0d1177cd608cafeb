//! Waiting for admission webhooks. A pod can be ready before its webhook listens, has its certificate,
//! or can be reached from the API server.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Service;
use kube::client::Body;
use serde_json::Value;

use crate::{
    api::{Query, api_for, within},
    cluster::Cluster,
    deadline::{self, Expired},
    tools::{items, text},
};

const API: &str = "admissionregistration.k8s.io/v1";
const CONNECT: &str = r#"exec 3<>"/dev/tcp/$0/$1""#;

/// Polls until every admission webhook whose Service is in one of `namespaces` answers.
pub(super) async fn wait_until_answering(
    cluster: &Cluster,
    namespaces: &BTreeSet<&str>,
    limit: Duration,
) -> Result<()> {
    let check = || within(Duration::from_secs(10), check_all(cluster, namespaces));
    let checked = deadline::retry(limit, Duration::from_millis(250), |_| true, check).await;
    checked.with_context(|| Expired(format!("timed out after {}", deadline::shown(limit))))
}

async fn check_all(cluster: &Cluster, namespaces: &BTreeSet<&str>) -> Result<()> {
    let server = &cluster.server;
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        if !server.serves(API, kind).await? {
            continue;
        }
        let configurations =
            match Query::new(server.kind(API, kind, Duration::ZERO).await?, None).list(server).await {
                // A user who may not list webhook configurations is assumed not to have installed one.
                Err(kube::Error::Api(status)) if status.code == 403 => continue,
                listed => listed?,
            };
        let hooks: Vec<_> = configurations.iter().flat_map(|it| items(&it["webhooks"])).collect();
        for hook in hooks {
            let client = &hook["clientConfig"];
            if let Some(namespace) =
                client["service"]["namespace"].as_str().filter(|name| namespaces.contains(name))
            {
                check(cluster, namespace, client)
                    .await
                    .with_context(|| format!("the webhook {} does not answer", hook["name"]))?;
            }
        }
    }
    Ok(())
}

async fn check(cluster: &Cluster, namespace: &str, config: &Value) -> Result<()> {
    ensure!(
        config["caBundle"].is_string(),
        "it has no caBundle; if cert-manager injects one, add it to operator.dependencies"
    );
    let (client, service) = (&cluster.server.client, &config["service"]);
    let (name, port) = (text(&service["name"]), service["port"].as_u64().unwrap_or(443));
    let address =
        api_for::<Service>(client, namespace).get(name).await?.spec.and_then(|spec| spec.cluster_ip);

    let path = format!("/api/v1/namespaces/{namespace}/services/https:{name}:{port}/proxy/");
    let reply = client.send(http::Request::get(path).body(Body::empty())?).await?;
    let (code, body) = (reply.status(), reply.into_body().collect_bytes().await?);
    let status: Value = serde_json::from_slice(&body).unwrap_or_default();
    // Any reply from the webhook itself shows that it is up, even a demand for a client certificate.
    let message = text(&status["message"]);
    ensure!(
        !code.is_server_error() || status["kind"] != "Status" || message.contains("remote error: tls"),
        "{message}"
    );

    // The API server's proxy goes straight to a pod, but a real call also needs kube-proxy's Service rule.
    if let (Some(nodes), Some(address)) = (&cluster.nodes, address.filter(|address| address != "None")) {
        let seconds = deadline::seconds(Duration::from_secs(1)).to_string();
        for node in nodes.names().await?.iter().filter(|node| node.contains("-control-plane")) {
            let connect = ["timeout", &seconds, "bash", "-c", CONNECT, &address, &port.to_string()];
            nodes.exec(node, &connect).await.with_context(|| format!("{node} cannot reach its Service"))?;
        }
    }
    Ok(())
}

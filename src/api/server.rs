//! The connection to an API server, and the time limit on its requests.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::{
    api::core::v1::Node,
    jiff::{Timestamp, fmt::rfc2822},
};
use kube::{Api, Client, client::Body, config::Kubeconfig};
use serde_json::Value;

use super::{Connections, client_for, conditions, discovery::Discovery};
use crate::{
    deadline::{self, Expired},
    version::ServerVersion,
};

/// Each request in flight holds a socket, and a cluster may have hundreds of kinds to ask for.
pub(crate) const REQUESTS_AT_ONCE: usize = 8;

/// A connection to one API server.
#[derive(Clone)]
pub(crate) struct Server {
    pub client: Client,
    pub version: ServerVersion,
    pub(super) discovery: Arc<Discovery>,
}

impl Server {
    pub async fn connect(kubeconfig: &Kubeconfig, connections: Connections) -> Result<Self> {
        let client = client_for(kubeconfig, connections).await?;
        let request = client.request(http::Request::get("/version").body(Vec::new())?);
        let reply = within(Duration::from_secs(20), async { Ok(request.await?) });
        let address = kubeconfig.clusters.first().and_then(|named| named.cluster.as_ref()?.server.as_deref());
        let reply = reply.await.with_context(|| {
            format!("the API server at {} does not answer; is it running?", address.unwrap_or_default())
        })?;
        Ok(Self { version: ServerVersion::from_reply(&reply)?, discovery: Arc::default(), client })
    }

    /// This moment, by the server's own clock and counter. A user who may not list namespaces gets only the clock.
    pub async fn now(&self) -> Result<Moment> {
        let request = http::Request::get("/api/v1/namespaces?limit=1").body(Body::empty())?;
        let (head, body) = self.client.send(request).await?.into_parts();
        let date =
            head.headers.get(http::header::DATE).and_then(|date| rfc2822::parse(date.to_str().ok()?).ok());
        let list: Value = serde_json::from_slice(&body.collect_bytes().await?).unwrap_or_default();
        Ok(Moment {
            second: date.map_or_else(Timestamp::now, |date| date.timestamp()).as_second(),
            version: version_of(&list),
        })
    }

    /// Fails if the server is gone, or says that it or its etcd is unwell.
    pub async fn ensure_healthy(&self) -> Result<()> {
        let ask = || async {
            match self.client.request_text(http::Request::get("/healthz").body(Vec::new())?).await {
                Err(kube::Error::Api(status)) if status.code < 500 => Ok(()),
                reply => Ok(reply.map(drop)?),
            }
        };
        let asked = deadline::retry(Duration::from_secs(5), Duration::from_millis(250), |_| true, ask);
        within(Duration::from_secs(20), asked)
            .await
            .context("the API server is down, so the failures may not be the operator's")
    }

    pub async fn workers(&self) -> Result<Vec<Node>> {
        let nodes = Api::<Node>::all(self.client.clone()).list(&Default::default()).await;
        Ok(nodes.context("cannot list the nodes")?.into_iter().filter(is_worker).collect())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Moment {
    second: i64,
    version: Option<u64>,
}

impl Moment {
    /// Whether an object was there already. Its time has only whole seconds, so within one its version decides.
    pub fn is_after_creation_of(self, object: &Value) -> bool {
        let created =
            object["metadata"]["creationTimestamp"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
        let version = version_of(object).filter(|_| self.version.is_some());
        (created.map(Timestamp::as_second), version) <= (Some(self.second), self.version)
    }
}

fn version_of(object: &Value) -> Option<u64> {
    object["metadata"]["resourceVersion"].as_str()?.parse().ok()
}

/// Puts a timeout on `requests`. The client has none, because a watch or an exec may be silent for long.
pub(crate) async fn within<T>(limit: Duration, requests: impl Future<Output = Result<T>>) -> Result<T> {
    let overdue = || Expired(format!("the API server did not answer within {}", deadline::shown(limit)));
    deadline::timeout(limit, requests).await.ok().with_context(overdue)?
}

/// Whether a pod with no tolerations can be scheduled on the node.
fn is_worker(node: &Node) -> bool {
    let spec = node.spec.clone().unwrap_or_default();
    let repels = spec.taints.iter().flatten().any(|taint| taint.effect != "PreferNoSchedule");
    !repels && spec.unschedulable != Some(true) && conditions::ready()(node).is_ok()
}

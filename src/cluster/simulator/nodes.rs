//! The Nodes that simulated pods are scheduled to.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::{api::core::v1::Node, jiff::Timestamp};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::apply;
use crate::{api::Server, deadline};

/// There are three, each in a zone of its own, so that the usual anti-affinity can be met.
pub(super) const NAMES: [&str; 3] = ["simulated-1", "simulated-2", "simulated-3"];

/// The address of one of these nodes. Like a pod's, it is a multicast address, to which no TCP connection is made.
pub(super) fn address_of(node: &str) -> Option<String> {
    NAMES.iter().position(|name| *name == node).map(|index| format!("239.0.1.{}", index + 1))
}

pub(super) async fn register(server: &Server) -> Result<()> {
    for name in NAMES {
        let labels = json!({
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
            "topology.kubernetes.io/zone": name,
        });
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}});
        apply(server, &node).await?;
        report(server, name).await?;
    }
    Ok(())
}

/// A new node is tainted until the controller manager has seen that it is ready.
pub(super) async fn wait_until_schedulable(server: &Server) -> Result<()> {
    let check = || async {
        ensure!(server.workers().await?.len() >= NAMES.len(), "the nodes are still tainted");
        Ok(())
    };
    deadline::retry(Duration::from_secs(30), Duration::from_millis(50), |_| true, check).await
}

pub(super) async fn beat(server: Server) {
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        for name in NAMES {
            // The next heartbeat makes up for one that is lost.
            let _ = report(&server, name).await;
        }
    }
}

async fn report(server: &Server, name: &str) -> Result<()> {
    let room = json!({"cpu": "1000", "memory": "4Ti", "ephemeral-storage": "100Ti", "pods": "1000"});
    let now = format!("{:.0}", Timestamp::now());
    let status = json!({"status": {
        "capacity": room,
        "allocatable": room,
        "addresses": [{"type": "InternalIP", "address": address_of(name)}, {"type": "Hostname", "address": name}],
        "conditions": [{"type": "Ready", "status": "True", "reason": "Simulated", "lastHeartbeatTime": now}],
    }});
    let api = Api::<Node>::all(server.client.clone());
    Ok(api.patch_status(name, &PatchParams::default(), &Patch::Merge(status)).await.map(drop)?)
}

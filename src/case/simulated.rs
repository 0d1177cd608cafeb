//! Nodes that are only objects, for testing the controllers without a kubelet.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::{
    api::core::v1::{Node, Pod},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::writer::Writer;
use crate::{cluster::ClusterHandle, manifest::Mismatch};

const TAINT: &str = "kind-e2e.local/simulated";

/// A Node with no machine behind it. The case controls its status and its heartbeat.
///
/// Pods can be scheduled to it, but never start. A taint keeps other cases' pods away, so a pod that
/// is to land here needs [`toleration`](Self::toleration). The node is deleted when the case ends.
#[derive(Clone)]
pub struct SimulatedNode {
    cluster: ClusterHandle,
    name: String,
    /// This lock is held while a status is sent, so that an older heartbeat cannot overwrite a change.
    heartbeat: Arc<Mutex<Heartbeat>>,
}

struct Heartbeat {
    ready: bool,
    since: Time,
    beating: bool,
}

impl SimulatedNode {
    pub(super) async fn register(writer: Writer<'_>, name: &str) -> Result<Self> {
        let cluster = writer.cluster;
        let taken = cluster.api::<Node>().get_opt(name).await?.is_some();
        anyhow::ensure!(!taken, "a Node named {name} exists already; name simulated ones with `unique_name`");
        writer
            .apply(json!({
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
                "spec": {"taints": [{"key": TAINT, "value": &*cluster.namespace, "effect": "NoSchedule"}]},
            }))
            .await?;
        let heartbeat = Heartbeat { ready: true, since: Time(Timestamp::now()), beating: true };
        let node = Self {
            cluster: cluster.clone(),
            name: name.to_owned(),
            heartbeat: Arc::new(Mutex::new(heartbeat)),
        };
        let heart = AbortOnDropHandle::new(tokio::spawn(node.clone().beat()));
        let leaving = node.clone();
        writer.scope.cleanup.defer(async move {
            let removed = leaving.remove().await;
            drop(heart);
            removed
        });

        let resources = json!({"cpu": "4", "memory": "8Gi", "pods": "110"});
        node.patch_status(json!({"capacity": resources, "allocatable": resources})).await?;
        node.report(&*node.heartbeat.lock().await).await?;
        let has_only_our_taint = |node: &Node| {
            let mut taints = node.spec.iter().flat_map(|spec| &spec.taints).flatten();
            taints
                .try_for_each(|taint| Mismatch::unless(taint.key == TAINT, format!("tainted {}", taint.key)))
        };
        cluster.wait::<Node>(name).until(has_only_our_taint).await?;
        Ok(node)
    }

    /// The Node's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The toleration with which a pod can be scheduled to this case's simulated nodes.
    pub fn toleration(&self) -> Value {
        json!({"key": TAINT, "value": &*self.cluster.namespace, "effect": "NoSchedule"})
    }

    /// A pod that can be scheduled to this node and no other. `spec` is merged into its spec.
    pub fn pod(&self, name: &str, spec: Value) -> Value {
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name},
            "spec": {
                "nodeSelector": {"kubernetes.io/hostname": self.name},
                "containers": [{"name": "idle", "image": self.cluster.probe_image}],
            },
        });
        json_patch::merge(&mut pod["spec"], &spec);
        let mut tolerations = pod["spec"]["tolerations"].as_array().cloned().unwrap_or_default();
        tolerations.push(self.toleration());
        pod["spec"]["tolerations"] = json!(tolerations);
        pod
    }

    /// Reports the `Ready` condition as true or false from now on. It restarts a stopped heartbeat.
    pub async fn set_ready(&self, ready: bool) -> Result<()> {
        self.cluster.timeout.log.write(format_args!("Node {} reports Ready={ready}", self.name));
        let mut heartbeat = self.heartbeat.lock().await;
        *heartbeat = Heartbeat { ready, since: Time(Timestamp::now()), beating: true };
        self.report(&heartbeat).await
    }

    /// Stops sending heartbeats, as an unreachable node does.
    pub async fn stop_heartbeat(&self) {
        self.cluster.timeout.log.write(format_args!("Node {} goes silent", self.name));
        self.heartbeat.lock().await.beating = false;
    }

    /// Merges `status` into the Node's status. Conditions merge by their type.
    pub async fn patch_status(&self, status: Value) -> Result<()> {
        let (api, patch) = (self.cluster.api::<Node>(), Patch::Strategic(json!({"status": status})));
        let patched = api.patch_status(&self.name, &PatchParams::default(), &patch).await;
        patched.map(drop).with_context(|| format!("cannot set the status of Node {}", self.name))
    }

    async fn beat(self) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let heartbeat = self.heartbeat.lock().await;
            if heartbeat.beating
                && let Err(error) = self.report(&heartbeat).await
            {
                self.cluster.timeout.log.write(format_args!("a heartbeat was lost: {error:#}"));
            }
        }
    }

    async fn report(&self, heartbeat: &Heartbeat) -> Result<()> {
        let (status, reason) =
            if heartbeat.ready { ("True", "KubeletReady") } else { ("False", "KubeletNotReady") };
        let ready = json!({
            "type": "Ready",
            "status": status,
            "reason": reason,
            "message": "simulated",
            "lastHeartbeatTime": Time(Timestamp::now()),
            "lastTransitionTime": heartbeat.since,
        });
        self.patch_status(json!({"conditions": [ready]})).await
    }

    /// No kubelet will ever confirm that the node's pods have stopped, so they are deleted outright.
    async fn remove(&self) -> Result<()> {
        self.heartbeat.lock().await.beating = false;
        let at_once = DeleteParams::default().grace_period(0);
        match self.cluster.api::<Node>().delete(&self.name, &at_once).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            deleted => drop(deleted?),
        }
        let on_this_node = ListParams::default().fields(&format!("spec.nodeName={}", self.name));
        let pods: Api<Pod> = self.cluster.api();
        Ok(pods.delete_collection(&at_once, &on_this_node).await.map(drop)?)
    }
}

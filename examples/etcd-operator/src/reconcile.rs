use std::{
    fmt::Debug,
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::{Deployment, StatefulSet},
        core::v1::{Pod, Secret, Service},
    },
};
use kube::{
    Api, Client, Resource, ResourceExt, Result,
    api::{ListParams, Patch, PatchParams},
    runtime::controller::Action,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    cluster::EtcdCluster,
    fault::Fault,
    resources::{Resources, Role},
    rollout::{Member, next_partition},
};

/// The template as the operator last wrote it. The stored one has the server's defaults added.
const TEMPLATE: &str = "etcd.example.com/template";

static STARTED: LazyLock<SystemTime> = LazyLock::new(SystemTime::now);

pub struct Reconciler {
    pub client: Client,
    pub fault: Option<Fault>,
}

impl Reconciler {
    pub async fn reconcile(&self, cluster: &EtcdCluster) -> Result<Action> {
        // In a foreground deletion the resource outlasts its objects, and they must not come back.
        if cluster.metadata.deletion_timestamp.is_some() {
            return Ok(Action::await_change());
        }
        let mut cluster = cluster.clone();
        if self.fault == Some(Fault::CrashesOnHostNetwork) && cluster.spec.members.host_network {
            panic!("planted: cannot handle hostNetwork");
        }
        if self.fault == Some(Fault::NeverSwitchesOff) {
            let name = Resources { cluster: &cluster, fault: None }.name(Role::Member);
            let stored = json!(self.api::<StatefulSet>(&cluster).get_opt(&name).await?);
            cluster.spec.members.host_network |= stored["spec"]["template"]["spec"]["hostNetwork"] == true;
        }
        if self.fault == Some(Fault::IgnoresResources) {
            return Ok(Action::await_change());
        }
        if self.fault == Some(Fault::ListsSecrets) {
            let _ = self.api::<Secret>(&cluster).list(&ListParams::default()).await;
        }
        if self.fault == Some(Fault::GatewayNeverScales) {
            let name = Resources { cluster: &cluster, fault: None }.name(Role::Gateway);
            let stored = self
                .api::<Deployment>(&cluster)
                .get_opt(&name)
                .await?
                .and_then(|gateway| gateway.spec.replicas);
            cluster.spec.gateway.replicas = stored.unwrap_or(cluster.spec.gateway.replicas);
        }
        if self.fault == Some(Fault::FinalizerStays) {
            let patch = Patch::Merge(json!({"metadata": {"finalizers": ["etcd.example.com/planted"]}}));
            self.api::<EtcdCluster>(&cluster)
                .patch(&cluster.name_any(), &PatchParams::default(), &patch)
                .await?;
        }
        let resources = Resources { cluster: &cluster, fault: self.fault };
        let skips_services = self.fault == Some(Fault::FirstServiceStandsForAll)
            && self.api::<Service>(&cluster).get_opt(&resources.name(Role::Member)).await?.is_some();
        for mut service in resources.services().into_iter().filter(|_| !skips_services) {
            if self.fault == Some(Fault::ServicesWithoutOwner) {
                service["metadata"]["ownerReferences"] = json!([]);
            }
            self.apply::<Service>(&cluster, service).await?;
        }
        let members = self.apply::<StatefulSet>(&cluster, self.partitioned(&resources).await?).await?;
        let gateway = self.apply::<Deployment>(&cluster, resources.gateway()).await?;

        let waiting_for = [("members", &members), ("gateway", &gateway)]
            .into_iter()
            .find(|(_, workload)| !is_rolled_out(workload) || self.fault == Some(Fault::NeverReady));
        let mut ready = match waiting_for {
            None => json!({"type": "Ready", "status": "True", "reason": "Serving"}),
            Some((part, _)) => {
                json!({"type": "Ready", "status": "False", "reason": "Rolling", "message": format!("waiting for the {part}")})
            }
        };
        if self.fault == Some(Fault::ReconcileLoop) {
            // Each write differs from the last, so each causes the next.
            tokio::time::sleep(Duration::from_millis(100)).await;
            ready["message"] =
                json!(format!("checked at version {}", cluster.resource_version().unwrap_or_default()));
        }
        let status =
            json!({"status": {"observedGeneration": cluster.metadata.generation, "conditions": [ready]}});
        self.api::<EtcdCluster>(&cluster)
            .patch_status(&cluster.name_any(), &PatchParams::default(), &Patch::Merge(status))
            .await?;
        Ok(Action::requeue(Duration::from_secs(if waiting_for.is_some() { 5 } else { 300 })))
    }

    /// The members' StatefulSet, with its partition where the roll has got to.
    async fn partitioned(&self, resources: &Resources<'_>) -> Result<Value> {
        let (cluster, name) = (resources.cluster, resources.name(Role::Member));
        let mut wanted = resources.members();
        if self.fault == Some(Fault::ChangedPodTemplate) {
            wanted["spec"]["template"]["metadata"]["annotations"] =
                json!({"etcd.example.com/planted": "yes"});
        }
        if self.fault == Some(Fault::StampsItsProcess) {
            wanted["spec"]["template"]["metadata"]["annotations"] =
                json!({"etcd.example.com/planted": format!("{:?}", *STARTED)});
        }
        let template = wanted["spec"]["template"].to_string();
        let replicas = usize::try_from(cluster.spec.members.replicas).unwrap_or(0);

        let stored = json!(self.api::<StatefulSet>(cluster).get_opt(&name).await?);
        let current = stored["spec"]["updateStrategy"]["rollingUpdate"]["partition"].as_u64();
        let partition = match current.and_then(|partition| usize::try_from(partition).ok()) {
            None => 0,
            // The new template and the partition that holds it back go in one write.
            Some(_) if stored["metadata"]["annotations"][TEMPLATE] != template => replicas,
            Some(partition) if !is_observed(&stored) => partition,
            Some(partition) => {
                let pods = self
                    .api::<Pod>(cluster)
                    .list(&ListParams::default().labels(&resources.selector(Role::Member)))
                    .await?;
                let member = |ordinal| {
                    let pod = pods.iter().find(|pod| pod.name_any() == format!("{name}-{ordinal}"));
                    pod.map(|pod| member(&json!(pod), &stored)).unwrap_or_default()
                };
                next_partition(partition, &(0..replicas).map(member).collect::<Vec<_>>())
            }
        };
        if current != u64::try_from(partition).ok() {
            eprintln!("{}/{name}: partition {partition}", cluster.namespace().unwrap_or_default());
        }
        wanted["metadata"]["annotations"] = json!({TEMPLATE: template});
        wanted["spec"]["updateStrategy"] = json!({"rollingUpdate": {"partition": partition}});
        if self.fault == Some(Fault::RollsAllMembersAtOnce) {
            let is_new = current.is_some() && stored["metadata"]["annotations"][TEMPLATE] != template;
            let is_stopping = stored["spec"]["replicas"] == 0
                && (!is_observed(&stored) || stored["status"]["replicas"] != 0);
            wanted["spec"]["replicas"] = json!(if is_new || is_stopping { 0 } else { replicas });
            wanted["spec"]["updateStrategy"]["rollingUpdate"]["partition"] = json!(0);
        }
        Ok(wanted)
    }

    async fn apply<K>(&self, cluster: &EtcdCluster, object: Value) -> Result<Value>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
            + Clone
            + Debug
            + Serialize
            + DeserializeOwned,
    {
        let (name, params) = (
            object["metadata"]["name"].as_str().unwrap_or_default(),
            PatchParams::apply("etcd-operator").force(),
        );
        Ok(json!(self.api::<K>(cluster).patch(name, &params, &Patch::Apply(&object)).await?))
    }

    fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        cluster: &EtcdCluster,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), &cluster.namespace().unwrap_or_default())
    }
}

fn member(pod: &Value, set: &Value) -> Member {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    let is_ready = conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
    Member {
        healthy: is_ready && pod["metadata"]["deletionTimestamp"].is_null(),
        updated: pod["metadata"]["labels"]["controller-revision-hash"] == set["status"]["updateRevision"],
    }
}

fn is_observed(workload: &Value) -> bool {
    workload["status"]["observedGeneration"] == workload["metadata"]["generation"]
}

fn is_rolled_out(workload: &Value) -> bool {
    let is_full = |count: &str| workload["status"][count] == workload["spec"]["replicas"];
    is_observed(workload) && ["replicas", "updatedReplicas", "readyReplicas"].into_iter().all(is_full)
}

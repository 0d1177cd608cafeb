//! The operator's Deployments, StatefulSets and DaemonSets: waiting for rollouts, and killing pods.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, LogParams},
    core::Selector,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{leader::AsksForElection, pods::is_of_a_job};
use crate::{
    api::{
        Kind, Query, Server, Timeout, Wait, WaitAll,
        conditions::{has, ready, rolled_out},
    },
    manifest::Mismatch,
    tools::namespace_of,
};

pub(in crate::operator) fn is_workload(object: &Value) -> bool {
    object["apiVersion"] == "apps/v1"
        && matches!(object["kind"].as_str(), Some("Deployment" | "StatefulSet" | "DaemonSet"))
}

/// A Deployment, StatefulSet or DaemonSet from the operator's manifests.
pub(in crate::operator) struct Workload {
    kind: String,
    pub name: String,
    pub namespace: String,
    labels: String,
    pub images: Vec<String>,
    pub(super) asks_for_election: AsksForElection,
}

impl Workload {
    pub fn of(object: &Value, namespace: &str) -> Option<Self> {
        let selector =
            LabelSelector::deserialize(&object["spec"]["selector"]).ok().filter(|_| is_workload(object))?;
        let containers = object["spec"]["template"]["spec"]["containers"].as_array()?;
        let lists = containers.iter().flat_map(|container| [&container["command"], &container["args"]]);
        let words = lists.filter_map(Value::as_array).flatten().filter_map(Value::as_str);
        Some(Self {
            asks_for_election: AsksForElection::by(words),
            kind: object["kind"].as_str()?.to_owned(),
            name: object["metadata"]["name"].as_str()?.to_owned(),
            namespace: namespace_of(object, namespace).to_owned(),
            labels: Selector::try_from(selector).ok()?.to_string(),
            images: containers.iter().map(|container| container["image"].to_string()).collect(),
        })
    }

    pub fn pod_query(&self) -> Query {
        Query { labels: Some(self.labels.clone()), ..Query::new(Kind::pod(), Some(&self.namespace)) }
    }

    /// Waits for the rollout. With `may_give_up`, it ends early if a new pod will evidently never be ready.
    pub async fn ready(&self, server: &Server, timeout: &Timeout, may_give_up: bool) -> Result<()> {
        let api = server.api_of("apps/v1", &self.kind, &self.namespace, Duration::ZERO).await?;
        let template = api.get(&self.name).await?.data["spec"]["template"].take();
        let rollout = Wait::new(api, &self.kind, &self.name, timeout.clone()).until(rolled_out());
        let stuck = |pods: &[Pod]| pods.iter().filter(|pod| is_from(&template, pod)).find_map(why_stuck);
        let any_stuck = |pods: &[Pod]| Mismatch::unless(stuck(pods).is_some(), "none is stuck");
        let settled = |pods: &[Pod]| {
            let has_failed = |pod: &&Pod| has(json!({"status": {"phase": "Failed"}}))(pod).is_ok();
            let mut living = pods.iter().filter(|pod| !has_failed(pod) && !is_of_a_job(&json!(pod)));
            living.try_for_each(|pod| ready()(pod).map_err(|wrong| wrong.of(pod.name_any())))
        };
        tokio::select! {
            done = rollout => done?,
            Ok(pods) = self.wait_for_pods(server, timeout).until(any_stuck), if may_give_up => bail!("{}", stuck(&pods).unwrap_or_default()),
        };
        // The pods are checked too. A terminating pod of the old build could still act on the first case,
        // and the rollout status lags just after a crash.
        if !self.pods(server).await?.is_empty() {
            self.wait_for_pods(server, timeout).until(settled).await?;
        }
        Ok(())
    }

    pub async fn kill_pods(&self, server: &Server, timeout: &Timeout) -> Result<()> {
        let (api, mut pods) = (self.pod_api(server), self.pods(server).await?);
        pods.retain(|pod| !is_of_a_job(&json!(pod)));
        ensure!(!pods.is_empty(), "{} {} has no pod", self.kind, self.name);
        for pod in &pods {
            // With a grace period of 0, the Pod would vanish while its process still runs.
            api.delete(&pod.name_any(), &DeleteParams::default().grace_period(1)).await?;
        }
        for pod in &pods {
            let is_dead = |now: &Pod| {
                let mut containers =
                    now.status.iter().flat_map(|status| &status.container_statuses).flatten();
                let runs = containers
                    .any(|container| container.state.as_ref().is_some_and(|state| state.running.is_some()));
                Mismatch::unless(now.uid() != pod.uid() || !runs, "it still runs")
            };
            Wait::new(api.clone(), "Pod", &pod.name_any(), timeout.clone()).until_absent(is_dead).await?;
        }
        Ok(())
    }

    pub async fn log_tail(&self, server: &Server) -> Result<String> {
        let mut text = String::new();
        for pod in self.pods(server).await? {
            for container in &pod.spec.as_ref().context("the pod has no spec")?.containers {
                let params = LogParams {
                    container: Some(container.name.clone()),
                    tail_lines: Some(10),
                    limit_bytes: Some(16 << 10),
                    ..LogParams::default()
                };
                text += &self.pod_api(server).logs(&pod.name_any(), &params).await.unwrap_or_default();
            }
        }
        Ok(text)
    }

    fn pod_api(&self, server: &Server) -> Api<Pod> {
        Api::namespaced(server.client.clone(), &self.namespace)
    }

    pub async fn pods(&self, server: &Server) -> Result<Vec<Pod>> {
        Ok(self.pod_api(server).list(&ListParams::default().labels(&self.labels)).await?.items)
    }

    fn wait_for_pods(&self, server: &Server, timeout: &Timeout) -> WaitAll<Pod> {
        WaitAll::new(self.pod_api(server), "Pod", &self.labels, timeout.clone())
    }
}

/// Whether a pod is from this template. On a kept cluster, the last run's broken pod may still be there.
fn is_from(template: &Value, pod: &Pod) -> bool {
    let pattern = json!({
        "metadata": {"annotations": template["metadata"]["annotations"].as_object().cloned().unwrap_or_default()},
        "spec": {"containers": template["spec"]["containers"]},
    });
    let mut pod = pod.clone();
    pod.metadata.annotations.get_or_insert_default();
    serde_json::to_value(pod).is_ok_and(|pod| crate::manifest::matches(&pattern, &pod).is_ok())
}

fn why_stuck(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    status.init_container_statuses.iter().chain(&status.container_statuses).flatten().find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let reason = waiting.reason.as_deref()?;
        let is_stuck = matches!(reason, "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName")
            || (reason == "CrashLoopBackOff" && container.restart_count >= 2);
        is_stuck.then(|| {
            format!("Pod {}: {reason}: {}", pod.name_any(), waiting.message.as_deref().unwrap_or_default())
        })
    })
}

//! Leader election. An operator that does not hold its Lease runs and is ready, and does nothing.

use std::{
    collections::BTreeSet,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Namespace, Pod},
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Preconditions},
};
use serde_json::{Value, json};

use super::{READY_WITHIN, workload::Workload};
use crate::{
    api::{Server, api_for},
    cluster::{Cluster, RUN_LABEL, StateDir},
    deadline::{self, Expired},
    output::Warning,
    tools::items,
};

/// How long an operator gets to take a first Lease. Only its flags suggest that it will.
const FIRST_LEASE_WITHIN: Duration = Duration::from_secs(30);

/// Whether an operator's flags turn leader election on. It is unset once no Lease has followed.
pub(super) struct AsksForElection(AtomicBool);

impl AsksForElection {
    /// `words` are arguments such as `--leader-elect`, or variables as `NAME=VALUE`.
    pub fn by<'a>(words: impl Iterator<Item = &'a str>) -> Self {
        let setting = |word: &str| {
            let (name, value) = word.split_once('=').unwrap_or((word, "true"));
            let name = name.to_lowercase().replace('_', "-");
            let name = name.trim_start_matches('-').trim_start_matches("enable-");
            matches!(name, "leader-elect" | "leader-election").then_some(value == "true")
        };
        // A later flag overrides an earlier one.
        Self(AtomicBool::new(words.filter_map(setting).last() == Some(true)))
    }

    /// Waits until `leads`. `released` names the Leases that the operator is known to have held.
    async fn wait<F: Future<Output = Result<bool>>>(
        &self,
        released: &BTreeSet<String>,
        leads: impl Fn() -> F,
    ) -> Result<()> {
        let check = || async {
            ensure!(leads().await?, "no live process holds it");
            Ok(())
        };
        let within = |limit| deadline::retry(limit, Duration::from_millis(200), |_| true, check);
        if let Some(lease) = released.first() {
            let limit = deadline::shown(READY_WITHIN);
            let overdue = Expired(format!(
                "the operator has not taken over the Lease {lease} within {limit}; if it has stopped using that \
                 Lease, see that it is deleted, and run again"
            ));
            return within(READY_WITHIN).await.context(overdue);
        }
        if self.0.load(Ordering::Relaxed) && within(FIRST_LEASE_WITHIN).await.is_err() {
            self.0.store(false, Ordering::Relaxed);
            Warning::serious("the operator is set to elect a leader, and was not seen to hold a Lease, so it may be doing nothing").raise();
        }
        Ok(())
    }
}

/// The election of an operator that runs as a local process. Its Leases are those that are taken while it
/// runs.
pub(super) struct LocalElection {
    server: Server,
    state: StateDir,
    asks: AsksForElection,
    /// The Leases that had a holder before the process started.
    foreign: Mutex<BTreeSet<String>>,
}

impl LocalElection {
    pub fn new(cluster: &Cluster) -> Self {
        let asks = AsksForElection(AtomicBool::default());
        Self { server: cluster.server.clone(), state: cluster.state.clone(), asks, foreign: Mutex::default() }
    }

    /// Notes whether the arguments and the variables of the next process ask for an election.
    pub fn expect<'a>(&self, words: impl Iterator<Item = &'a str>) {
        self.asks.0.store(AsksForElection::by(words).0.into_inner(), Ordering::Relaxed);
    }

    /// Call this before the first process of a run starts.
    pub async fn begin(&self) -> Result<()> {
        let ours = self.state.record().operator_leases;
        let held = held(&self.server, "default").await?;
        *self.foreign.lock().unwrap() =
            held.iter().map(title).filter(|lease| !ours.contains(lease)).collect();
        self.release().await
    }

    /// Deletes the Leases of the process, which must be dead, and records that the next one has to take them.
    pub async fn release(&self) -> Result<()> {
        let leases = self.own().await?;
        self.state.update(|record| record.operator_leases.extend(leases.iter().map(title)))?;
        delete(&self.server, &leases).await
    }

    /// Waits until the process leads, or until it has died, which the monitor reports.
    pub async fn wait(&self, is_running: impl Fn() -> bool) -> Result<()> {
        let released = self.state.record().operator_leases;
        let leads = || async { Ok(!is_running() || !awaited(self.own().await?, &released).is_empty()) };
        let waited = self.asks.wait(&released, leads).await;
        if is_running() {
            self.state.update(|record| record.operator_leases.clear())?;
        }
        waited
    }

    /// A Lease in a case's namespace is the case's, even if the operator has made it.
    async fn own(&self) -> Result<Vec<Lease>> {
        let mut leases = held(&self.server, "default").await?;
        leases.retain(|lease| !self.foreign.lock().unwrap().contains(&title(lease)));
        if !leases.is_empty() {
            let namespaces = Api::<Namespace>::all(self.server.client.clone());
            let of_cases = namespaces.list(&ListParams::default().labels(RUN_LABEL)).await?;
            leases.retain(|lease| of_cases.iter().all(|it| it.metadata.name != lease.namespace()));
        }
        Ok(leases)
    }
}

/// Waits until one of a workload's present containers leads. With `may_release`, it does not wait for the
/// Lease of a dead one to run out.
pub(super) async fn wait_for_pods(server: &Server, workload: &Workload, may_release: bool) -> Result<()> {
    let mut dead = held(server, &workload.namespace).await?;
    // Elsewhere, a holder of this name could be another copy of the operator.
    let is_near = |lease: &Lease| {
        lease.namespace().is_some_and(|name| name == workload.namespace || name == "kube-system")
    };
    dead.retain(|lease| is_near(lease) && holder(lease).starts_with(&format!("{}-", workload.name)));
    let pod_api = api_for::<Pod>(&server.client, &workload.namespace);
    let neighbours = || async { pod_api.list(&Default::default()).await };
    if !dead.is_empty() {
        let pods = neighbours().await?;
        dead.retain(|lease| !pods.iter().any(|pod| is_held_by(lease, pod)));
    }
    if may_release {
        delete(server, &dead).await?;
    }
    let dead: BTreeSet<_> = dead.iter().map(title).collect();
    let leads = || async {
        // The dead holder may have been of another workload whose name begins like this one's.
        let pods = if dead.is_empty() { workload.pods(server).await? } else { neighbours().await?.items };
        let leases = awaited(held(server, &workload.namespace).await?, &dead);
        Ok(pods.is_empty() || leases.iter().any(|lease| pods.iter().any(|pod| is_held_by(lease, pod))))
    };
    workload.asks_for_election.wait(&dead, leads).await
}

/// The Leases that show a new leader: those that its predecessor held, or any if none is known.
fn awaited(mut leases: Vec<Lease>, released: &BTreeSet<String>) -> Vec<Lease> {
    leases.retain(|lease| released.is_empty() || released.contains(&title(lease)));
    leases
}

/// The Leases that have a holder, without those of Kubernetes itself. A user who may not list them all gets
/// those in `namespace`.
async fn held(server: &Server, namespace: &str) -> Result<Vec<Lease>> {
    let is_builtin = |lease: &Lease| match lease.namespace().as_deref() {
        Some("kube-system") => ["apiserver-", "kube-apiserver-", "kube-scheduler", "kube-controller-manager"]
            .iter()
            .any(|start| lease.name_any().starts_with(start)),
        place => place == Some("kube-node-lease"),
    };
    for api in [Api::<Lease>::all(server.client.clone()), Api::namespaced(server.client.clone(), namespace)] {
        match api.list(&Default::default()).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => {}
            listed => {
                let leases = listed.context("cannot list the Leases")?.into_iter();
                return Ok(leases.filter(|lease| !holder(lease).is_empty() && !is_builtin(lease)).collect());
            }
        }
    }
    Ok(Vec::new())
}

/// A Lease that has been renewed meanwhile has a living holder, and stays.
async fn delete(server: &Server, leases: &[Lease]) -> Result<()> {
    for lease in leases {
        let api = Api::<Lease>::namespaced(server.client.clone(), &lease.namespace().unwrap_or_default());
        let unchanged = Preconditions { uid: lease.uid(), resource_version: lease.resource_version() };
        match api.delete(&lease.name_any(), &DeleteParams::default().preconditions(unchanged)).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
            deleted => drop(deleted.with_context(|| format!("cannot release the Lease {}", title(lease)))?),
        }
    }
    Ok(())
}

/// A pod that has ended holds nothing, even while its object is still there.
///
/// A restarted container has the same host name, so the Lease must also have been renewed since it started.
fn is_held_by(lease: &Lease, pod: &Pod) -> bool {
    let (pod, spec) = (json!(pod), json!(lease.spec));
    let second = |time: &Value| time.as_str().and_then(|time| time.get(..19)).map(str::to_owned);
    let containers = items(&pod["status"]["containerStatuses"]);
    let started =
        containers.filter_map(|container| second(&container["state"]["running"]["startedAt"])).max();
    let node = pod["spec"]["nodeName"].as_str().filter(|_| pod["spec"]["hostNetwork"] == true);
    let mut names = pod["metadata"]["name"].as_str().into_iter().chain(node);
    // A host name is cut at 63 characters.
    names.any(|name| holder(lease).starts_with(name.get(..63).unwrap_or(name).trim_end_matches('-')))
        && started.is_some()
        && (spec["renewTime"].is_null() || second(&spec["renewTime"]) >= started)
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

fn title(lease: &Lease) -> String {
    format!("{}/{}", lease.namespace().unwrap_or_default(), lease.name_any())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_from_before_a_restart_is_not_the_new_containers() {
        let running = json!([{"name": "a", "state": {"running": {"startedAt": "2026-01-01T00:00:10Z"}}}]);
        let pod = serde_json::from_value(
            json!({"metadata": {"name": "op-1"}, "status": {"containerStatuses": running}}),
        )
        .unwrap();
        let is_held = |holder: &str, second: u32| {
            let spec = json!({"holderIdentity": holder, "renewTime": format!("2026-01-01T00:00:{second:02}.500000Z")});
            is_held_by(&serde_json::from_value(json!({"spec": spec})).unwrap(), &pod)
        };
        assert_eq!(
            [is_held("op-1_x", 10), is_held("op-1_x", 9), is_held("op-2_x", 11)],
            [true, false, false]
        );
        let ended = serde_json::from_value(json!({"metadata": {"name": "op-1"}})).unwrap();
        assert!(!is_held_by(
            &serde_json::from_value(json!({"spec": {"holderIdentity": "op-1_x"}})).unwrap(),
            &ended
        ));
    }
}

//! Watches the operator's pods, to follow their logs and to report crashes and deletions.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use kube::runtime::watcher::ListSemantic;
use serde_json::Value;
use tokio::task::JoinSet;

use super::Monitor;
use crate::{
    api::{ContainerRun, Informer, Query, Server},
    tools::{items, text},
};

pub(super) struct PodWatch {
    queries: Vec<Query>,
    tracker: Arc<Tracker>,
    _informers: Vec<Informer>,
}

struct Tracker {
    server: Server,
    monitor: Arc<Monitor>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Set after the first list. Exits in that list predate the watch, so they are not reported.
    has_begun: bool,
    /// How many exits each container is known to have had, by pod uid and container name.
    deaths: HashMap<(String, String), u64>,
    /// The pods not yet deleted, by uid, so that `refresh` can notice a deletion that the watch missed.
    living_pods: HashMap<String, Value>,
    removed_pods: HashSet<String>,
    followed: HashSet<String>,
    followers: JoinSet<()>,
}

impl PodWatch {
    pub async fn start(server: &Server, queries: Vec<Query>, monitor: Arc<Monitor>) -> Self {
        let tracker = Arc::new(Tracker { server: server.clone(), monitor, state: Mutex::default() });
        let informers = queries.iter().map(|query| {
            let tracker = tracker.clone();
            query.informer(server, ListSemantic::MostRecent, move |pod, is_deleted| {
                tracker.see(&pod, is_deleted)
            })
        });
        let informers = futures::future::join_all(informers).await;
        tracker.state.lock().unwrap().has_begun = true;
        Self { queries, tracker, _informers: informers }
    }

    /// Tells the monitor what has happened up to now, even if the watch lags.
    pub async fn refresh(&self) -> Result<()> {
        let mut unseen = self.tracker.state.lock().unwrap().living_pods.clone();
        for query in &self.queries {
            for pod in query.list(&self.tracker.server).await.context("cannot list the operator's pods")? {
                unseen.remove(text(&pod["metadata"]["uid"]));
                self.tracker.see(&pod, false);
            }
        }
        // Pods that the list no longer has were deleted without the watch reporting it yet.
        unseen.values().for_each(|pod| self.tracker.see(pod, true));
        Ok(())
    }
}

impl Tracker {
    fn see(&self, pod: &Value, is_deleted: bool) {
        if is_of_a_job(pod) {
            return;
        }
        let state = &mut *self.state.lock().unwrap();
        let (uid, name) = (text(&pod["metadata"]["uid"]).to_owned(), text(&pod["metadata"]["name"]));
        let report = |is_crash, what| {
            if state.has_begun {
                self.monitor.report(is_crash, pod["spec"]["nodeName"].as_str(), what);
            }
        };
        let is_leaving = is_deleted || pod["metadata"]["deletionTimestamp"].is_string();
        if is_leaving && state.removed_pods.insert(uid.clone()) {
            report(false, format!("Pod {name} was deleted"));
        }
        if state.removed_pods.contains(&uid) {
            state.living_pods.remove(&uid);
            return;
        }
        state.living_pods.entry(uid.clone()).or_insert_with(|| pod.clone());
        for container in lasting_containers(pod) {
            let known = state.deaths.entry((uid.clone(), text(&container["name"]).to_owned())).or_default();
            if let Some((count, how)) = deaths(container).filter(|(count, _)| count > known) {
                *known = count;
                report(true, format!("the container {} of Pod {name} {how}", text(&container["name"])));
            }
        }

        while state.followers.try_join_next().is_some() {}
        for run in ContainerRun::all_of(pod).into_iter().filter(|run| state.followed.insert(run.id.clone())) {
            let (client, monitor, only_new) =
                (self.server.client.clone(), self.monitor.clone(), !state.has_begun);
            state.followers.spawn(async move {
                let mut pending = Vec::new();
                run.follow(client, only_new, |bytes| monitor.add_output(&mut pending, bytes)).await;
                monitor.end_line(&mut pending);
            });
        }
    }
}

/// Whether a pod runs to completion. Hooks and migrations often share the operator's labels, and may exit.
pub(super) fn is_of_a_job(pod: &Value) -> bool {
    pod["spec"]["restartPolicy"] != "Always"
}

/// The statuses of the containers that are meant to keep running, sidecars among them.
fn lasting_containers(pod: &Value) -> impl Iterator<Item = &Value> {
    let is_sidecar = |status: &&Value| {
        items(&pod["spec"]["initContainers"])
            .any(|init| init["name"] == status["name"] && init["restartPolicy"] == "Always")
    };
    items(&pod["status"]["containerStatuses"])
        .chain(items(&pod["status"]["initContainerStatuses"]).filter(is_sidecar))
}

/// How many times a container has exited, and a description of the last exit.
fn deaths(container: &Value) -> Option<(u64, String)> {
    let last = container["state"].get("terminated").or(container["lastState"].get("terminated"))?;
    // The kubelet raises restartCount only when the container starts again, so a stopped one adds 1.
    let count = container["restartCount"].as_u64()? + u64::from(!container["state"]["running"].is_object());
    Some((count, format!("exited with code {} ({})", last["exitCode"], text(&last["reason"]))))
}

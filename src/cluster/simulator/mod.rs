//! Plays the kubelets and a storage provisioner for a bare cluster. No container runs.

mod nodes;
mod pods;
mod requirements;
mod volumes;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use kube::runtime::watcher::ListSemantic;
use serde_json::Value;
use tokio::{sync::mpsc, task::JoinSet};

use crate::{
    api::{Informer, Query, REQUESTS_AT_ONCE, Server, within},
    output::Warning,
    tools::text,
};

const RETRY_AFTER: Duration = Duration::from_millis(300);

/// It works until it is dropped.
pub(super) struct Simulator {
    /// How long a pod terminates in each of these. Elsewhere it goes at once.
    pub slow_namespaces: Arc<Mutex<HashMap<String, Duration>>>,
    _informers: Vec<Informer>,
    _tasks: JoinSet<()>,
}

impl Simulator {
    pub async fn start(server: &Server) -> Result<Self> {
        let (mut informers, mut tasks) = (Vec::new(), JoinSet::new());
        let slow_namespaces = Arc::<Mutex<HashMap<String, Duration>>>::default();
        let start = async {
            volumes::drop_scheduling_warnings(server).await?;
            nodes::register(server).await?;
            tasks.spawn(nodes::beat(server.clone()));
            volumes::add_default_class(server).await?;
            let (changed, changes) = mpsc::unbounded_channel();
            for kind in ["Pod", "PersistentVolumeClaim", "PersistentVolume"] {
                let (query, changed) =
                    (Query::new(server.kind("v1", kind, Duration::ZERO).await?, None), changed.clone());
                let see = move |object, is_deleted| _ = changed.send((object, is_deleted));
                informers.push(query.informer(server, ListSemantic::Any, see).await);
            }
            tasks.spawn(follow(server.clone(), changes, slow_namespaces.clone()));
            nodes::wait_until_schedulable(server).await
        };
        within(Duration::from_mins(1), start).await.context("cannot simulate pods")?;
        Warning::minor("pods are simulated: they turn ready, and no container runs").raise();
        Ok(Self { slow_namespaces, _informers: informers, _tasks: tasks })
    }
}

/// Acts on the latest version of each object. One that fails, as for a missing Secret, is tried again.
async fn follow(
    server: Server,
    mut changes: mpsc::UnboundedReceiver<(Value, bool)>,
    slow_namespaces: Arc<Mutex<HashMap<String, Duration>>>,
) {
    let (mut due, mut arrived, mut terminating) = (HashMap::new(), Vec::new(), HashMap::new());
    while tokio::time::timeout(RETRY_AFTER, changes.recv_many(&mut arrived, 1000)).await != Ok(0) {
        for (object, is_deleted) in arrived.drain(..) {
            let uid = object["metadata"]["uid"].to_string();
            if is_deleted {
                terminating.remove(&uid);
                due.remove(&uid)
            } else {
                due.insert(uid, object)
            };
        }
        let is_due = |uid: &String, object: &mut Value| {
            let metadata = &object["metadata"];
            let is_terminating = object["kind"] == "Pod" && metadata["deletionTimestamp"].is_string();
            let time = slow_namespaces.lock().unwrap().get(text(&metadata["namespace"])).copied();
            time.filter(|_| is_terminating).is_none_or(|time| {
                terminating.entry(uid.clone()).or_insert_with(Instant::now).elapsed() > time
            })
        };
        let attempts: Vec<_> =
            due.extract_if(is_due).map(|(uid, object)| attempt(&server, uid, object)).collect();
        let failed: Vec<_> = stream::iter(attempts).buffer_unordered(REQUESTS_AT_ONCE).collect().await;
        due.extend(failed.into_iter().flatten());
    }
}

/// Returns the object if it has to be tried again.
async fn attempt(server: &Server, uid: String, object: Value) -> Option<(String, Value)> {
    let act = async {
        match object["kind"].as_str() {
            Some("Pod") => pods::run(server, &object).await,
            Some("PersistentVolumeClaim") => volumes::provide(server, &object).await,
            _ => volumes::reclaim(server, &object).await,
        }
    };
    within(Duration::from_secs(10), act).await.is_err().then_some((uid, object))
}

async fn apply(server: &Server, object: &Value) -> Result<()> {
    let api = server.api_of_object(object, "", Duration::ZERO).await?;
    server.apply(&api, object, Duration::ZERO).await.map(drop)
}

//! The recording of one case: its objects, events and pod logs.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, future::join_all, stream};
use serde_json::Value;
use tokio::sync::watch;

use super::{FROM_THE_CACHE, Observer, history::History, pod_logs::PodLogs};
use crate::{
    api::{Informer, Kind, Query, REQUESTS_AT_ONCE, Server, within},
    deadline,
    manifest::Mismatch,
    output::{Line, secrets},
};

/// How long an image pull may keep failing. It leaves time for the kubelet's second and third attempt.
const PULL_TIMEOUT: Duration = Duration::from_secs(30);

/// Receives every version of one case's objects from the informers.
pub(super) struct Sink {
    history: watch::Sender<History>,
    logs: PodLogs,
    /// The last version of the ServiceAccount `default`.
    account: watch::Sender<Value>,
    follower: Mutex<Option<Follower>>,
}

type Follower = Box<dyn Fn(&Value, bool) + Send>;

impl Sink {
    pub fn new(server: &Server, names_namespaces: bool) -> Self {
        let mut history = History::new();
        history.names_namespaces = names_namespaces;
        Self {
            history: watch::Sender::new(history),
            logs: PodLogs::new(server.client.clone()),
            account: watch::Sender::default(),
            follower: Mutex::default(),
        }
    }

    pub fn see(&self, object: Value, is_deleted: bool) {
        secrets::learn(&object);
        if object["kind"] == "Pod" && !is_deleted {
            self.logs.follow_new_containers(&object);
        }
        if is_default_account(&object) && !is_deleted {
            self.account.send_replace(object.clone());
        }
        self.follower.lock().unwrap().iter().for_each(|see| see(&object, is_deleted));
        self.history.send_modify(|history| history.see(object, is_deleted));
    }
}

pub(super) fn is_default_account(object: &Value) -> bool {
    object["kind"] == "ServiceAccount" && object["metadata"]["name"] == "default"
}

/// One case's objects, their changes, its events and the logs of its pods.
pub(crate) struct Recording {
    server: Server,
    namespace: String,
    sink: Arc<Sink>,
    queries: Mutex<Vec<Query>>,
    informers: Mutex<Vec<Informer>>,
}

impl Recording {
    /// Starts recording. It opens its own informers for the `unshared` kinds, which no shared watch covers.
    pub(super) async fn start(
        observer: &Observer,
        namespace: &str,
        sink: Arc<Sink>,
        unshared: &[Kind],
    ) -> Self {
        let query = |kind: &Kind| Query::new(kind.clone(), Some(namespace));
        let recording = Self {
            server: observer.server.clone(),
            namespace: namespace.to_owned(),
            sink,
            queries: Mutex::new(observer.kinds.iter().map(query).collect()),
            informers: Mutex::default(),
        };
        join_all(unshared.iter().map(|kind| recording.informer(query(kind)))).await;
        recording
    }

    /// Adds an object to the recording, if it is outside the case's namespace or its kind is not watched yet.
    pub async fn include(&self, kind: Kind, namespace: Option<&str>, name: &str) {
        let name = (namespace != Some(&self.namespace)).then(|| name.to_owned());
        let query = Query { name, ..Query::new(kind, namespace) };
        {
            let mut queries = self.queries.lock().unwrap();
            let is_same = |other: &Query| {
                other.kind.is(&query.kind)
                    && (&other.namespace, &other.name) == (&query.namespace, &query.name)
            };
            // Leases and Nodes are skipped, because their heartbeats would bury every other change.
            if queries.iter().any(is_same) || matches!(query.kind.resource.kind.as_str(), "Lease" | "Node") {
                return;
            }
            queries.push(query.clone());
        }
        self.informer(query).await;
    }

    /// Lists everything afresh, so that a lagging or dead watch hides nothing.
    pub async fn refresh(&self) -> Result<()> {
        let queries = self.queries.lock().unwrap().clone();
        let refresh = async |query: Query| {
            let before = self.sink.history.borrow().living_in(&query);
            let listed = match query.list(&self.server).await {
                // A 404 means that the kind's CRD was deleted, and its objects with it.
                Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
                listed => {
                    listed.with_context(|| format!("cannot list every {}", query.kind.resource.kind))?
                }
            };
            for uid in
                before.iter().filter(|uid| listed.iter().all(|object| object["metadata"]["uid"] != **uid))
            {
                self.sink.history.send_modify(|history| history.note_deletion(uid));
            }
            listed.into_iter().for_each(|object| self.sink.see(object, false));
            Ok(())
        };
        let refreshed: Vec<_> =
            stream::iter(queries).map(refresh).buffer_unordered(REQUESTS_AT_ONCE).collect().await;
        refreshed.into_iter().collect()
    }

    /// Waits until no recorded object has changed for `time`. The quiet period must begin within `limit`.
    pub async fn quiet_for(&self, time: Duration, limit: Duration) -> Result<()> {
        let refresh = || within(limit.max(Duration::from_secs(30)), self.refresh());
        refresh().await?;
        ensure!(
            self.sink.history.borrow().has_objects(),
            "0 matched: the case has no object to watch for writes"
        );
        let started = Instant::now();
        let quiet_since = || self.sink.history.borrow().last_write.max(started);
        while quiet_since() <= started + deadline::scaled(limit) {
            let since = quiet_since();
            tokio::time::sleep_until((since + time).into()).await;
            if quiet_since() == since {
                refresh().await?;
            }
            if quiet_since() == since {
                return Ok(());
            }
        }
        Err(Mismatch::new(self.sink.history.borrow().busiest_since(started)).into())
    }

    /// Passes each further version of an object to `see`, whole, with whether the object is deleted.
    pub fn follow(&self, see: impl Fn(&Value, bool) + Send + 'static) {
        *self.sink.follower.lock().unwrap() = Some(Box::new(see));
    }

    /// Waits until a watch has delivered the namespace's ServiceAccount `default` and `is_usable` accepts it.
    pub async fn has_account(&self, is_usable: impl Fn(&Value) -> bool) {
        let is_ours = |account: &Value| account["metadata"]["namespace"] == *self.namespace;
        let _ =
            self.sink.account.subscribe().wait_for(|account| is_ours(account) && is_usable(account)).await;
    }

    /// Waits until a pod has failed to pull its image for `PULL_TIMEOUT`, and returns the reason.
    pub async fn stuck_on_an_image(&self) -> String {
        let (mut history, limit) = (self.sink.history.subscribe(), deadline::scaled(PULL_TIMEOUT));
        loop {
            let oldest = history.borrow_and_update().oldest_pull_failure();
            match oldest {
                Some(failure) if failure.at.elapsed() >= limit => return failure.text,
                Some(failure) => tokio::time::sleep_until((failure.at + limit).into()).await,
                None => drop(history.changed().await),
            }
        }
    }

    pub fn changes(&self, since: Instant) -> Vec<Line> {
        self.sink.history.borrow().changes.since(since)
    }

    pub fn events(&self, since: Instant) -> Vec<Line> {
        self.sink.history.borrow().events.since(since)
    }

    /// The last state of each object, deleted ones too.
    pub fn objects_as_yaml(&self) -> String {
        self.sink.history.borrow().as_yaml()
    }

    /// A file name and a text for each run of each container.
    pub async fn pod_logs(&self) -> Vec<(String, String)> {
        self.sink.logs.texts().await
    }

    async fn informer(&self, query: Query) {
        let sink = self.sink.clone();
        let see = move |object, is_deleted| sink.see(object, is_deleted);
        let informer = query.informer(&self.server, FROM_THE_CACHE, see).await;
        self.informers.lock().unwrap().push(informer);
    }
}

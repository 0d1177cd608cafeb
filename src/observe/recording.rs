use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use serde_json::Value;
use tokio::sync::watch;

use super::{FROM_THE_CACHE, journal::Journal, pod_logs::PodLogs};
use crate::{
    api::{Feed, Kind, Scope, Server, within},
    deadline,
    event::{Line, secrets},
    manifest::Mismatch,
};

/// Long enough for the kubelet's second and third attempt.
const PULL_PATIENCE: Duration = Duration::from_secs(30);

/// Where the versions of one case's objects go.
pub(super) struct Sink {
    journal: watch::Sender<Journal>,
    logs: PodLogs,
    /// The last version of the ServiceAccount `default`.
    account: watch::Sender<Value>,
}

impl Sink {
    pub fn new(server: &Server) -> Self {
        Self {
            journal: watch::Sender::new(Journal::new()),
            logs: PodLogs::new(server.client.clone()),
            account: watch::Sender::default(),
        }
    }

    pub fn see(&self, object: Value, is_deleted: bool) {
        secrets::learn(&object);
        if object["kind"] == "Pod" && !is_deleted {
            self.logs.follow_new_containers(&object);
        }
        if object["kind"] == "ServiceAccount" && object["metadata"]["name"] == "default" && !is_deleted {
            self.account.send_replace(object.clone());
        }
        self.journal.send_modify(|journal| journal.see(object, is_deleted));
    }
}

/// One case's objects, their changes, its events and the logs of its pods.
pub(crate) struct Recording {
    server: Server,
    namespace: String,
    sink: Arc<Sink>,
    scopes: Mutex<Vec<Scope>>,
    feeds: Mutex<Vec<Feed>>,
}

impl Recording {
    /// It opens watches of its own for the `unshared` kinds.
    pub(super) async fn start(
        server: &Server,
        namespace: &str,
        sink: Arc<Sink>,
        scopes: Vec<Scope>,
        unshared: &[Kind],
    ) -> Self {
        let recording = Self {
            server: server.clone(),
            namespace: namespace.to_owned(),
            sink,
            scopes: Mutex::new(scopes.clone()),
            feeds: Mutex::default(),
        };
        join_all(
            scopes.iter().filter(|scope| unshared.contains(&scope.kind)).map(|scope| recording.feed(scope)),
        )
        .await;
        recording
    }

    /// Records an object too that is outside the namespace, or of a kind that is new.
    pub async fn include(&self, kind: Kind, namespace: Option<&str>, name: &str) {
        let name = (namespace != Some(&self.namespace)).then(|| name.to_owned());
        let scope = Scope { name, ..Scope::new(kind, namespace) };
        {
            let mut scopes = self.scopes.lock().unwrap();
            let is_same = |other: &Scope| {
                other.kind.is(&scope.kind)
                    && (&other.namespace, &other.name) == (&scope.namespace, &scope.name)
            };
            // Their heartbeats would drown all else.
            if scopes.iter().any(is_same) || matches!(scope.kind.resource.kind.as_str(), "Lease" | "Node") {
                return;
            }
            scopes.push(scope.clone());
        }
        self.feed(&scope).await;
    }

    /// Lists everything afresh, so that a lagging or dead watch hides nothing.
    pub async fn refresh(&self) -> Result<()> {
        let scopes = self.scopes.lock().unwrap().clone();
        let refresh = async |scope: Scope| {
            let before = self.sink.journal.borrow().living_in(&scope);
            let listed = match scope.list(&self.server).await {
                // Its CRD has gone.
                Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
                listed => {
                    listed.with_context(|| format!("cannot list every {}", scope.kind.resource.kind))?
                }
            };
            for uid in
                before.iter().filter(|uid| listed.iter().all(|object| object["metadata"]["uid"] != **uid))
            {
                self.sink.journal.send_modify(|journal| journal.note_deletion(uid));
            }
            listed.into_iter().for_each(|object| self.sink.see(object, false));
            Ok(())
        };
        join_all(scopes.into_iter().map(refresh)).await.into_iter().collect()
    }

    /// Waits until nothing has been written for `time`. That stretch must begin within `patience`.
    pub async fn quiet_for(&self, time: Duration, patience: Duration) -> Result<()> {
        let refresh = || within(patience.max(Duration::from_secs(30)), self.refresh());
        refresh().await?;
        ensure!(
            self.sink.journal.borrow().has_objects(),
            "0 matched: the case has no object that could be written"
        );
        let started = Instant::now();
        let quiet_since = || self.sink.journal.borrow().last_write.max(started);
        while quiet_since() <= started + deadline::scaled(patience) {
            let since = quiet_since();
            tokio::time::sleep_until((since + time).into()).await;
            if quiet_since() == since {
                refresh().await?;
            }
            if quiet_since() == since {
                return Ok(());
            }
        }
        Err(Mismatch::new(self.sink.journal.borrow().busiest_since(started)).into())
    }

    /// Returns when a watch has delivered the ServiceAccount `default`, and it `is_usable`.
    pub async fn has_account(&self, is_usable: impl Fn(&Value) -> bool) {
        let is_ours = |account: &Value| account["metadata"]["namespace"] == *self.namespace;
        let _ =
            self.sink.account.subscribe().wait_for(|account| is_ours(account) && is_usable(account)).await;
    }

    /// Returns the cause when a pod has long been unable to get its image.
    pub async fn stuck_on_an_image(&self) -> String {
        let (mut journal, limit) = (self.sink.journal.subscribe(), deadline::scaled(PULL_PATIENCE));
        loop {
            let oldest = journal.borrow_and_update().oldest_pull_failure();
            match oldest {
                Some(failure) if failure.at.elapsed() >= limit => return failure.text,
                Some(failure) => tokio::time::sleep_until((failure.at + limit).into()).await,
                None => drop(journal.changed().await),
            }
        }
    }

    pub fn changes(&self, since: Instant) -> Vec<Line> {
        self.sink.journal.borrow().changes.since(since)
    }

    pub fn events(&self, since: Instant) -> Vec<Line> {
        self.sink.journal.borrow().events.since(since)
    }

    /// The last state of each object, deleted ones too.
    pub fn objects_as_yaml(&self) -> String {
        self.sink.journal.borrow().as_yaml()
    }

    /// A file name and a text for each run of each container.
    pub async fn pod_logs(&self) -> Vec<(String, String)> {
        self.sink.logs.texts().await
    }

    async fn feed(&self, scope: &Scope) {
        let sink = self.sink.clone();
        let feed = scope
            .feed(&self.server, FROM_THE_CACHE, move |object, is_deleted| sink.see(object, is_deleted))
            .await;
        self.feeds.lock().unwrap().push(feed);
    }
}

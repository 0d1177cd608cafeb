//! The work of Kubernetes' namespace controller, done at once and for many namespaces together.
//!
//! That controller waits five seconds, and then asks about every kind for each namespace in turn. It still
//! runs, and finishes whatever is given up here.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Namespace, Node};
use kube::{Api, ResourceExt};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use super::{REQUESTS_AT_ONCE, Server, namespace::Content, within};

/// How long the namespace controller waits for the writes that were admitted before a deletion.
const CONTROLLER_DELAY: Duration = Duration::from_secs(5);
const PASS_LIMIT: Duration = Duration::from_secs(30);
/// A namespace in which nothing has changed for this long is left to Kubernetes.
const STUCK_AFTER: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);
/// kubeadm's label for a control plane, and the one that it had before Kubernetes 1.20.
const CONTROL_PLANE: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

pub(crate) struct NamespaceDeleter {
    passes: Arc<Passes>,
    queue: mpsc::UnboundedSender<Terminating>,
    _task: AbortOnDropHandle<()>,
}

struct Terminating {
    name: String,
    /// The UIDs of the objects that have been sent a DELETE.
    deleted: HashSet<String>,
    refusing_since: Instant,
    last_progress: Instant,
    /// Dropped unsent, it leaves the namespace to Kubernetes.
    gone: Option<oneshot::Sender<()>>,
}

struct Passes {
    server: Server,
    /// The namespaces that were finalized here. A write that was admitted earlier can still land in one.
    finalized: Mutex<HashSet<String>>,
}

impl NamespaceDeleter {
    pub fn start(server: &Server) -> Self {
        let passes = Arc::new(Passes { server: server.clone(), finalized: Mutex::default() });
        let (queue, arrivals) = mpsc::unbounded_channel();
        Self { _task: AbortOnDropHandle::new(tokio::spawn(passes.clone().run(arrivals))), passes, queue }
    }

    /// Empties and finalizes a namespace that has been deleted. Returns whether it is gone.
    pub async fn complete(&self, name: &str) -> bool {
        let (gone, has_gone) = oneshot::channel();
        let namespace = || Terminating {
            name: name.to_owned(),
            deleted: HashSet::new(),
            refusing_since: Instant::now(),
            last_progress: Instant::now(),
            gone: Some(gone),
        };
        matches!(within(PASS_LIMIT, self.passes.server.refuses_objects_in(name)).await, Ok(true))
            && self.queue.send(namespace()).is_ok()
            && has_gone.await.is_ok()
    }

    /// Deletes what has landed in the finalized namespaces since the last pass, for a cluster that stays.
    pub async fn delete_late_objects(&self) -> Result<()> {
        if self.passes.finalized.lock().unwrap().is_empty() {
            return Ok(());
        }
        within(PASS_LIMIT, self.passes.pass(&mut [])).await.map(drop)
    }
}

impl Passes {
    async fn run(self: Arc<Self>, mut arrivals: mpsc::UnboundedReceiver<Terminating>) {
        // One API server's refusal of new objects says nothing about another's.
        if !matches!(within(PASS_LIMIT, self.control_planes()).await, Ok(..=1)) {
            return;
        }
        let mut batch = Vec::new();
        while !batch.is_empty() || arrivals.recv_many(&mut batch, usize::MAX).await > 0 {
            batch.extend(std::iter::from_fn(|| arrivals.try_recv().ok()));
            let started = Instant::now();
            let Ok(has_progressed) = within(PASS_LIMIT, self.pass(&mut batch)).await else {
                batch.clear();
                continue;
            };
            batch.retain(|namespace| {
                namespace.gone.is_some() && namespace.last_progress.elapsed() < STUCK_AFTER
            });
            match batch.iter().map(|namespace| namespace.last_progress.elapsed()).min() {
                // All are waiting, as for a finalizer, so the pauses grow.
                Some(idle) if !has_progressed => sleep(idle.min(LONGEST_PAUSE)).await,
                // Cases are still ending. A pause makes the next batch larger, and leaves the server to them.
                _ if !arrivals.is_empty() => sleep(started.elapsed().min(LONGEST_PAUSE)).await,
                _ => {}
            }
        }
    }

    /// Lists every kind once, and takes each namespace one step on. Returns whether any got further.
    async fn pass(&self, batch: &mut [Terminating]) -> Result<bool> {
        let started = Instant::now();
        let (mut contents, namespaces, has_webhooks) =
            tokio::try_join!(self.server.contents(), self.namespaces(), self.server.has_webhooks())?;
        let mut steps = Vec::new();
        for namespace in batch.iter_mut() {
            let objects = contents.remove(&namespace.name).unwrap_or_default();
            // A webhook can hold an admitted write for seconds, so it gets as long as Kubernetes gives it.
            if !(objects.is_empty() && has_webhooks && started < namespace.refusing_since + CONTROLLER_DELAY)
            {
                steps.push(self.advance(namespaces.get(&namespace.name), namespace, objects));
            }
        }
        stream::iter(steps).buffer_unordered(REQUESTS_AT_ONCE).collect::<()>().await;

        contents.retain(|name, _| {
            self.finalized.lock().unwrap().contains(name) && !namespaces.contains_key(name)
        });
        self.server.delete_contents(&contents.into_values().flatten().collect::<Vec<_>>()).await?;
        Ok(batch.iter().any(|namespace| namespace.last_progress > started))
    }

    async fn advance(&self, stored: Option<&Namespace>, namespace: &mut Terminating, objects: Vec<Content>) {
        match self.step(stored, namespace, objects).await {
            Ok(false) => {}
            Ok(true) => {
                namespace.last_progress = Instant::now();
                namespace.gone.take().map(|gone| gone.send(()));
            }
            Err(_) => namespace.gone = None,
        }
    }

    /// Returns whether the namespace is gone. An error leaves it to Kubernetes.
    async fn step(
        &self,
        stored: Option<&Namespace>,
        namespace: &mut Terminating,
        mut objects: Vec<Content>,
    ) -> Result<bool> {
        let Some(stored) = stored else { return Ok(true) };
        anyhow::ensure!(stored.metadata.deletion_timestamp.is_some(), "it has been made again");
        if objects.is_empty() {
            self.finalized.lock().unwrap().insert(namespace.name.clone());
            return self.server.finalize(stored).await;
        }
        // As in Kubernetes, a pod keeps its network policies and its volumes until it has stopped.
        if objects.iter().any(Content::is_pod) {
            objects.retain(Content::is_pod);
        }
        objects.retain(|Content { metadata, .. }| {
            metadata.deletion_timestamp.is_none() && namespace.deleted.insert(metadata.uid.clone())
        });
        if !objects.is_empty() {
            self.server.delete_contents(&objects).await?;
            namespace.last_progress = Instant::now();
        }
        Ok(false)
    }

    async fn namespaces(&self) -> Result<HashMap<String, Namespace>> {
        let listed = Api::<Namespace>::all(self.server.client.clone()).list(&Default::default()).await?;
        Ok(listed.into_iter().map(|namespace| (namespace.name_any(), namespace)).collect())
    }

    async fn control_planes(&self) -> Result<usize> {
        let nodes = Api::<Node>::all(self.server.client.clone()).list(&Default::default()).await?;
        let is_control_plane =
            |node: &Node| CONTROL_PLANE.iter().any(|label| node.labels().contains_key(*label));
        Ok(nodes.into_iter().filter(is_control_plane).count())
    }
}

//! What happens in each case's namespace, recorded while it happens.

mod changes;
mod journal;
mod pod_logs;
mod recording;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

use anyhow::Result;
use futures::future::join_all;
use kube::runtime::watcher::ListSemantic;
use serde_json::Value;

pub(crate) use self::recording::Recording;
use self::recording::Sink;
use crate::{
    api::{Feed, Kind, Scope, Server},
    event::secrets,
};

/// Where each case needs watches of its own, it gets them for these groups and for what it applies.
const BASIC_GROUPS: [&str; 2] = ["apps", "batch"];
/// These repeat other groups, or change all the time by design.
const PASSED_OVER_GROUPS: [&str; 3] = ["events.k8s.io", "extensions", "coordination.k8s.io"];

/// It spares etcd. A first list that is a little old only gives the watch more to deliver.
const FROM_THE_CACHE: ListSemantic = ListSemantic::Any;

type Routes = Mutex<HashMap<String, Weak<Sink>>>;

/// The watches that all cases on a cluster share.
pub(crate) struct Observer {
    server: Server,
    kinds: Vec<Kind>,
    /// By namespace. Absent where the rest of the cluster is not ours to read.
    routes: Option<Arc<Routes>>,
    _feeds: Vec<Feed>,
}

impl Observer {
    /// With `whole_cluster`, one watch for each kind serves all cases.
    pub async fn start(server: &Server, whole_cluster: bool, operator_namespaces: &[String]) -> Result<Self> {
        let is_wanted = |group: &str| {
            if whole_cluster { !PASSED_OVER_GROUPS.contains(&group) } else { BASIC_GROUPS.contains(&group) }
        };
        let mut kinds = server.watchable_kinds(is_wanted).await?;
        // EndpointSlices say the same, and old controllers hold elections in these.
        kinds.retain(|kind| kind.resource.kind != "Endpoints");

        let routes = Arc::<Routes>::default();
        let scopes: Vec<_> = if whole_cluster {
            kinds.iter().map(|kind| Scope::new(kind.clone(), None)).collect()
        } else {
            let secrets = kinds.iter().filter(|kind| kind.resource.kind == "Secret");
            secrets
                .flat_map(|kind| operator_namespaces.iter().map(|name| Scope::new(kind.clone(), Some(name))))
                .collect()
        };
        let feeds = scopes.iter().map(|scope| {
            let routes = routes.clone();
            scope.feed(server, FROM_THE_CACHE, move |object, is_deleted| route(&routes, object, is_deleted))
        });
        let feeds = join_all(feeds).await;
        Ok(Self { server: server.clone(), kinds, routes: whole_cluster.then_some(routes), _feeds: feeds })
    }

    /// Records a namespace until the result is dropped.
    pub async fn record(&self, namespace: &str) -> Recording {
        let sink = Arc::new(Sink::new(&self.server));
        let scopes = self.kinds.iter().map(|kind| Scope::new(kind.clone(), Some(namespace))).collect();
        if let Some(routes) = &self.routes {
            let mut routes = routes.lock().unwrap();
            routes.retain(|_, sink| sink.strong_count() > 0);
            routes.insert(namespace.to_owned(), Arc::downgrade(&sink));
        }
        Recording::start(&self.server, namespace, sink, scopes, self.routes.is_some()).await
    }
}

fn route(routes: &Routes, object: Value, is_deleted: bool) {
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
    let sink = routes.lock().unwrap().get(namespace).and_then(Weak::upgrade);
    match sink {
        Some(sink) => sink.see(object, is_deleted),
        None => secrets::learn(&object),
    }
}

//! What happens in each case's namespace, recorded while it happens.

mod changes;
mod history;
mod pod_logs;
mod recording;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

use anyhow::Result;
use futures::future::join_all;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt, api::ListParams, runtime::watcher::ListSemantic};
use serde_json::Value;

pub(crate) use self::recording::Recording;
use self::recording::Sink;
use crate::{
    api::{Informer, Kind, Query, Server},
    output::secrets,
};

/// On somebody else's cluster only these groups are watched, and what a case applies.
const BASIC_GROUPS: [&str; 2] = ["apps", "batch"];
/// These repeat other groups, or change all the time by design.
const PASSED_OVER_GROUPS: [&str; 3] = ["events.k8s.io", "extensions", "coordination.k8s.io"];

/// More would make the address of a watch too long for some proxies.
const MAX_LEFT_OUT: u32 = 64;
/// It spares etcd. A first list that is a little old only gives the watch more to deliver.
const FROM_THE_CACHE: ListSemantic = ListSemantic::Any;

type Routes = Mutex<HashMap<String, Weak<Sink>>>;

/// The watches that all cases on a cluster share.
pub(crate) struct Observer {
    server: Server,
    kinds: Vec<Kind>,
    /// No shared watch covers these, so each case opens its own.
    unshared: Vec<Kind>,
    /// By namespace.
    routes: Arc<Routes>,
    _informers: Vec<Informer>,
}

impl Observer {
    /// One watch for each kind serves all cases. Without `whole_cluster` it leaves out the namespaces that
    /// are there already, and only the Secrets of the cases and the operator are read.
    pub async fn start(server: &Server, whole_cluster: bool, operator_namespaces: &[String]) -> Result<Self> {
        let is_wanted = |group: &str| {
            if whole_cluster { !PASSED_OVER_GROUPS.contains(&group) } else { BASIC_GROUPS.contains(&group) }
        };
        let mut kinds = server.watchable_kinds(is_wanted).await?;
        // EndpointSlices say the same, and old controllers hold elections in these.
        kinds.retain(|kind| kind.resource.kind != "Endpoints");

        let left_out = if whole_cluster { Some(Vec::new()) } else { namespaces_if_few(server).await };
        let mut queries = Vec::new();
        for kind in &kinds {
            if kind.resource.kind == "Secret" && !whole_cluster {
                queries.extend(operator_namespaces.iter().map(|name| Query::new(kind.clone(), Some(name))));
            } else {
                queries.extend(
                    left_out.clone().map(|except| Query { except, ..Query::new(kind.clone(), None) }),
                );
            }
        }
        let routes = Arc::<Routes>::default();
        let informers = queries.iter().map(|query| {
            let routes = routes.clone();
            query.informer(server, FROM_THE_CACHE, move |object, is_deleted| {
                route(&routes, object, is_deleted)
            })
        });
        let informers = join_all(informers).await;
        let mut unshared = kinds.clone();
        for (query, _) in queries
            .iter()
            .zip(&informers)
            .filter(|(query, informer)| query.namespace.is_none() && informer.has_listed)
        {
            unshared.retain(|kind| *kind != query.kind);
        }
        Ok(Self { server: server.clone(), kinds, unshared, routes, _informers: informers })
    }

    /// Records a namespace until the result is dropped.
    pub async fn record(&self, namespace: &str) -> Recording {
        let sink = Arc::new(Sink::new(&self.server));
        {
            let mut routes = self.routes.lock().unwrap();
            routes.retain(|_, sink| sink.strong_count() > 0);
            routes.insert(namespace.to_owned(), Arc::downgrade(&sink));
        }
        let queries = self.kinds.iter().map(|kind| Query::new(kind.clone(), Some(namespace))).collect();
        Recording::start(&self.server, namespace, sink, queries, &self.unshared).await
    }
}

async fn namespaces_if_few(server: &Server) -> Option<Vec<String>> {
    let (api, first_page) =
        (Api::<Namespace>::all(server.client.clone()), ListParams::default().limit(MAX_LEFT_OUT));
    let listed = api.list(&first_page).await.ok()?;
    let is_all = listed.metadata.continue_.as_ref().is_none_or(String::is_empty);
    is_all.then(|| listed.iter().map(ResourceExt::name_any).collect())
}

fn route(routes: &Routes, object: Value, is_deleted: bool) {
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
    let sink = routes.lock().unwrap().get(namespace).and_then(Weak::upgrade);
    match sink {
        Some(sink) => sink.see(object, is_deleted),
        None => secrets::learn(&object),
    }
}

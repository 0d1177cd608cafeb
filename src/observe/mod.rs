//! Records the object changes, events and pod logs in each case's namespace while the case runs.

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
use nix::sys::resource::{Resource, getrlimit};
use serde_json::Value;

use self::recording::{Sink, is_default_account};
pub(crate) use self::{changes::Change, history::is_in_every_namespace, recording::Recording};
use crate::{
    api::{Informer, Kind, Query, Server},
    output::secrets,
};

/// Without `whole_cluster`, only the core group, these groups and the kinds that a case applies are watched.
const BASIC_GROUPS: [&str; 2] = ["apps", "batch"];
/// These groups are not watched: they duplicate other groups, or change constantly, as Leases do.
const PASSED_OVER_GROUPS: [&str; 3] = ["events.k8s.io", "extensions", "coordination.k8s.io"];

/// The most namespaces that a field selector excludes. More would make the URL too long for some proxies.
const MAX_LEFT_OUT: u32 = 64;
/// Informers list from the API server's cache, to spare etcd. The watch makes up for a slightly old list.
const FROM_THE_CACHE: ListSemantic = ListSemantic::Any;

/// Where the objects of each namespace go.
#[derive(Default)]
struct Routes {
    sinks: HashMap<String, Weak<Sink>>,
    /// The ServiceAccount `default` of each namespace that has no sink. It can come before a new case's sink.
    accounts: HashMap<String, Value>,
    /// Gets the objects of the namespaces that have no sink, but for Kubernetes' own.
    others: Weak<Sink>,
}

/// The watches that all cases on a cluster share.
pub(crate) struct Observer {
    server: Server,
    kinds: Vec<Kind>,
    /// Kinds that no shared watch covers. Each case opens its own watches for them.
    unshared: Vec<Kind>,
    routes: Arc<Mutex<Routes>>,
    _informers: Vec<Informer>,
}

impl Observer {
    /// Starts one informer for each kind, shared by all cases. Without `whole_cluster`, it skips namespaces
    /// that already exist, and reads Secrets only in the namespaces of the cases and the operator.
    pub async fn start(server: &Server, whole_cluster: bool, operator_namespaces: &[String]) -> Result<Self> {
        let is_wanted = |group: &str| {
            if whole_cluster { !PASSED_OVER_GROUPS.contains(&group) } else { BASIC_GROUPS.contains(&group) }
        };
        let mut kinds = server.watchable_kinds(is_wanted).await?;
        // EndpointSlices hold the same data, and old controllers write Endpoints for leader election.
        kinds.retain(|kind| kind.resource.kind != "Endpoints");

        // Each watch holds a socket. A kind that finds no room is recorded once a case applies an object of
        // it.
        let open_files = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
        kinds.sort_by_key(|kind| {
            !(kind.resource.group.is_empty() || BASIC_GROUPS.contains(&&*kind.resource.group))
        });
        kinds.truncate((open_files / 4).try_into().unwrap_or(usize::MAX));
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
        let routes = Arc::<Mutex<Routes>>::default();
        let informers = queries.iter().map(|query| {
            let routes = routes.clone();
            query.informer(server, FROM_THE_CACHE, move |object, is_deleted| {
                route(&routes, object, is_deleted)
            })
        });
        let informers = join_all(informers).await;
        let shared =
            queries.iter().zip(&informers).filter(|(query, it)| query.namespace.is_none() && it.has_listed);
        let shared: Vec<_> = shared.map(|(query, _)| &query.kind).collect();
        let unshared = kinds.iter().filter(|kind| !shared.contains(kind)).cloned().collect();
        Ok(Self { server: server.clone(), kinds, unshared, routes, _informers: informers })
    }

    /// Whether a shared watch delivers the ServiceAccounts of new namespaces.
    pub fn watches_accounts(&self) -> bool {
        let has_them = |kinds: &[Kind]| kinds.iter().any(|kind| kind.resource.kind == "ServiceAccount");
        has_them(&self.kinds) && !has_them(&self.unshared)
    }

    /// Records a namespace until the result is dropped. The shared watches have all of it only if it
    /// `is_new`. `with_others` adds what those watches see in the namespaces of no case.
    pub async fn record(&self, namespace: &str, is_new: bool, with_others: bool) -> Recording {
        let sink = Arc::new(Sink::new(&self.server, with_others));
        if with_others {
            self.routes.lock().unwrap().others = Arc::downgrade(&sink);
        }
        if is_new {
            let mut routes = self.routes.lock().unwrap();
            routes.sinks.retain(|_, sink| sink.strong_count() > 0);
            routes.sinks.insert(namespace.to_owned(), Arc::downgrade(&sink));
            routes.accounts.remove(namespace).into_iter().for_each(|account| sink.see(account, false));
        }
        Recording::start(self, namespace, sink, if is_new { &self.unshared } else { &self.kinds }).await
    }
}

async fn namespaces_if_few(server: &Server) -> Option<Vec<String>> {
    let (api, first_page) =
        (Api::<Namespace>::all(server.client.clone()), ListParams::default().limit(MAX_LEFT_OUT));
    let listed = api.list(&first_page).await.ok()?;
    let is_all = listed.metadata.continue_.as_ref().is_none_or(String::is_empty);
    is_all.then(|| listed.iter().map(ResourceExt::name_any).collect())
}

fn route(routes: &Mutex<Routes>, object: Value, is_deleted: bool) {
    let (namespace, mut routes) =
        (object["metadata"]["namespace"].as_str().unwrap_or_default(), routes.lock().unwrap());
    let sink = routes.sinks.get(namespace).and_then(Weak::upgrade);
    if is_default_account(&object) {
        routes.accounts.remove(namespace);
        routes
            .accounts
            .extend((sink.is_none() && !is_deleted).then(|| (namespace.to_owned(), object.clone())));
    }
    let sink = sink.or_else(|| routes.others.upgrade().filter(|_| !namespace.starts_with("kube-")));
    drop(routes);
    match sink {
        Some(sink) => sink.see(object, is_deleted),
        None => secrets::learn(&object),
    }
}

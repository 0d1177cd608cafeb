//! Informers: background watches that pass every change of an object to a callback.

use futures::{Stream, StreamExt};
use itertools::Itertools;
use kube::{
    Api,
    api::{DynamicObject, ListParams},
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, ListSemantic},
    },
};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::{Kind, Server, list::list};

/// Selects objects of one kind, for a list or a watch.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Query {
    pub kind: Kind,
    /// `None` means all namespaces.
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub labels: Option<String>,
    /// Namespaces that a field selector excludes.
    pub except: Vec<String>,
}

/// A background watch. It runs until this value is dropped.
pub(crate) struct Informer {
    _task: AbortOnDropHandle<()>,
    /// Whether the initial list had succeeded when `Query::informer` returned.
    pub has_listed: bool,
}

impl Query {
    pub fn new(kind: Kind, namespace: Option<&str>) -> Self {
        Self { kind, namespace: namespace.map(str::to_owned), name: None, labels: None, except: Vec::new() }
    }

    pub async fn list(&self, server: &Server) -> kube::Result<Vec<Value>> {
        let listed = list(&self.api(server), &self.selector()).await?;
        Ok(listed.into_iter().map(|object| self.typed(object)).collect())
    }

    /// Starts an informer that calls `see(object, is_deleted)` for each version of each object.
    ///
    /// It returns when the initial list succeeds, fails or times out. A 403 to 405 there stops the informer.
    pub async fn informer(
        &self,
        server: &Server,
        start: ListSemantic,
        see: impl Fn(Value, bool) + Send + 'static,
    ) -> Informer {
        let ListParams { label_selector, field_selector, .. } = self.selector();
        let config = watcher::Config {
            label_selector,
            field_selector,
            // kube does not ask for the API server's watch cache in a paginated list.
            page_size: (start == ListSemantic::MostRecent).then_some(500),
            list_semantic: start,
            ..watcher::Config::default()
        };
        let mut events = relisting(self.api(server), config).default_backoff().boxed();
        let (query, (starting, started)) = (self.clone(), oneshot::channel::<()>());
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let mut starting = Some(starting);
            let see = move |mut object: DynamicObject, is_deleted| {
                // managedFields is often half of an object's size, and no caller reads it.
                object.metadata.managed_fields = None;
                see(query.typed(object), is_deleted);
            };
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init) => {}
                    Ok(Event::InitApply(object) | Event::Apply(object)) => see(object, false),
                    Ok(Event::Delete(object)) => see(object, true),
                    Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                        if starting.is_some() && matches!(status.code, 403..=405) =>
                    {
                        return;
                    }
                    Ok(Event::InitDone) => _ = starting.take().map(|starting| starting.send(())),
                    Err(_) => starting = None,
                }
            }
        }));
        let started = crate::deadline::timeout(std::time::Duration::from_secs(5), started).await;
        Informer { _task: task, has_listed: matches!(started, Ok(Ok(()))) }
    }

    pub(super) fn selector(&self) -> ListParams {
        let by_name = self.name.iter().map(|name| format!("metadata.name={name}"));
        let by_namespace = self.except.iter().map(|name| format!("metadata.namespace!={name}"));
        let field_selector = Some(by_name.chain(by_namespace).join(",")).filter(|terms| !terms.is_empty());
        ListParams { label_selector: self.labels.clone(), field_selector, ..ListParams::default() }
    }

    pub(super) fn api(&self, server: &Server) -> Api<DynamicObject> {
        self.kind.api(server, self.namespace.as_deref())
    }

    /// Converts to JSON and adds `apiVersion` and `kind`, which the items of a list lack.
    pub(super) fn typed(&self, DynamicObject { metadata, data, .. }: DynamicObject) -> Value {
        let mut object = data;
        object["metadata"] = json!(metadata);
        object["apiVersion"] = json!(self.kind.resource.api_version);
        object["kind"] = json!(self.kind.resource.kind);
        object
    }
}

/// A watcher that relists after any 410. kube's does so for a 410 event, but not for an HTTP 410 reply.
fn relisting(
    api: Api<DynamicObject>,
    config: watcher::Config,
) -> impl Stream<Item = watcher::Result<Event<DynamicObject>>> {
    let has_expired = |event: &watcher::Result<_>| match event {
        Err(watcher::Error::WatchStartFailed(error) | watcher::Error::WatchFailed(error)) => {
            matches!(error, kube::Error::Api(status) if status.code == 410)
        }
        _ => false,
    };
    let until_expiry = move || {
        watcher::watcher(api.clone(), config.clone())
            .take_while(move |event| std::future::ready(!has_expired(event)))
    };
    futures::stream::repeat_with(until_expiry).flatten()
}

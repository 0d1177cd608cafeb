//! An endless stream of changes, for those who record and do not wait.

use futures::StreamExt;
use kube::{
    Api,
    api::DynamicObject,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, ListSemantic},
    },
};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::{Kind, Server, watch::relisting};

/// Some objects of one kind.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Query {
    pub kind: Kind,
    /// Without one, all namespaces.
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub labels: Option<String>,
    /// The server leaves these namespaces out.
    pub except: Vec<String>,
}

/// Runs until it is dropped.
pub(crate) struct Informer {
    _task: AbortOnDropHandle<()>,
    /// Its first list had succeeded by the time it was returned.
    pub has_listed: bool,
}

impl Query {
    pub fn new(kind: Kind, namespace: Option<&str>) -> Self {
        Self { kind, namespace: namespace.map(str::to_owned), name: None, labels: None, except: Vec::new() }
    }

    pub async fn list(&self, server: &Server) -> kube::Result<Vec<Value>> {
        let selector = kube::api::ListParams {
            label_selector: self.labels.clone(),
            field_selector: self.fields(),
            ..Default::default()
        };
        Ok(self.api(server).list(&selector).await?.into_iter().map(|object| self.typed(object)).collect())
    }

    /// Calls `see` with each version of each object, and whether that was its deletion.
    ///
    /// It returns after the first list, or the first failure of one. A refused informer stays empty.
    pub async fn informer(
        &self,
        server: &Server,
        start: ListSemantic,
        see: impl Fn(Value, bool) + Send + 'static,
    ) -> Informer {
        let config = watcher::Config {
            label_selector: self.labels.clone(),
            field_selector: self.fields(),
            // kube leaves the cache out of a list that has pages.
            page_size: (start == ListSemantic::MostRecent).then_some(500),
            list_semantic: start,
            ..watcher::Config::default()
        };
        let mut events = relisting(self.api(server), config).default_backoff().boxed();
        let (query, (starting, started)) = (self.clone(), oneshot::channel::<()>());
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let mut starting = Some(starting);
            let see = move |mut object: DynamicObject, is_deleted| {
                // Often half of an object, and of use to no one here.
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

    pub(super) fn fields(&self) -> Option<String> {
        let by_name = self.name.iter().map(|name| format!("metadata.name={name}"));
        let terms: Vec<_> =
            by_name.chain(self.except.iter().map(|name| format!("metadata.namespace!={name}"))).collect();
        (!terms.is_empty()).then(|| terms.join(","))
    }

    pub(super) fn api(&self, server: &Server) -> Api<DynamicObject> {
        self.kind.api(server, self.namespace.as_deref())
    }

    /// The items of a list come without their kind.
    pub(super) fn typed(&self, DynamicObject { metadata, data, .. }: DynamicObject) -> Value {
        let mut object = data;
        object["metadata"] = json!(metadata);
        object["apiVersion"] = json!(self.kind.resource.api_version);
        object["kind"] = json!(self.kind.resource.kind);
        object
    }
}

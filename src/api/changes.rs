//! A list followed by watches, as one stream that tells how far it has got.
//!
//! kube's watcher keeps its resourceVersion to itself. Without that, a check of every version cannot
//! prove that it has missed none.

use std::time::Duration;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
};

use tokio::time::Instant;

use super::object::Watchable;

/// The timeout of each watch request. It is short, so that a silent connection is soon replaced.
pub(super) const WATCH_SECONDS: u32 = 15;
const PAUSE: Duration = Duration::from_millis(200);

pub(super) type Changes<K> = BoxStream<'static, Change<K>>;

pub(super) enum Change<K> {
    /// All objects, and the resourceVersion of their list.
    Listed(Vec<K>, String),
    Applied(K),
    Deleted(K),
    /// Every change up to this resourceVersion has been sent.
    Reached(String),
    /// A watch request has lasted its whole time, so the server has sent all that it had. Another follows.
    Renewed,
    /// A watch request has ended early, as when its connection is cut. Another follows.
    Cut,
    /// The server no longer has the changes since the last one. A list follows.
    Expired,
    ListFailed(kube::Error),
    WatchFailed(kube::Error),
}

struct Cursor<K> {
    api: Api<K>,
    selector: ListParams,
    seconds: u32,
    /// `None` if a list is due.
    version: Option<String>,
    events: Option<BoxStream<'static, kube::Result<WatchEvent<K>>>>,
    requested: Instant,
    must_pause: bool,
}

/// The changes after `version`, or else a list and the changes after it. Each watch request lasts `seconds`.
pub(super) fn changes<K: Watchable>(
    api: &Api<K>,
    selector: &ListParams,
    version: Option<String>,
    seconds: u32,
) -> Changes<K> {
    let cursor = Cursor {
        api: api.clone(),
        selector: selector.clone(),
        seconds,
        version,
        events: None,
        requested: Instant::now(),
        must_pause: false,
    };
    stream::unfold(cursor, |mut cursor| async { Some((cursor.next().await, cursor)) }).boxed()
}

impl<K: Watchable> Cursor<K> {
    async fn next(&mut self) -> Change<K> {
        if std::mem::take(&mut self.must_pause) {
            tokio::time::sleep(PAUSE).await;
        }
        let Some(version) = self.version.clone() else { return self.list().await };
        let change = match self.next_event(&version).await {
            Ok(None) if self.requested.elapsed() >= Duration::from_secs(self.seconds.into()) => {
                Change::Renewed
            }
            Ok(None) => Change::Cut,
            Ok(Some(WatchEvent::Added(object) | WatchEvent::Modified(object))) => Change::Applied(object),
            Ok(Some(WatchEvent::Deleted(object))) => Change::Deleted(object),
            Ok(Some(WatchEvent::Bookmark(mark))) => Change::Reached(mark.metadata.resource_version),
            Ok(Some(WatchEvent::Error(status))) | Err(kube::Error::Api(status)) if status.code == 410 => {
                Change::Expired
            }
            Ok(Some(WatchEvent::Error(status))) => Change::WatchFailed(kube::Error::Api(status)),
            // The same event would come again, so a list has to say whether the object can be read.
            Err(kube::Error::SerdeError(_)) => Change::Expired,
            Err(error) => Change::WatchFailed(error),
        };
        match &change {
            Change::Applied(object) | Change::Deleted(object) => self.version = object.resource_version(),
            Change::Reached(version) => self.version = Some(version.clone()),
            _ => {
                self.version.take_if(|_| matches!(change, Change::Expired));
                (self.events, self.must_pause) =
                    (None, matches!(change, Change::WatchFailed(_)) || self.requested.elapsed() < PAUSE);
            }
        }
        change
    }

    async fn list(&mut self) -> Change<K> {
        match super::list::list(&self.api, &self.selector).await {
            Ok(list) => {
                let version = list.metadata.resource_version.unwrap_or_default();
                Change::Listed(list.items, self.version.insert(version).clone())
            }
            Err(error) => {
                self.must_pause = true;
                Change::ListFailed(error)
            }
        }
    }

    async fn next_event(&mut self, version: &str) -> kube::Result<Option<WatchEvent<K>>> {
        let events = match &mut self.events {
            Some(events) => events,
            None => {
                self.requested = Instant::now();
                let ListParams { label_selector, field_selector, .. } = self.selector.clone();
                let params = WatchParams {
                    label_selector,
                    field_selector,
                    timeout: Some(self.seconds),
                    ..WatchParams::default()
                };
                self.events.insert(self.api.watch(&params, version).await?.boxed())
            }
        };
        events.next().await.transpose()
    }
}

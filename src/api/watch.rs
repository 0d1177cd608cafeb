//! The list-and-watch cache behind every wait.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, ResourceExt,
    api::ListParams,
    runtime::watcher::{self, Event},
};

use tokio::time::{Instant, timeout_at};

use super::object::Watchable;

/// The timeout of each watch request. It is short, so that a silent connection is soon replaced.
const WATCH_SECONDS: u32 = 15;

type Events<K> = BoxStream<'static, watcher::Result<Event<K>>>;

/// A cache of the objects that match a selector, kept current by a list and a watch.
pub(super) struct Watch<K> {
    api: Api<K>,
    selector: ListParams,
    events: Events<K>,
    listing: Vec<K>,
    /// The cached objects, sorted by namespace and name.
    pub objects: Vec<K>,
    pub has_listed: bool,
    /// The latest list or watch error. The next event or completed list clears it.
    pub trouble: Option<String>,
    last_look: Option<Instant>,
}

impl<K: Watchable> Watch<K> {
    pub fn new(api: Api<K>, selector: ListParams) -> Self {
        let events = events(&api, &selector);
        Self {
            api,
            selector,
            events,
            listing: Vec::new(),
            objects: Vec::new(),
            has_listed: false,
            trouble: None,
            last_look: None,
        }
    }

    /// Waits for the next change, and returns the changed or deleted object. `None` means a list completed.
    pub async fn next(&mut self) -> Result<Option<K>> {
        loop {
            let arrived = match self.last_look.filter(|_| self.has_listed) {
                Some(moment) => timeout_at(moment, self.events.next()).await.ok(),
                None => Some(self.events.next().await),
            };
            let Some(arrived) = arrived else {
                (self.events, self.last_look) = (events(&self.api, &self.selector), None);
                self.trouble.get_or_insert_with(|| "the server stopped answering".to_owned());
                continue;
            };
            let event = match arrived.context("the watch ended")? {
                Ok(event) => event,
                // Kubernetes 1.9 returns no resourceVersion for a list by a name that does not exist.
                Err(watcher::Error::NoResourceVersion) => {
                    self.events = events_filtered_here(&self.api, &self.selector);
                    self.trouble = Some("the list has no resourceVersion".to_owned());
                    tokio::time::sleep(Duration::from_millis(20)).await;
                    continue;
                }
                Err(error) if self.is_final(&error) => match error {
                    watcher::Error::InitialListFailed(cause) => return Err(cause.into()),
                    error => bail!("{error}"),
                },
                Err(error) => {
                    self.trouble = Some(error.to_string());
                    tokio::time::sleep(Duration::from_millis(200)).await;
                    continue;
                }
            };
            let changed = match event {
                Event::Init => {
                    self.listing.clear();
                    continue;
                }
                Event::InitApply(object) => {
                    self.listing.push(object);
                    continue;
                }
                Event::InitDone => {
                    self.objects = std::mem::take(&mut self.listing);
                    self.objects.sort_by_key(key);
                    self.has_listed = true;
                    None
                }
                Event::Apply(object) => {
                    match self.objects.binary_search_by_key(&key(&object), key) {
                        Ok(at) => self.objects[at] = object.clone(),
                        Err(at) => self.objects.insert(at, object.clone()),
                    }
                    Some(object)
                }
                Event::Delete(object) => {
                    self.objects.retain(|other| key(other) != key(&object));
                    Some(object)
                }
            };
            self.trouble = None;
            return Ok(changed);
        }
    }

    /// Like `next`, but a relist is an error, because a check of every version would have missed some.
    pub async fn next_without_gap(&mut self) -> Result<K> {
        self.next().await?.context("the watch expired, so some changes were not seen")
    }

    /// Calls `inspect` on each change until the cache has caught up with a fresh list.
    pub async fn catch_up(&mut self, mut inspect: impl FnMut(&K, &[K]) -> Result<()>) -> Result<()> {
        let present = self.api.list(&self.selector).await?.items;
        let versions: BTreeMap<_, _> =
            present.iter().map(|object| (object.uid(), object.resource_version())).collect();
        let is_present = |object: &K| versions.get(&object.uid()) == Some(&object.resource_version());
        let mut awaited: HashSet<_> = present.iter().chain(&self.objects).map(K::uid).collect();
        for object in self.objects.iter().filter(|object| is_present(object)) {
            awaited.remove(&object.uid());
        }
        while !awaited.is_empty() {
            let object = self.next_without_gap().await?;
            inspect(&object, &self.objects)?;
            if is_present(&object) || self.objects.iter().all(|other| other.uid() != object.uid()) {
                awaited.remove(&object.uid());
            }
        }
        Ok(())
    }

    /// Schedules a relist shortly before `limit` runs out, because a watch can go silent with no error.
    pub fn look_again_within(&mut self, limit: Duration) {
        let limit = crate::deadline::scaled(limit);
        let margin = (limit / 4).clamp(Duration::from_secs(1), Duration::from_secs(5));
        self.last_look = (limit >= 2 * margin).then(|| Instant::now() + limit - margin);
    }

    pub async fn list_once(&mut self) -> Result<()> {
        if !self.has_listed {
            ensure!(self.next().await?.is_none(), "a change arrived before the list");
        }
        Ok(())
    }

    /// Whether `error` ends the wait. A 4xx does so only on the first list: a restarting server sends some.
    fn is_final(&self, error: &watcher::Error) -> bool {
        match error {
            watcher::Error::InitialListFailed(kube::Error::Api(status)) => {
                !self.has_listed && (400..500).contains(&status.code) && !matches!(status.code, 410 | 429)
            }
            watcher::Error::InitialListFailed(kube::Error::SerdeError(_)) => true,
            _ => false,
        }
    }
}

fn events<K: Watchable>(api: &Api<K>, selector: &ListParams) -> Events<K> {
    let config = watcher::Config {
        label_selector: selector.label_selector.clone(),
        field_selector: selector.field_selector.clone(),
        timeout: Some(WATCH_SECONDS),
        ..watcher::Config::default()
    };
    relisting(api.clone(), config)
}

/// A watcher that relists after any 410. kube's does so for a 410 event, but not for an HTTP 410 reply.
pub(super) fn relisting<K: Watchable>(api: Api<K>, config: watcher::Config) -> Events<K> {
    let has_expired = |event: &watcher::Result<Event<K>>| match event {
        Err(watcher::Error::WatchStartFailed(error) | watcher::Error::WatchFailed(error)) => {
            matches!(error, kube::Error::Api(status) if status.code == 410)
        }
        _ => false,
    };
    let until_expiry = move || {
        watcher::watcher(api.clone(), config.clone())
            .take_while(move |event| std::future::ready(!has_expired(event)))
    };
    futures::stream::repeat_with(until_expiry).flatten().boxed()
}

/// Like `events`, but it filters by name in the client, for servers that cannot watch a missing name.
fn events_filtered_here<K: Watchable>(api: &Api<K>, selector: &ListParams) -> Events<K> {
    let by_name = selector.field_selector.clone();
    let is_wanted = move |event: &watcher::Result<Event<K>>| match (event, &by_name) {
        (Ok(Event::InitApply(object) | Event::Apply(object) | Event::Delete(object)), Some(by_name)) => {
            *by_name == format!("metadata.name={}", object.name_any())
        }
        _ => true,
    };
    let all = events(api, &ListParams { field_selector: None, ..selector.clone() });
    all.filter(move |event| std::future::ready(is_wanted(event))).boxed()
}

fn key<K: Watchable>(object: &K) -> (Option<String>, String) {
    (object.namespace(), object.name_any())
}

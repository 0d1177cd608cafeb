//! The list-and-watch cache behind every wait.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use kube::{Api, ResourceExt, api::ListParams};
use tokio::time::{Instant, timeout_at};

use super::{
    changes::{Change, Changes, WATCH_SECONDS, changes},
    object::Watchable,
};

const GAP: &str = "the watch expired, so some changes were not seen";

/// A cache of the objects that match a selector, kept current by a list and a watch.
pub(super) struct Watch<K> {
    api: Api<K>,
    selector: ListParams,
    changes: Changes<K>,
    /// The cached objects, sorted by namespace and name.
    pub objects: Vec<K>,
    has_listed: bool,
    /// The resourceVersion up to which every change is in `objects`. `None` while a list is due.
    version: Option<String>,
    /// The latest list or watch error. The next word from the server clears it.
    pub trouble: Option<String>,
    last_look: Option<Instant>,
}

impl<K: Watchable> Watch<K> {
    pub fn new(api: Api<K>, selector: ListParams) -> Self {
        let changes = changes(&api, &selector, None, WATCH_SECONDS);
        Self {
            api,
            selector,
            changes,
            objects: Vec::new(),
            has_listed: false,
            version: None,
            trouble: None,
            last_look: None,
        }
    }

    /// Waits for the next change, and returns the changed or deleted object. `None` means a list completed.
    pub async fn next(&mut self) -> Result<Option<K>> {
        loop {
            let arrived = match self.last_look.filter(|_| self.has_listed) {
                Some(moment) => timeout_at(moment, self.changes.next()).await.ok(),
                None => Some(self.changes.next().await),
            };
            let Some(arrived) = arrived else {
                self.last_look = None;
                self.start_again();
                self.trouble.get_or_insert_with(|| "the server stopped answering".to_owned());
                continue;
            };
            match arrived.context("the watch ended")? {
                // Kubernetes 1.9 returns no resourceVersion for a list by a name that does not exist.
                Change::Listed(_, version) if version.is_empty() => {
                    self.changes = self.changes_filtered_here(None, WATCH_SECONDS);
                    self.trouble = Some("the list has no resourceVersion".to_owned());
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
                Change::Listed(objects, version) => {
                    (self.objects, self.version, self.has_listed, self.trouble) =
                        (objects, Some(version), true, None);
                    self.objects.sort_by(|a, b| key(a).cmp(&key(b)));
                    return Ok(None);
                }
                Change::ListFailed(error) if self.is_final(&error) => return Err(error.into()),
                change => {
                    if let Some(object) = self.apply(change) {
                        return Ok(Some(object));
                    }
                }
            }
        }
    }

    /// Like `next`, but a relist is an error, because a check of every version would have missed some.
    pub async fn next_without_gap(&mut self) -> Result<K> {
        self.next().await?.context(GAP)
    }

    /// Calls `inspect` on each change that has happened by now and has not arrived yet.
    ///
    /// A fresh list cannot show an object that came and went. So the server is asked to send the changes
    /// again from the last one seen, in a watch that it ends after a second.
    pub async fn catch_up(&mut self, mut inspect: impl FnMut(&K, &[K]) -> Result<()>) -> Result<()> {
        let number = |version: Option<String>| version.and_then(|version| version.parse::<u64>().ok());
        let present = super::list::list(&self.api, &self.selector).await?;
        let newest = present.iter().filter_map(|object| number(object.resource_version())).max();
        let end = number(present.metadata.resource_version);
        let since = self.version.clone().context(GAP)?;
        self.changes = match end {
            Some(_) => changes(&self.api, &self.selector, Some(since), 1),
            None => self.changes_filtered_here(Some(since), 1),
        };
        let is_past = |version: Option<u64>| end.zip(version).is_some_and(|(end, version)| version > end);
        while end.is_none() || number(self.version.clone()) < end {
            match self.changes.next().await.context("the watch ended")? {
                Change::Expired | Change::Listed(..) => bail!(GAP),
                Change::Renewed if number(self.version.clone()) >= newest => break,
                Change::Applied(object) | Change::Deleted(object)
                    if is_past(number(object.resource_version())) =>
                {
                    break;
                }
                change => self.apply(change).map_or(Ok(()), |object| inspect(&object, &self.objects))?,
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

    /// Replaces the cache by a list that is made now.
    pub async fn list_again(&mut self) -> Result<()> {
        self.start_again();
        self.next().await.map(drop)
    }

    fn start_again(&mut self) {
        (self.changes, self.version) = (changes(&self.api, &self.selector, None, WATCH_SECONDS), None);
    }

    /// Updates the cache, and returns the object if the change is of one.
    fn apply(&mut self, change: Change<K>) -> Option<K> {
        let is_deleted = matches!(change, Change::Deleted(_));
        match change {
            Change::Applied(object) | Change::Deleted(object) => {
                (self.version, self.trouble) = (object.resource_version(), None);
                self.objects.retain(|other| key(other) != key(&object));
                if !is_deleted {
                    let index = self.objects.partition_point(|other| key(other) < key(&object));
                    self.objects.insert(index, object.clone());
                }
                return Some(object);
            }
            Change::Reached(version) => (self.version, self.trouble) = (Some(version), None),
            Change::Expired => self.version = None,
            Change::ListFailed(error) | Change::WatchFailed(error) => self.trouble = Some(error.to_string()),
            Change::Listed(..) | Change::Renewed | Change::Cut => {}
        }
        None
    }

    /// Whether a failed list ends the wait. A 4xx does so only at first: a restarting server sends some.
    fn is_final(&self, error: &kube::Error) -> bool {
        match error {
            kube::Error::Api(status) => {
                !self.has_listed && (400..500).contains(&status.code) && !matches!(status.code, 410 | 429)
            }
            error => matches!(error, kube::Error::SerdeError(_)),
        }
    }

    /// Like `changes`, but it filters by name in the client, for servers that cannot watch a missing name.
    fn changes_filtered_here(&self, version: Option<String>, seconds: u32) -> Changes<K> {
        let by_name = self.selector.field_selector.clone();
        let is_wanted = move |object: &K| {
            by_name.as_ref().is_none_or(|by_name| *by_name == format!("metadata.name={}", object.name_any()))
        };
        let narrow = move |change| match change {
            Change::Listed(objects, version) => {
                Change::Listed(objects.into_iter().filter(&is_wanted).collect(), version)
            }
            Change::Applied(object) | Change::Deleted(object) if !is_wanted(&object) => {
                Change::Reached(object.resource_version().unwrap_or_default())
            }
            change => change,
        };
        changes(&self.api, &ListParams { field_selector: None, ..self.selector.clone() }, version, seconds)
            .map(narrow)
            .boxed()
    }
}

fn key<K: Watchable>(object: &K) -> (Option<&str>, Option<&str>) {
    (object.meta().namespace.as_deref(), object.meta().name.as_deref())
}

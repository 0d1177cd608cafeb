//! Several watches at once, for a condition on objects of many kinds.

use std::time::Duration;

use anyhow::Result;
use futures::{FutureExt, future::select_all};
use kube::api::DynamicObject;
use serde_json::Value;

use super::{Query, Server, watch::Watch};

#[derive(Default)]
pub(crate) struct WatchGroup(Vec<(Query, Watch<DynamicObject>)>);

impl WatchGroup {
    /// Lists and then watches the objects of `query`. It relists shortly before `limit` runs out.
    pub async fn add(&mut self, server: &Server, query: &Query, limit: Duration) -> Result<()> {
        if self.0.iter().all(|(other, _)| other != query) {
            let mut watch = Watch::new(query.api(server), query.selector());
            watch.look_again_within(limit);
            watch.list_once().await?;
            self.0.push((query.clone(), watch));
        }
        Ok(())
    }

    /// Lists afresh the objects of these queries, because a watch may lag.
    pub async fn list_again(&mut self, queries: &[&Query]) -> Result<()> {
        for (_, watch) in self.0.iter_mut().filter(|(query, _)| queries.contains(&query)) {
            watch.list_again().await?;
        }
        Ok(())
    }

    pub fn objects(&self, query: &Query) -> Vec<Value> {
        let watches = self.0.iter().filter(|(other, _)| other == query);
        watches.flat_map(|(_, watch)| &watch.objects).map(|object| query.typed(object.clone())).collect()
    }

    /// The error of a watch that is failing, in which case the cached objects may be stale.
    pub fn trouble(&self) -> Option<&str> {
        self.0.iter().find_map(|(_, watch)| watch.trouble.as_deref())
    }

    /// Waits for the next change in any watch. With no watches, it never returns.
    pub async fn changed(&mut self) -> Result<()> {
        if self.0.is_empty() {
            return std::future::pending().await;
        }
        select_all(self.0.iter_mut().map(|(_, watch)| watch.next().boxed())).await.0.map(drop)
    }

    /// Applies the watch events that have already arrived, without waiting for more.
    pub fn catch_up(&mut self) -> Result<()> {
        std::iter::from_fn(|| self.changed().now_or_never()).collect()
    }
}

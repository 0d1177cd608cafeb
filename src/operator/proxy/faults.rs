//! The layer that stops answering after a chosen write, so that the process can be killed just there.

use std::sync::Arc;

use anyhow::Result;
use tower::ServiceExt;

use super::{Call, Next, Reply, State};

pub(super) async fn handle(state: Arc<State>, call: Call, next: Next) -> Result<Reply> {
    let is_cut = || state.traffic.lock().unwrap().is_cut();
    if !is_cut() {
        let reply = next.oneshot(call).await;
        // The process must not learn that the chosen write was stored.
        if !is_cut() {
            return reply;
        }
    }
    std::future::pending().await
}

//! The layer that stops answering after a chosen write, so that the process can be killed just there.
//! It can also keep all writes from taking effect.

use std::sync::Arc;

use anyhow::Result;
use http::{Method, header::CONTENT_LENGTH};
use tower::ServiceExt;

use super::{Call, Next, Reply, State};

pub(super) async fn handle(state: Arc<State>, mut call: Call, next: Next) -> Result<Reply> {
    if call.head.method != Method::GET && state.traffic.lock().unwrap().is_dry_run {
        // A deletion may have its options in its body, and the server then ignores those in the address.
        (call.head.method == Method::DELETE).then(|| call.body.clear());
        call.head.headers.remove(CONTENT_LENGTH);
        call.route.set("dryRun", "All");
    }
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

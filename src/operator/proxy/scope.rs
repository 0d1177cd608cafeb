//! The layer that decides which namespaces a process sees.

use std::sync::Arc;

use anyhow::Result;
use http::Method;
use tower::ServiceExt;

use super::{Call, Next, Reply, State};

#[derive(Clone)]
pub(crate) enum View {
    /// A list or a watch of all namespaces gets only this one.
    Namespace(String),
    /// The process sees everything, as one with a cluster-wide resource must. This namespace is its trial's.
    Cluster(String),
    /// The process sees no custom resource, so it only serves webhooks.
    WebhooksOnly,
}

impl View {
    pub(super) fn namespace(&self) -> &str {
        match self {
            Self::Namespace(name) | Self::Cluster(name) => name,
            Self::WebhooksOnly => "kind-e2e-nowhere",
        }
    }
}

pub(super) async fn handle(state: Arc<State>, mut call: Call, next: Next) -> Result<Reply> {
    let kind = state.upstream.kind_at(&call.route).filter(|_| call.head.method == Method::GET);
    match (&state.view, kind) {
        (View::Cluster(_), _) | (_, None) => {}
        // A webhook may have to look a Secret or another built-in object up.
        (View::WebhooksOnly, _) if call.route.is_built_in() => {}
        (view, Some(kind)) if kind.is_namespaced => {
            _ = call.route.namespace.get_or_insert(view.namespace().to_owned())
        }
        (View::WebhooksOnly, _) if call.route.name().is_none() => {
            call.route.set("labelSelector", "kind-e2e.local/nothing")
        }
        _ => {}
    }
    next.oneshot(call).await
}

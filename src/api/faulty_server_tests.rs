//! Tests of waits against a mock API server that stalls or expires watches. The clock is simulated.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use futures::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Timeout, Wait, conditions::has};
use crate::manifest::Mismatch;

const LIMIT: Duration = Duration::from_secs(5);

/// Waits for a ConfigMap to turn red. The mock answers lists with `colours` in turn, and then stalls.
/// It answers a watch with the status code and body in `watch`, and then sends nothing more.
async fn wait_for_red(
    colours: &[&'static str],
    watch: Option<(u16, Value)>,
) -> (Result<ConfigMap>, Duration) {
    let colours = Arc::new(Mutex::new(Vec::from(colours).into_iter()));
    let server = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let is_watch = request.uri().query().unwrap_or_default().contains("watch=true");
        let list = |colour| {
            let item =
                json!({"metadata": {"name": "paint", "resourceVersion": "1"}, "data": {"colour": colour}});
            (200, json!({"metadata": {"resourceVersion": "1"}, "items": [item]}))
        };
        let reply = if is_watch { watch.clone() } else { colours.lock().unwrap().next().map(list) };
        let code = reply.as_ref().map_or(200, |(code, _)| *code);
        let stalls = reply.is_none() || (is_watch && code == 200);
        let sent = stream::iter(reply.map(|(_, body)| Frame::data(Bytes::from(format!("{body}\n")))));
        let body = sent.chain(stream::pending().take(stalls.into())).map(Ok::<_, Infallible>);
        std::future::ready(http::Response::builder().status(code).body(StreamBody::new(body)))
    });
    let api = Api::default_namespaced(Client::new(server, "default"));
    let (wait, started) = (Wait::new(api, "ConfigMap", "paint", Timeout::unlogged(LIMIT)), Instant::now());
    (wait.until(has(json!({"data": {"colour": "red"}}))).await, started.elapsed())
}

#[tokio::test(start_paused = true)]
async fn an_expired_watch_is_replaced_by_a_list_at_once() {
    let gone = json!({"kind": "Status", "status": "Failure", "reason": "Expired", "message": "too old", "code": 410});
    for reply in [(200, json!({"type": "ERROR", "object": gone})), (410, gone)] {
        let (result, took) = wait_for_red(&["blue", "red"], Some(reply)).await;
        assert!(result.is_ok() && took < Duration::from_secs(1), "{result:?} after {took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_watch_is_replaced_within_the_deadline() {
    wait_for_red(&["blue", "red"], None).await.0.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_stalled_server_ends_the_wait_on_time_with_what_was_seen() {
    let (result, took) = wait_for_red(&["blue"], None).await;
    let error = result.unwrap_err();
    assert_eq!(took, LIMIT);
    assert!(format!("{error:#}").contains(r#"data.colour: expected "red", saw "blue""#), "{error:#}");
    assert!(!error.is::<Mismatch>(), "a stale state must not confirm a gate");
}

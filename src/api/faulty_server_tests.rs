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

/// Checks for a second that a ConfigMap stays gone. The mock answers lists with no item and the
/// resourceVersions in `lists`, and watches with the events in `watches`. `None`, and every later request,
/// gets no answer.
/// A watch lasts a second, unless its one event is `"cut"`.
async fn stays_gone(lists: &[Option<&'static str>], watches: Vec<Option<Vec<Value>>>) -> Result<()> {
    let queues = Arc::new(Mutex::new((Vec::from(lists).into_iter(), watches.into_iter())));
    let server = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let (lists, watches) = &mut *queues.lock().unwrap();
        let is_watch = request.uri().query().unwrap_or_default().contains("watch=true");
        let lines = if is_watch {
            watches.next().flatten()
        } else {
            lists
                .next()
                .flatten()
                .map(|version| vec![json!({"metadata": {"resourceVersion": version}, "items": []})])
        };
        let is_cut = !is_watch || lines == Some(vec![json!("cut")]);
        let time = Duration::from_secs(if lines.is_none() { 3600 } else { (!is_cut).into() });
        let stall = stream::once(tokio::time::sleep(time)).filter_map(|()| std::future::ready(None));
        let lines = lines.filter(|_| !(is_watch && is_cut));
        let sent = stream::iter(
            lines.into_iter().flatten().map(|line| Frame::data(Bytes::from(format!("{line}\n")))),
        );
        std::future::ready(
            http::Response::builder().body(StreamBody::new(sent.chain(stall).map(Ok::<_, Infallible>))),
        )
    });
    let api = Api::<ConfigMap>::default_namespaced(Client::new(server, "default"));
    Wait::new(api, "ConfigMap", "paint", Timeout::unlogged(LIMIT)).stays_gone(Duration::from_secs(1)).await
}

#[tokio::test(start_paused = true)]
async fn an_object_that_came_and_went_behind_a_silent_watch_is_seen() {
    let event = |kind, version| json!({"type": kind, "object": {"metadata": {"name": "paint", "resourceVersion": version}}});
    let lists = [Some("1"), Some("3")];
    stays_gone(&lists, vec![None, Some(vec![])]).await.unwrap();
    stays_gone(&lists, vec![None, Some(vec![json!("cut")])]).await.unwrap_err();
    stays_gone(&lists, vec![None, Some(vec![event("ADDED", "4")])]).await.unwrap();
    let error = stays_gone(&lists, vec![None, Some(vec![event("ADDED", "2"), event("DELETED", "3")])])
        .await
        .unwrap_err();
    assert!(error.is::<Mismatch>(), "{error:#}");
}

#[tokio::test(start_paused = true)]
async fn a_window_with_a_relist_in_it_or_at_its_end_is_no_pass() {
    let expired = json!({"type": "ERROR", "object": {"kind": "Status", "status": "Failure", "message": "too old", "code": 410}});
    for lists in [&[Some("1"), Some("3"), Some("3")], &[Some("1"), None, Some("3")]] {
        let error = stays_gone(lists, vec![Some(vec![expired.clone()])]).await.unwrap_err();
        assert!(
            format!("{error:#}").contains("some changes were not seen") && !error.is::<Mismatch>(),
            "{error:#}"
        );
    }
}

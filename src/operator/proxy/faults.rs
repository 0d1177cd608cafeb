//! The two layers that disturb the operator at one of its writes. The first can also keep all writes from taking effect.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::StreamExt;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyStream, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tower::ServiceExt;

use super::{Call, Next, Reply, State, Traffic, WriteId, failure, read, route::Route};
use crate::config::FaultKind;

/// Each error that the proxy makes up says this.
pub(in crate::operator) const INJECTED: &str = "injected by kind-e2e";
const HOLD: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fault {
    pub kind: FaultKind,
    pub write: WriteId,
}

/// The fault that a process is to meet, and how far that has got.
#[derive(Default)]
pub(crate) struct Injection {
    fault: Option<Fault>,
    pub has_happened: bool,
    /// The resource whose watches are held back, and until when.
    held: Option<(String, Instant)>,
}

impl Injection {
    pub fn of(fault: Fault) -> Self {
        Self { fault: Some(fault), ..Self::default() }
    }

    /// Whether the process gets no answers, because it is to be killed or is paused.
    pub fn has_stopped(&self, kind: FaultKind) -> bool {
        self.has_happened && self.fault.as_ref().is_some_and(|fault| fault.kind == kind)
    }

    /// Lets a stopped process, or its successor, have answers again.
    pub fn resume(&mut self) {
        self.fault.take_if(|_| self.has_happened);
    }

    pub fn held_watch(&self) -> Option<&str> {
        self.held.as_ref().filter(|(_, until)| Instant::now() < *until).map(|(resource, _)| &**resource)
    }

    pub(super) fn note(&mut self, stored: &WriteId) {
        let is_due = |fault: &Fault| stops(fault.kind) && fault.write == *stored;
        self.has_happened |= self.fault.as_ref().is_some_and(is_due);
    }
}

fn stops(kind: FaultKind) -> bool {
    matches!(kind, FaultKind::Kill | FaultKind::Pause)
}

/// The outer layer, which stops answering once the chosen write is stored.
pub(super) async fn stop(state: Arc<State>, mut call: Call, next: Next) -> Result<Reply> {
    if call.head.method != Method::GET && state.traffic.lock().unwrap().is_dry_run {
        make_dry_run(&mut call);
    }
    let is_stopped =
        |it: &Traffic| [FaultKind::Kill, FaultKind::Pause].iter().any(|kind| it.injection.has_stopped(*kind));
    wait_while(&state, is_stopped).await;
    let reply = next.oneshot(call).await;
    // The process must not learn that the chosen write was stored.
    wait_while(&state, is_stopped).await;
    reply
}

/// The inner layer, which fails the chosen write or holds back what follows from it. A dry run tells which write a request is.
pub(super) async fn inject(state: Arc<State>, call: Call, next: Next) -> Result<Reply> {
    let (method, route) = (call.head.method.clone(), call.route.clone());
    let due = |traffic: &Traffic| {
        traffic.injection.fault.clone().filter(|fault| !traffic.injection.has_happened && !stops(fault.kind))
    };
    let fault = due(&state.traffic.lock().unwrap());
    let Some(fault) = fault.filter(|_| method != Method::GET && route.changes_objects()) else {
        return next.oneshot(call).await;
    };
    let upgrade = hyper::upgrade::on(Request::new(()));
    let mut probe = Call { head: call.head.clone(), route: route.clone(), body: call.body.clone(), upgrade };
    make_dry_run(&mut probe);
    probe.head.headers.insert(header::ACCEPT, HeaderValue::from_static("application/json"));
    let (body, reply) = read(next.clone().oneshot(probe).await?).await?;
    let is_chosen = {
        let (mut traffic, answer) =
            (state.traffic.lock().unwrap(), serde_json::from_slice(&body).unwrap_or_default());
        let write = traffic.write_of(&state, &method, &route, reply.status(), &answer);
        let is_chosen = due(&traffic).is_some() && write.is_some_and(|(id, _)| id == fault.write);
        traffic.injection.has_happened |= is_chosen;
        if is_chosen && fault.kind == FaultKind::HoldWatch {
            traffic.injection.held = Some((route.resource().to_owned(), Instant::now() + HOLD));
        }
        is_chosen
    };
    let (code, words) = match fault.kind {
        FaultKind::Conflict if is_chosen => {
            // A server before 1.18 has no managed fields, and refuses this.
            let _ = touch(&state, &route).await;
            (StatusCode::CONFLICT, "the object has been modified")
        }
        FaultKind::ServerError if is_chosen => {
            (StatusCode::INTERNAL_SERVER_ERROR, "an internal error occurred")
        }
        FaultKind::LostReply if is_chosen => {
            next.oneshot(call).await?;
            (StatusCode::GATEWAY_TIMEOUT, "the request timed out")
        }
        _ => return next.oneshot(call).await,
    };
    Ok(failure(code, &format!("{words} ({INJECTED})")))
}

/// A real conflict comes with a watch event for the other party's write, on which an operator may rely to try again.
/// An entry in the managed fields causes one, and changes nothing that a check compares.
async fn touch(state: &State, route: &Route) -> Result<()> {
    let entry = json!({
        "manager": "kind-e2e-conflict", "operation": "Update", "apiVersion": route.api_version(), "fieldsType": "FieldsV1",
        "fieldsV1": {"f:metadata": {"f:annotations": {"f:kind-e2e-conflict": {}}}},
    });
    let patch = json!([{"op": "add", "path": "/metadata/managedFields/-", "value": entry}]);
    let request =
        Request::patch(route.object_path()).header(header::CONTENT_TYPE, "application/json-patch+json");
    state.upstream.admin.request_text(request.body(patch.to_string().into_bytes())?).await?;
    Ok(())
}

/// The reply as it is sent. The events of a watch wait while those of its resource are held back.
pub(super) fn with_holds(
    state: Arc<State>,
    watched: Option<String>,
    reply: Reply,
) -> Response<UnsyncBoxBody<Bytes, kube::Error>> {
    let Some(resource) = watched else { return reply.map(UnsyncBoxBody::new) };
    let hold = move |frame| {
        let (state, resource) = (state.clone(), resource.clone());
        async move {
            wait_while(&state, |traffic| traffic.injection.held_watch() == Some(&resource)).await;
            frame
        }
    };
    reply.map(|body| UnsyncBoxBody::new(StreamBody::new(BodyStream::new(body).then(hold))))
}

async fn wait_while(state: &State, holds: impl Fn(&Traffic) -> bool) {
    while holds(&state.traffic.lock().unwrap()) {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

fn make_dry_run(call: &mut Call) {
    // A deletion may have its options in its body, and the server then ignores those in the address.
    (call.head.method == Method::DELETE).then(|| call.body.clear());
    call.head.headers.remove(header::CONTENT_LENGTH);
    call.route.set("dryRun", "All");
}

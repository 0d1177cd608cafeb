//! The layer that records what a process asks of the API server.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fmt,
    sync::{Arc, Mutex},
    time::Instant,
};

use anyhow::Result;
use http::{
    HeaderValue, Method, StatusCode,
    header::{ACCEPT, UPGRADE},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tower::ServiceExt;

use super::{Call, Injection, Next, Reply, State, failure, read, route::Route};
use crate::{
    manifest::{ObjectKey, describe},
    observe::Change,
    output::secrets,
    tools::text,
};

/// Names a write in a way that holds from one namespace to the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WriteId {
    /// Such as `create Secret keys`.
    pub write: String,
    /// Which of the step's writes of that name it is, counted from 1.
    pub occurrence: usize,
}

/// What the operator has asked for, through all of its restarts.
#[derive(Default)]
pub(crate) struct Traffic {
    /// The writes since `begin_step` that have changed something.
    pub writes: Vec<(WriteId, Change)>,
    /// The server's message for each object whose last write was invalid or forbidden.
    pub refusals: BTreeMap<ObjectKey, String>,
    /// The last request, other than a write, that was forbidden.
    pub denial: Option<String>,
    /// Each object that the operator has written, by its UID.
    pub written: HashMap<String, Written>,
    /// The resources that the present process has listed or watched.
    pub listed: HashSet<String>,
    /// The kinds that it watches, other than over a WebSocket.
    pub watched: BTreeSet<String>,
    /// The requests to a container since `begin_step`.
    pub execs: u64,
    /// Requests that await their reply. Watches do not count.
    pub pending: usize,
    /// When a request last came that was new to this step. An operator that polls makes none.
    pub last_new_request: Option<Instant>,
    pub injection: Injection,
    /// No write is stored.
    pub is_dry_run: bool,
    requests: HashSet<(Method, String)>,
    has_begun: bool,
    early_names: HashSet<String>,
}

pub(crate) struct Written {
    /// The object as the operator's last write has left it.
    pub object: Value,
    pub is_created: bool,
    /// It was first written before the first step, so no resource has caused it.
    pub is_early: bool,
}

pub(super) async fn handle(state: Arc<State>, mut call: Call, next: Next) -> Result<Reply> {
    let (method, route) = (call.head.method.clone(), call.route.clone());
    if route.reaches_a_container() {
        state.traffic.lock().unwrap().execs += 1;
        return Ok(failure(StatusCode::SERVICE_UNAVAILABLE, "pods are simulated, so no container runs"));
    }
    let _pending = Pending::begin(&state.traffic, &method, &route);
    if method == Method::GET || !route.changes_objects() {
        let is_a_stream = route.is_watch() && !call.head.headers.contains_key(UPGRADE);
        let watched = state.upstream.kind_at(&route).filter(|_| is_a_stream);
        state.traffic.lock().unwrap().watched.extend(watched.map(|kind| kind.resource.kind.clone()));
        let reply = next.oneshot(call).await?;
        // Libraries probe addresses such as /livez/ping, and any answer will do.
        if reply.status() == StatusCode::FORBIDDEN && !route.resource().is_empty() {
            state.traffic.lock().unwrap().denial = Some(format!("it is denied {method} {}", route.path()));
        }
        return Ok(reply);
    }
    // Clients decode a reply by its own content type. One that asks for a table or for metadata needs just that.
    let accept = call.head.headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
    if !accept.to_str().is_ok_and(|text| text.contains("as=")) {
        *accept = HeaderValue::from_static("application/json");
    }
    let (body, reply) = read(next.oneshot(call).await?).await?;
    let answer = serde_json::from_slice(&body).unwrap_or_default();
    state.traffic.lock().unwrap().note(&state, &method, &route, reply.status(), &answer);
    Ok(reply)
}

impl Traffic {
    pub fn begin_step(&mut self) {
        (self.writes, self.refusals, self.requests, self.execs) = Default::default();
        self.has_begun = true;
    }

    /// A new process makes its predecessor's requests again, and is at work while it does.
    pub(in crate::operator) fn begin_process(&mut self) {
        (self.listed, self.requests) = Default::default();
        self.injection.resume();
    }

    /// Whether the operator has asked for an object of this name before the first step.
    pub(super) fn is_from_the_start(&mut self, name: &str) -> bool {
        self.early_names.extend((!self.has_begun).then(|| name.to_owned()));
        self.early_names.contains(name)
    }

    fn note(&mut self, state: &State, method: &Method, route: &Route, code: StatusCode, reply: &Value) {
        let key = key_of(state, route, reply);
        if !code.is_success() {
            let message = text(&reply["message"]).to_owned();
            let is_refused =
                matches!(code.as_u16(), 400 | 403 | 422) || message.contains("denied the request");
            return self.refusals.extend(is_refused.then_some((key, message)));
        }
        self.refusals.remove(&key);
        secrets::learn(reply);
        let write = self.write_of(state, method, route, code, reply);
        write.iter().for_each(|(id, _)| self.injection.note(id));
        self.writes.extend(write);
        if let Some(uid) = reply["metadata"]["uid"].as_str() {
            let (is_created, is_early) = (code == StatusCode::CREATED, !self.has_begun);
            let new = || Written { object: Value::Null, is_created, is_early };
            self.written.entry(uid.to_owned()).or_insert_with(new).object = whole(route, &key, reply);
        }
    }

    /// The write that a request with this reply is, if it changes something.
    pub(super) fn write_of(
        &self,
        state: &State,
        method: &Method,
        route: &Route,
        code: StatusCode,
        reply: &Value,
    ) -> Option<(WriteId, Change)> {
        let (is_created, mut change) =
            (code == StatusCode::CREATED, Change::new(key_of(state, route, reply), "deleted"));
        if !code.is_success() || reply["items"].as_array().is_some_and(Vec::is_empty) {
            return None;
        }
        if let Some(uid) = reply["metadata"]["uid"].as_str() {
            let before = self.written.get(uid).map_or(&Value::Null, |known| &known.object);
            // The reply to the deletion of a Service is the Service as it was.
            if *method != Method::DELETE {
                change.what = Change::between(before, &whole(route, &change.object, reply))?;
            } else if before["metadata"]["deletionTimestamp"].is_string() {
                return None;
            }
        }
        let write = match reply["metadata"]["generateName"].as_str() {
            _ if *method == Method::DELETE => {
                format!("delete {} {}", route.resource(), route.name().unwrap_or("by label"))
            }
            Some(prefix) if is_created && change.object.name.len() == prefix.len() + 5 => {
                format!("create {} {prefix}", change.object.kind)
            }
            _ => format!("{} {}", if is_created { "create" } else { "update" }, describe(reply)),
        };
        let write = write.replace(state.view.namespace(), "<namespace>");
        let occurrence = 1 + self.writes.iter().filter(|(earlier, _)| earlier.write == write).count();
        Some((WriteId { write, occurrence }, change))
    }
}

fn key_of(state: &State, route: &Route, reply: &Value) -> ObjectKey {
    let name = [&reply["metadata"]["name"], &reply["details"]["name"]].into_iter().find_map(Value::as_str);
    ObjectKey {
        group: route.group().to_owned(),
        kind: state
            .upstream
            .kind_at(route)
            .map_or(text(&reply["kind"]), |kind| &kind.resource.kind)
            .to_owned(),
        namespace: route.namespace.clone().unwrap_or_default(),
        name: route.name().or(name).unwrap_or_default().to_owned(),
    }
}

/// A reply may be a Scale, or only an object's metadata. This gives it the object's own type.
fn whole(route: &Route, key: &ObjectKey, reply: &Value) -> Value {
    let mut object = reply.clone();
    (object["apiVersion"], object["kind"]) = (route.api_version().into(), key.kind.clone().into());
    object
}

/// Counts a request as pending until it is dropped.
struct Pending(Arc<Mutex<Traffic>>);

impl Pending {
    fn begin(shared: &Arc<Mutex<Traffic>>, method: &Method, route: &Route) -> Option<Self> {
        let mut traffic = shared.lock().unwrap();
        if method == Method::GET && route.name().is_none() {
            traffic.listed.insert(route.resource().to_owned());
        }
        if route.resource() != "events" && traffic.requests.insert((method.clone(), route.path())) {
            traffic.last_new_request = Some(Instant::now());
        }
        traffic.pending += usize::from(!route.is_watch());
        (!route.is_watch()).then(|| Self(shared.clone()))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.0.lock().unwrap().pending -= 1;
    }
}

impl WriteId {
    /// `create`, `update` or `delete`.
    pub fn verb(&self) -> &str {
        self.write.split(' ').next().unwrap_or_default()
    }

    /// Whether it creates or updates this object, or one with the same prefix of a generated name.
    pub fn is_of(&self, key: &ObjectKey) -> bool {
        self.write
            .split_once(' ')
            .is_some_and(|(_, object)| key.to_string().split('*').next() == Some(object))
    }
}

impl fmt::Display for WriteId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.occurrence {
            1 => write!(f, "`{}`", self.write),
            number => write!(f, "`{}` number {number}", self.write),
        }
    }
}

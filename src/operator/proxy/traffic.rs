//! What the processes of one namespace's operator have asked of the API server.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fmt,
    sync::{Arc, Mutex},
    time::Instant,
};

use http::{Method, StatusCode};
use serde_json::Value;

use super::route::Route;
use crate::{manifest::describe, observe::describe_change, output::secrets};

/// Names a write in a way that holds from one namespace to the next.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct WriteId {
    /// Such as `create Secret keys`.
    pub write: String,
    /// Which of the step's writes of that name it is, counted from 1.
    pub occurrence: usize,
}

/// A write that has changed something.
pub(crate) struct Write {
    pub id: WriteId,
    pub at: Instant,
    /// The kind and the name of its object.
    pub title: String,
    pub change: String,
}

#[derive(Default)]
pub(crate) struct Traffic {
    /// The writes since `begin_step`.
    pub writes: Vec<Write>,
    /// The objects written since `begin_step`, even if that has changed nothing or was refused.
    pub touched: BTreeSet<String>,
    /// The server's message for each address whose last write was invalid or forbidden.
    pub refusals: BTreeMap<String, String>,
    /// The API version and the kind of each object that the operator has created, by UID.
    pub created: HashMap<String, (String, String)>,
    /// The resources that the present process has listed or watched.
    pub listed: HashSet<String>,
    /// The requests to a container since `begin_step`.
    pub execs: u64,
    /// Requests that await their reply. Watches do not count.
    pub pending: usize,
    /// When a request last came that was new to this step. An operator that polls makes none.
    pub last_new_request: Option<Instant>,
    /// After this write, the process gets no more answers.
    pub cut_after: Option<WriteId>,
    requests: HashSet<(Method, String)>,
    /// Each object as the operator's last write has left it, by its kind and name.
    stored: HashMap<String, Value>,
}

/// Counts a request as pending until it is dropped.
pub(super) struct Pending(Arc<Mutex<Traffic>>);

impl Traffic {
    pub fn begin_step(&mut self) {
        (self.writes, self.touched, self.refusals, self.requests, self.execs) = Default::default();
    }

    /// A new process makes its predecessor's requests again, and is at work while it does.
    pub(in crate::operator) fn begin_process(&mut self) {
        (self.listed, self.requests) = Default::default();
        self.cut_after.take_if(|id| self.writes.iter().any(|write| write.id == *id));
    }

    pub fn is_cut(&self) -> bool {
        self.cut_after.as_ref().is_some_and(|id| self.writes.iter().any(|write| write.id == *id))
    }

    pub(super) fn begin(shared: &Arc<Mutex<Self>>, method: &Method, route: &Route) -> Option<Pending> {
        let mut traffic = shared.lock().unwrap();
        if method == Method::GET && route.name().is_none() {
            traffic.listed.insert(route.resource().to_owned());
        }
        if route.resource() != "events" && traffic.requests.insert((method.clone(), route.path())) {
            traffic.last_new_request = Some(Instant::now());
        }
        traffic.pending += usize::from(!route.is_watch());
        (!route.is_watch()).then(|| Pending(shared.clone()))
    }

    pub(super) fn note_write(
        &mut self,
        method: &Method,
        route: &Route,
        code: StatusCode,
        reply: &Value,
        namespace: &str,
    ) {
        if matches!(code.as_u16(), 400 | 403 | 422) {
            let details = &reply["details"];
            self.touched.extend(
                details["kind"]
                    .as_str()
                    .zip(details["name"].as_str())
                    .map(|(kind, name)| format!("{kind} {name}")),
            );
            self.refusals.insert(route.path(), reply["message"].as_str().unwrap_or_default().to_owned());
        }
        if !code.is_success() {
            return;
        }
        self.refusals.remove(&route.path());
        secrets::learn(reply);
        let (verb, title, change) = if method == Method::DELETE {
            // The reply may be a Status, which does not have the kind.
            (
                "delete",
                format!("{} {}", route.resource(), route.name().unwrap_or("by label")),
                "deleted".to_owned(),
            )
        } else {
            let (title, now) = (describe(reply), comparable(reply, route));
            self.touched.insert(title.clone());
            match self.stored.insert(title.clone(), now.clone()) {
                _ if code == StatusCode::CREATED => {
                    let [uid, api_version, kind] =
                        [&reply["metadata"]["uid"], &reply["apiVersion"], &reply["kind"]]
                            .map(|text| text.as_str().unwrap_or_default().to_owned());
                    self.created.insert(uid, (api_version, kind));
                    let prefix = reply["metadata"]["generateName"]
                        .as_str()
                        .filter(|prefix| title.contains(prefix) && !title.ends_with(prefix));
                    (
                        "create",
                        prefix.map_or(title, |prefix| {
                            format!("{} {prefix}", reply["kind"].as_str().unwrap_or_default())
                        }),
                        "created".to_owned(),
                    )
                }
                Some(before) if before == now => return,
                Some(before) if reply["kind"] != "Secret" => {
                    ("update", title, describe_change(&before, &now))
                }
                _ => ("update", title, "changed".to_owned()),
            }
        };
        let write = format!("{verb} {title}").replace(namespace, "<namespace>");
        let occurrence = 1 + self.writes.iter().filter(|earlier| earlier.id.write == write).count();
        self.writes.push(Write { id: WriteId { write, occurrence }, at: Instant::now(), title, change });
    }
}

/// Leaves out what others change between two writes of the operator.
fn comparable(object: &Value, route: &Route) -> Value {
    let mut object = object.clone();
    let mut remove = |parent: &str, key: &str| {
        object.pointer_mut(parent).and_then(Value::as_object_mut).and_then(|fields| fields.remove(key))
    };
    remove("/metadata", "resourceVersion");
    remove("/metadata", "managedFields");
    if route.is_built_in() {
        remove("", "status");
    }
    object
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.0.lock().unwrap().pending -= 1;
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

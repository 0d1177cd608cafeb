//! The layer that keeps a process's leader locks to itself, so that each process leads at once.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use http::{Method, StatusCode};
use prost::Message;
use serde::Deserialize;
use serde_json::{Value, json};
use tower::ServiceExt;

use super::{Call, Next, Reply, State, failure, read, reply};

/// How an object in Kubernetes' protobuf format begins.
pub(super) const PROTOBUF: &[u8] = b"k8s\0";
/// The annotation with which a ConfigMap or an Endpoints object serves as a lock.
const LEADER: &str = "control-plane.alpha.kubernetes.io/leader";

/// Each lock as the bytes that the process has sent, by its resource, its namespace and its name.
pub(super) type Locks = HashMap<(String, Option<String>, String), Vec<u8>>;

pub(super) async fn handle(state: Arc<State>, call: Call, next: Next) -> Result<Reply> {
    let (route, method, metadata) = (&call.route, call.head.method.clone(), Metadata::of(&call.body));
    let is_lease = (route.group(), route.resource()) == ("coordination.k8s.io", "leases");
    let may_lock =
        is_lease || (route.group().is_empty() && matches!(route.resource(), "configmaps" | "endpoints"));
    let name = route.name().unwrap_or(&metadata.name);
    if !may_lock || name.is_empty() || route.is_watch() {
        return next.oneshot(call).await;
    }
    let key = (route.resource().to_owned(), route.namespace.clone(), name.to_owned());
    // A Lease in the trial's namespace is its application's, unless the operator has asked for it as it started.
    let may_lead = route.namespace.as_deref() != Some(state.view.namespace())
        || state.traffic.lock().unwrap().is_from_the_start(name);
    let is_lock = |metadata: &Metadata| {
        let is_of_its_pod = |owner: &Owner| matches!(&*owner.kind, "Pod" | "Deployment");
        let owners = &metadata.owner_references;
        // operator-sdk's "leader for life" is whoever creates a ConfigMap that its pod owns.
        let is_for_life =
            owners.iter().any(is_of_its_pod) && ["lock", "leader"].iter().any(|word| key.2.contains(word));
        metadata.annotations.contains_key(LEADER)
            || is_for_life
            || (is_lease && may_lead && owners.iter().all(is_of_its_pod))
    };
    let earlier = state.locks.lock().unwrap().get(&key).cloned();
    let body = match (&method, earlier) {
        (&Method::GET | &Method::DELETE, Some(body)) => body,
        (&Method::GET, None) => {
            let (stored, reply) = read(next.oneshot(call).await?).await?;
            if reply.status().is_success() && is_lock(&Metadata::of(&stored)) {
                return Ok(failure(StatusCode::NOT_FOUND, "no leader has been elected"));
            }
            return Ok(reply);
        }
        (_, None) if !is_lock(&metadata) => return next.oneshot(call).await,
        (&Method::PATCH, earlier) => {
            let mut object = serde_json::from_slice(&earlier.unwrap_or_default())
                .unwrap_or(json!({"metadata": {"name": name}}));
            let patch = serde_json::from_slice(&call.body).ok().filter(Value::is_object);
            json_patch::merge(&mut object, &patch.unwrap_or(json!({})));
            object.to_string().into_bytes()
        }
        _ => call.body,
    };
    let mut locks = state.locks.lock().unwrap();
    if method == Method::DELETE {
        locks.remove(&key)
    } else {
        locks.insert(key, body.clone())
    };
    Ok(reply(if method == Method::POST { StatusCode::CREATED } else { StatusCode::OK }, body))
}

/// `runtime.Unknown`, in which Kubernetes wraps an object's protobuf.
#[derive(Message)]
struct Envelope {
    #[prost(message, tag = "2")]
    object: Option<Object>,
}

#[derive(Message, Deserialize)]
struct Object {
    #[prost(message, tag = "1")]
    metadata: Option<Metadata>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(map = "string, string", tag = "12")]
    annotations: HashMap<String, String>,
    #[prost(message, repeated, tag = "13")]
    owner_references: Vec<Owner>,
}

#[derive(Message, Deserialize)]
struct Owner {
    #[prost(string, tag = "1")]
    kind: String,
}

impl Metadata {
    fn of(body: &[u8]) -> Self {
        let object = match body.strip_prefix(PROTOBUF) {
            Some(envelope) => Envelope::decode(envelope).ok().and_then(|envelope| envelope.object),
            None => serde_json::from_slice::<Object>(body).ok(),
        };
        object.and_then(|object| object.metadata).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metadata_is_read_from_json_and_from_protobuf() {
        let protobuf =
            b"k8s\0\x0a\x0f\x0a\x02v1\x12\x09ConfigMap\x12\x12\x0a\x10\x0a\x07op-lock\x6a\x05\x0a\x03Pod";
        let json = br#"{"metadata": {"name": "op-lock", "ownerReferences": [{"kind": "Pod"}]}}"#;
        for metadata in [Metadata::of(protobuf), Metadata::of(json)] {
            assert_eq!((&*metadata.name, &*metadata.owner_references[0].kind), ("op-lock", "Pod"));
        }
    }
}

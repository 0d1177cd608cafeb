//! Keeps a process's leader locks to itself, so that each process leads at once.
//!
//! A lock may be written as protobuf, so it is kept and given back as the bytes that came.

use http::{HeaderValue, Method, Response, StatusCode, header::CONTENT_TYPE, request::Parts};
use kube::client::Body;
use serde_json::{Value, json};

use super::{failure, reply, route::Route};

/// The annotation with which a ConfigMap or an Endpoints object serves as a lock.
const LEADER: &str = "control-plane.alpha.kubernetes.io/leader";

#[derive(Default)]
pub(super) struct Locks(Vec<Lock>);

struct Lock {
    resource: String,
    content_type: HeaderValue,
    body: Vec<u8>,
}

impl Locks {
    /// Whether the server's object at this address may be the lock of another process.
    pub fn may_be_at(route: &Route) -> bool {
        matches!(route.resource(), "configmaps" | "endpoints") && route.name().is_some() && !route.is_watch()
    }

    pub fn is_lock(body: &[u8]) -> bool {
        String::from_utf8_lossy(body).contains(LEADER)
    }

    /// The reply to a request about a lock. `None` for any other request.
    pub fn answer(&mut self, head: &Parts, route: &Route, body: &[u8]) -> Option<Response<Body>> {
        let is_meant = |lock: &Lock| {
            let text = String::from_utf8_lossy(&lock.body);
            // In JSON a name is quoted, and in protobuf it follows its length.
            let has = |name: &str| {
                [format!("\"{name}\""), format!("\n{}{name}", char::from(name.len() as u8))]
                    .iter()
                    .any(|form| text.contains(form))
            };
            lock.resource == route.resource() && route.name().is_some_and(has)
        };
        let known = self.0.iter().position(is_meant);
        let is_lease = (route.group(), route.resource()) == ("coordination.k8s.io", "leases");
        let is_new_lock = matches!(route.resource(), "configmaps" | "endpoints")
            && (Self::is_lock(body) || is_for_life(body));
        let is_list = head.method == Method::GET && route.name().is_none();
        if is_list || !(is_lease || is_new_lock || known.is_some()) {
            return None;
        }
        let earlier = known.map(|at| self.0.remove(at));
        let json = HeaderValue::from_static("application/json");
        let lock = match (&head.method, earlier) {
            (&Method::GET | &Method::DELETE, None) => {
                return Some(failure(StatusCode::NOT_FOUND, "no leader has been elected"));
            }
            (&Method::GET | &Method::DELETE, Some(lock)) => lock,
            (&Method::PATCH, earlier) => {
                let mut object = earlier
                    .and_then(|lock| serde_json::from_slice(&lock.body).ok())
                    .unwrap_or(json!({"metadata": {"name": route.name()}}));
                json_patch::merge(&mut object, &serde_json::from_slice(body).ok().filter(Value::is_object)?);
                Lock {
                    resource: route.resource().to_owned(),
                    content_type: json,
                    body: object.to_string().into_bytes(),
                }
            }
            _ => Lock {
                resource: route.resource().to_owned(),
                content_type: head.headers.get(CONTENT_TYPE).cloned().unwrap_or(json),
                body: body.to_vec(),
            },
        };
        let code = if head.method == Method::POST { StatusCode::CREATED } else { StatusCode::OK };
        let answer = reply(code, lock.content_type.clone(), lock.body.clone());
        self.0.extend((head.method != Method::DELETE).then_some(lock));
        Some(answer)
    }
}

/// operator-sdk's "leader for life" is whoever creates a ConfigMap that its pod owns.
fn is_for_life(body: &[u8]) -> bool {
    let text = String::from_utf8_lossy(body);
    let has = |forms: [&str; 2]| forms.iter().any(|form| text.contains(form));
    body.len() < 1024 && has(["\"kind\":\"Pod\"", "\n\x03Pod"]) && has(["lock", "leader"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_sort_of_lock_stays_with_its_process_and_other_objects_pass() {
        let (leases, maps) =
            ("/apis/coordination.k8s.io/v1/namespaces/a/leases", "/api/v1/namespaces/a/configmaps");
        for (path, metadata, is_kept) in [
            (leases, json!({"name": "op-lock"}), true),
            (maps, json!({"name": "op-lock", "annotations": {LEADER: "{}"}}), true),
            (maps, json!({"name": "op-lock", "ownerReferences": [{"kind": "Pod"}]}), true),
            (maps, json!({"name": "op-lock"}), false),
        ] {
            let mut locks = Locks::default();
            let mut code = |method: Method, path: &str, body: String| {
                let head = http::Request::builder().method(method).body(()).unwrap().into_parts().0;
                locks
                    .answer(&head, &Route::new(path, None), body.as_bytes())
                    .map(|reply| reply.status().as_u16())
            };
            assert_eq!(
                code(Method::POST, path, json!({"metadata": metadata}).to_string()),
                is_kept.then_some(201)
            );
            assert_eq!(code(Method::GET, &format!("{path}/op-lock"), String::new()), is_kept.then_some(200));
        }
    }
}

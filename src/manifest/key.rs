//! What tells one object from all others.

use derive_more::Display;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[display("{kind} {name}")]
pub(crate) struct ObjectKey {
    pub kind: String,
    pub group: String,
    /// It is empty for a cluster-wide object.
    pub namespace: String,
    pub name: String,
}

impl ObjectKey {
    pub fn of(object: &Value) -> Self {
        let [api_version, kind, namespace, name] =
            ["/apiVersion", "/kind", "/metadata/namespace", "/metadata/name"]
                .map(|path| object.pointer(path).and_then(Value::as_str).unwrap_or_default().to_owned());
        Self { kind, group: api_version.split_once('/').unwrap_or_default().0.to_owned(), namespace, name }
    }

    pub fn is_a_workload(&self) -> bool {
        matches!(
            (&*self.group, &*self.kind),
            ("apps", "StatefulSet" | "Deployment" | "DaemonSet") | ("", "Pod")
        )
    }
}

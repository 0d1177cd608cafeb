//! The objects that a generated value may name.

use serde_json::{Value, json};

use super::Action;
use crate::explore::plan::MARKERS;

/// A Secret, a ConfigMap and a ServiceAccount for each marker that one of the specs has as a value.
pub(in crate::explore) fn references<'a>(actions: impl Iterator<Item = &'a Action>) -> Vec<Value> {
    let specs: String = actions
        .filter_map(|action| match action {
            Action::Set(spec) | Action::SetAndKill(spec, _) => Some(spec.to_string()),
            _ => None,
        })
        .collect();
    let objects = |name: &str| {
        let object = |kind: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}});
        let [mut secret, mut map, account] = ["Secret", "ConfigMap", "ServiceAccount"].map(object);
        for key in MARKERS.into_iter().chain(["username", "password"]) {
            secret["stringData"][key] = json!("not-a-real-secret");
        }
        map["data"] = json!({MARKERS[0]: "", MARKERS[1]: ""});
        [secret, map, account]
    };
    MARKERS.into_iter().filter(|name| specs.contains(&format!("\"{name}\""))).flat_map(objects).collect()
}

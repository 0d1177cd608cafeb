//! The objects that a generated value may name.

use serde_json::{Value, json};

use super::Step;
use crate::schema::MARKERS;

/// A Secret, a ConfigMap and a ServiceAccount for each marker that one of the specs has as a value.
pub(super) fn references(steps: &[Step]) -> Vec<Value> {
    let specs: String = steps.iter().filter_map(Step::spec).map(Value::to_string).collect();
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

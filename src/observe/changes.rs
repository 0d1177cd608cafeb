//! The difference between two versions of an object, in one line.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use serde_json::Value;

use crate::{
    manifest::{ObjectKey, is_built_in},
    output::shorten,
};

const MAX_FIELDS: usize = 6;
const MAX_VALUE_BYTES: usize = 120;

/// A change of an object that may be an operator's doing.
#[derive(Clone)]
pub(crate) struct Change {
    pub at: Instant,
    pub object: ObjectKey,
    pub what: String,
}

impl Change {
    pub fn new(object: ObjectKey, what: &str) -> Self {
        Self { at: Instant::now(), object, what: what.to_owned() }
    }

    /// Describes what differs. That is nothing if Kubernetes has only updated a status, or a Lease was renewed.
    pub fn between(before: &Value, after: &Value) -> Option<String> {
        let comparable = |object: &Value| {
            let (mut object, status) = (object.clone(), is_built_in(after).then_some(("", "status")));
            let own =
                [("/metadata", "resourceVersion"), ("/metadata", "managedFields"), ("/spec", "renewTime")];
            for (parent, key) in own.into_iter().chain(status) {
                object
                    .pointer_mut(parent)
                    .and_then(Value::as_object_mut)
                    .and_then(|fields| fields.remove(key));
            }
            object
        };
        let (before, after) = (comparable(before), comparable(after));
        (before != after).then(|| match before.is_null() || after["kind"] == "Secret" {
            true => "written".to_owned(),
            false => describe(&before, &after),
        })
    }
}

pub(super) fn describe(before: &Value, after: &Value) -> String {
    let mut all = Vec::new();
    compare("", before, after, &mut all);
    all.retain(|(path, _)| path != "metadata.resourceVersion");
    // Timestamps are noise beside other changes. Alone they are shown, as they can reveal a reconcile loop.
    let is_time = |path: &str| path.ends_with("Time") || path.ends_with("At");
    if all.iter().any(|(path, _)| !is_time(path)) {
        all.retain(|(path, _)| !is_time(path));
    }
    let mut parts: Vec<_> =
        all.iter().take(MAX_FIELDS).map(|(path, change)| format!("{path}: {change}")).collect();
    if all.len() > MAX_FIELDS {
        parts.push(format!("and {} more", all.len() - MAX_FIELDS));
    }
    if parts.is_empty() { "changed in a field that is not shown".to_owned() } else { parts.join("; ") }
}

fn compare(path: &str, before: &Value, after: &Value, found: &mut Vec<(String, String)>) {
    if before == after {
        return;
    }
    match (parts(before), parts(after)) {
        (Some(before), Some(after)) if !before.is_empty() || !after.is_empty() => {
            for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
                let [old, new] = [&before, &after].map(|parts| *parts.get(key).unwrap_or(&&Value::Null));
                // A new item of a list is one change, however many fields it has.
                if key.starts_with('[') && (old.is_null() || new.is_null()) {
                    let state =
                        new["status"].as_str().unwrap_or(if new.is_null() { "removed" } else { "added" });
                    found.push((format!("{path}{key}")[1..].to_owned(), state.to_owned()));
                } else {
                    compare(&format!("{path}{key}"), old, new, found);
                }
            }
        }
        _ => found
            .push((path.trim_start_matches('.').to_owned(), format!("{} → {}", shown(before), shown(after)))),
    }
}

/// Splits a map into its fields, or a list into its items if each has a unique `name` or `type`.
fn parts(value: &Value) -> Option<BTreeMap<String, &Value>> {
    match value {
        Value::Null => Some(BTreeMap::new()),
        Value::Object(fields) => Some(fields.iter().map(|(key, field)| (format!(".{key}"), field)).collect()),
        Value::Array(items) => {
            let name = |item: &Value| Some(format!("[{}]", item["name"].as_str().or(item["type"].as_str())?));
            let named: BTreeMap<_, _> = items.iter().filter_map(|item| Some((name(item)?, item))).collect();
            (named.len() == items.len()).then_some(named)
        }
        _ => None,
    }
}

fn shown(value: &Value) -> String {
    if value.is_null() { "nothing".to_owned() } else { shorten(&value.to_string(), MAX_VALUE_BYTES) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_names_its_fields_and_both_values() {
        let object = |status: &str, time: u32| json!({"conditions": [{"type": "Ready", "status": status, "probeTime": time}]});
        for (before, after, line) in [
            (object("False", 1), object("True", 2), r#"conditions[Ready].status: "False" → "True""#),
            (object("True", 1), object("True", 2), "conditions[Ready].probeTime: 1 → 2"),
            (json!({}), object("True", 1), "conditions[Ready]: True"),
            (json!({"a": [1]}), json!({"a": [1, 2], "b": {}}), "a: [1] → [1,2]; b: nothing → {}"),
        ] {
            assert_eq!(describe(&before, &after), line);
        }
    }
}

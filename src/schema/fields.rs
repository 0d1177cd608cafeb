//! From a schema to the fields that each get a case.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{FieldPath, MARKERS, catalog, node};

const MAX_DEPTH: usize = 10;
const MAX_FIELDS: usize = 2000;

pub(crate) struct Field {
    pub path: FieldPath,
    /// Why neither it nor what is below it is explored.
    pub skip: Option<String>,
}

/// Every field and section below `spec`. Of a list, only the first item that the sample has is entered. Of a map of
/// objects, that is its first entry, or a new one.
pub(super) fn list(schema: &Value, sample: &Value, skip: &[String]) -> Result<Vec<Field>> {
    let (mut fields, mut due) = (Vec::new(), children(&FieldPath::default(), schema, sample));
    while let Some((path, node)) = due.pop() {
        let below = children(&path, node, sample);
        let skip = if skip.iter().any(|entry| path.is_within(entry)) {
            Some("it is listed under `skip` in [suite.explore]".to_owned())
        } else {
            (path.0.len() >= MAX_DEPTH && !below.is_empty())
                .then(|| format!("its fields lie more than {MAX_DEPTH} levels deep"))
        };
        due.extend(below.into_iter().filter(|_| skip.is_none()));
        fields.push(Field { path, skip });
        ensure!(
            fields.len() <= MAX_FIELDS,
            "the schema has more than {MAX_FIELDS} fields; list its largest sections under `skip`, such as {}",
            largest(&fields)
        );
    }
    fields.reverse();
    Ok(fields)
}

fn children<'a>(path: &FieldPath, node: &'a Value, sample: &Value) -> Vec<(FieldPath, &'a Value)> {
    if !path.0.is_empty() && catalog::entry(path, node).is_some() {
        return Vec::new();
    }
    let (path, node) = match path.of(sample) {
        list if list[0].is_object() => (path.child("0"), &node["items"]),
        map if node::properties(&node["additionalProperties"]).is_some() => {
            let first = map.as_object().and_then(|entries| entries.keys().next());
            let entry = path.child(first.map_or(MARKERS[0], String::as_str));
            return vec![(entry, &node["additionalProperties"])];
        }
        _ => (path.clone(), node),
    };
    let Some(properties) = node::properties(node) else { return Vec::new() };
    let is_an_object = properties.contains_key("metadata") && properties.contains_key("spec");
    let is_the_users = |key: &str| !is_an_object || !matches!(key, "apiVersion" | "kind" | "status");
    properties
        .iter()
        .filter(|(key, _)| is_the_users(key))
        .map(|(key, node)| (path.child(key), node))
        .collect()
}

fn largest(fields: &[Field]) -> String {
    let size = |top: &&Field| fields.iter().filter(|field| field.path.0.starts_with(&top.path.0)).count();
    fields
        .iter()
        .filter(|field| field.path.0.len() == 1)
        .max_by_key(size)
        .map(|top| top.path.to_string())
        .unwrap_or_default()
}

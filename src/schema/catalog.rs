//! Looks a field up in catalog.yaml, which has realistic values for Kubernetes' own types and for usual names.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

use super::{FieldPath, node};

static CATALOG: LazyLock<Vec<Entry>> =
    LazyLock::new(|| serde_saphyr::from_str(include_str!("catalog.yaml")).expect("it is fixed"));

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Entry {
    has: Vec<String>,
    #[serde(deserialize_with = "pattern")]
    path: Option<Regex>,
    pub values: Vec<Value>,
    pub base: Value,
    pub bad: Option<Value>,
    pub for_pods: bool,
}

fn pattern<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Regex>, D::Error> {
    Regex::new(&String::deserialize(deserializer)?).map(Some).map_err(D::Error::custom)
}

pub(super) fn entry(path: &FieldPath, node: &Value) -> Option<&'static Entry> {
    let (one, text) = (node.get("items").unwrap_or(node), path.to_string().to_lowercase());
    let properties = node::properties(one);
    CATALOG.iter().find(|entry| match properties {
        Some(known) => !entry.has.is_empty() && entry.has.iter().all(|name| known.contains_key(name)),
        None => {
            let is_an_embedded_type = !entry.has.is_empty() || entry.values[0]["labels"].is_object();
            // A map of the operator's own, such as `env`, may only have the name of an embedded type.
            let fits = node::takes(one, &entry.values[0])
                && !(is_an_embedded_type && one["additionalProperties"].is_object());
            fits && entry.path.as_ref().is_some_and(|pattern| pattern.is_match(&text))
        }
    })
}

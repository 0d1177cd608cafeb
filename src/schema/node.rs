//! Reads the OpenAPI schema of a CRD.

use regex::Regex;
use serde_json::{Map, Value, json};

use super::{FieldPath, catalog};

/// The schema of the resource's `spec`, if `crd` defines the resource. It is null if the CRD has none.
pub(super) fn of_spec<'a>(crd: &'a Value, resource: &Value) -> Option<&'a Value> {
    let (group, version) = resource["apiVersion"].as_str()?.split_once('/')?;
    let spec = crd.get("spec").filter(|_| crd["kind"] == "CustomResourceDefinition")?;
    if spec["group"] != group || spec["names"]["kind"] != resource["kind"] {
        return None;
    }
    let own = spec["versions"].as_array().into_iter().flatten().find(|entry| entry["name"] == version);
    // In apiextensions.k8s.io/v1beta1, all versions may share one schema.
    let schema = own.and_then(|entry| entry.get("schema")).unwrap_or(&spec["validation"]);
    Some(&schema["openAPIV3Schema"]["properties"]["spec"])
}

/// Where the schema takes anything, gives it the fields that the sample has there.
pub(super) fn complete(node: &mut Value, sample: &Value, path: &FieldPath) {
    let kind = match sample {
        Value::Null => return,
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    if !node.is_object() {
        *node = json!({});
    }
    if node["type"].is_null() && !is_int_or_string(node) {
        node["type"] = json!(kind);
    }
    match sample {
        _ if catalog::entry(path, node).is_some() || node["additionalProperties"].is_object() => {}
        Value::Array(items) => {
            items.iter().take(1).for_each(|item| complete(&mut node["items"], item, &path.child("0")))
        }
        Value::Object(fields) => {
            let is_open = properties(node).is_none() || node["x-kubernetes-preserve-unknown-fields"] == true;
            for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                if is_open || node["properties"].get(key).is_some() {
                    complete(&mut node["properties"][key], value, &path.child(key));
                }
            }
        }
        _ => {}
    }
}

pub(super) fn properties(node: &Value) -> Option<&Map<String, Value>> {
    node["properties"].as_object().filter(|properties| !properties.is_empty())
}

pub(super) fn at<'a>(spec: &'a Value, path: &FieldPath) -> Option<&'a Value> {
    path.0.iter().try_fold(spec, |node, key| {
        let item = node.get("items").filter(|_| key.parse::<usize>().is_ok());
        item.or(node["properties"].get(key)).or(node.get("additionalProperties"))
    })
}

pub(super) fn requires(node: &Value, key: &str) -> bool {
    node["required"].as_array().is_some_and(|keys| keys.iter().any(|other| other == key))
}

pub(super) fn is_int_or_string(node: &Value) -> bool {
    node["x-kubernetes-int-or-string"] == true
}

/// Whether the value has the node's type and keeps to its limits. What is inside a map or a list is not checked.
pub(super) fn takes(node: &Value, value: &Value) -> bool {
    let is = |kinds: &[&str]| node["type"].as_str().is_none_or(|kind| kinds.contains(&kind));
    let within = |number: f64, least: &str, most: &str| {
        node[least]
            .as_f64()
            .is_none_or(|least| number > least || (number == least && node["exclusiveMinimum"] != true))
            && node[most]
                .as_f64()
                .is_none_or(|most| number < most || (number == most && node["exclusiveMaximum"] != true))
    };
    node["enum"].as_array().is_none_or(|values| values.contains(value))
        && match value {
            Value::Null => false,
            Value::Bool(_) => is(&["boolean"]) && !is_int_or_string(node),
            Value::Number(number) => {
                let number = number.as_f64().unwrap_or_default();
                is(&["integer", "number"])
                    && within(number, "minimum", "maximum")
                    && node["multipleOf"].as_f64().is_none_or(|step| (number / step).fract() == 0.0)
            }
            Value::String(text) => {
                let pattern = node["pattern"].as_str().and_then(|pattern| Regex::new(pattern).ok());
                is(&["string"])
                    && within(text.chars().count() as f64, "minLength", "maxLength")
                    && pattern.is_none_or(|pattern| pattern.is_match(text))
            }
            Value::Array(items) => is(&["array"]) && within(items.len() as f64, "minItems", "maxItems"),
            Value::Object(_) => is(&["object"]) && !is_int_or_string(node),
        }
}

/// Removes from a value the properties that the schema does not have, or has with another type.
pub(super) fn prune(node: &Value, value: &mut Value) {
    match (value, properties(node)) {
        (Value::Array(items), _) => items.iter_mut().for_each(|item| prune(&node["items"], item)),
        (Value::Object(fields), Some(known)) => fields.retain(|key, value| {
            known.get(key).inspect(|node| prune(node, value)).is_some_and(|node| takes(node, value))
        }),
        _ => {}
    }
}

//! The values to try for one field.

use std::sync::LazyLock;

use regex::{Captures, Regex, regex};
use serde_json::{Map, Value, json};

use super::{FieldPath, catalog, node, pattern};
use crate::tools::cache::fingerprint;

/// The strings for a field that takes any. A trial has a Secret, a ConfigMap and a ServiceAccount of each name.
pub(crate) const MARKERS: [&str; 2] = ["explore-1", "explore-2"];
/// A section is of no use without these, although a schema often does not require them.
const IDENTIFYING: [&str; 4] = ["name", "key", "secretName", "image"];
pub(super) const SWITCHES: [&str; 2] = ["enabled", "enable"];

/// Go returns a small map's entries in the same order too often for fewer to show that it is random.
const MANY: usize = 12;

static LAST_NUMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(\d{1,9})\D*$").expect("it is fixed"));

/// A number that depends only on the seed and the text.
pub(crate) fn chance(seed: u64, text: impl std::fmt::Display) -> usize {
    usize::from_str_radix(&fingerprint([format!("{seed} {text}")])[..7], 16).unwrap_or_default()
}

/// Values other than `current` that the schema takes, the most realistic first.
pub(super) fn others(path: &FieldPath, node: &Value, current: &Value, seed: u64) -> Vec<Value> {
    let entry = catalog::entry(path, node);
    let listed = entry.iter().flat_map(|entry| {
        entry.values.iter().map(|value| added(path, node, current, value, &entry.base, seed))
    });
    let all: Vec<Value> = match (node["enum"].as_array(), node["type"].as_str()) {
        (Some(values), _) => {
            let mut values = values.clone();
            values.sort_by_key(|value| (value == "", chance(seed, format_args!("{path} {value}"))));
            values
        }
        (_, Some("string")) => next_version(current)
            .into_iter()
            .chain(of_format(node))
            .chain(listed)
            .chain(strings(path, node, seed))
            .collect(),
        _ if entry.is_some() => next_version(current).into_iter().chain(listed).collect(),
        (_, Some("boolean")) => vec![json!(true), json!(false)],
        (_, Some("integer" | "number")) => numbers(path, node, current, seed),
        _ if node::is_int_or_string(node) => {
            next_version(current).into_iter().chain(numbers(path, node, current, seed)).collect()
        }
        (_, Some("array")) => {
            let items = others(&path.child("0"), &node["items"], &current[0], seed);
            items.iter().map(|item| added(path, node, current, item, &Value::Null, seed)).collect()
        }
        _ if node::properties(node).is_some() => vec![section(path, node, current, true, seed)],
        _ => {
            let inner = node.get("additionalProperties").filter(|inner| inner.is_object());
            let value = inner
                .map_or(json!(MARKERS[0]), |inner| first(&path.child(MARKERS[0]), inner, &Value::Null, seed));
            vec![added(path, node, current, &json!({MARKERS[0]: value}), &Value::Null, seed)]
        }
    };
    let mut distinct = Vec::new();
    for value in all.into_iter().filter(|value| value != current && node::takes(node, value)) {
        if !distinct.contains(&value) {
            distinct.push(value);
        }
    }
    distinct
}

fn first(path: &FieldPath, node: &Value, unlike: &Value, seed: u64) -> Value {
    let other = others(path, node, unlike, seed).into_iter().next();
    // The name in Kubernetes' own references defaults to the empty string, which names nothing.
    node.get("default")
        .filter(|default| unlike.is_null() && *default != "")
        .cloned()
        .or(other)
        .unwrap_or(unlike.clone())
}

/// A new object with what the schema requires. `is_in_use` also names it and switches it on.
///
/// The other required values are taken from `sibling`, if it has them.
pub(super) fn section(path: &FieldPath, node: &Value, sibling: &Value, is_in_use: bool, seed: u64) -> Value {
    let mut fields = Map::new();
    for (key, inner) in node::properties(node).into_iter().flatten() {
        let identifies = IDENTIFYING.contains(&key.as_str()) && inner["type"] == "string";
        if node::requires(node, key) && !(is_in_use && identifies) && !sibling[key].is_null() {
            fields.insert(key.clone(), sibling[key].clone());
        } else if node::requires(node, key) || (is_in_use && identifies) {
            fields.insert(key.clone(), first(&path.child(key), inner, &sibling[key], seed));
        }
    }
    fields.extend(switch(node).filter(|_| is_in_use).map(|key| (key.to_owned(), json!(true))));
    fields.retain(|_, value| !value.is_null());
    Value::Object(fields)
}

/// The flag that turns a section on, if it has one.
pub(super) fn switch(node: &Value) -> Option<&'static str> {
    SWITCHES.into_iter().find(|key| node["properties"][key]["type"] == "boolean")
}

/// `current`, with `value` as another item of its list or merged into its map.
pub(super) fn added(
    path: &FieldPath,
    node: &Value,
    current: &Value,
    value: &Value,
    base: &Value,
    seed: u64,
) -> Value {
    if node["type"] == "array" {
        let item = added(&path.child("0"), &node["items"], &Value::Null, value, base, seed);
        return current.as_array().into_iter().flatten().cloned().chain([item]).collect();
    }
    if !value.is_object() {
        return value.clone();
    }
    let mut whole =
        if current.is_object() { current.clone() } else { section(path, node, &Value::Null, false, seed) };
    for part in [base].into_iter().filter(|base| base.is_object() && !current.is_object()).chain([value]) {
        let mut part = part.clone();
        node::prune(node, &mut part);
        json_patch::merge(&mut whole, &part);
    }
    whole
}

/// A map or a list in which the made-up entry of `value` stands many times, each time with other names.
pub(super) fn many(value: &Value, own: &Value) -> Option<Value> {
    let copy = |entry: &Value, number: usize, marker: &str| {
        let text = regex!("explore(-1)?|EXPLORE|7717")
            .replace_all(&entry.to_string(), |found: &Captures| match &found[0] {
                "7717" => (7717 + number).to_string(),
                "explore-1" => format!("{marker}-{number}"),
                word => format!("{word}{number}"),
            })
            .into_owned();
        serde_json::from_str::<Value>(&text).ok().filter(|copy| copy != entry)
    };
    match value {
        Value::Array(items) => {
            let (last, others) = items.split_last()?;
            others
                .iter()
                .cloned()
                .map(Some)
                .chain((1..=MANY).map(|number| copy(last, number, "explore")))
                .collect()
        }
        Value::Object(fields) => {
            let (key, inner) = fields.iter().find(|(key, _)| key.contains("explore"))?;
            let mut whole = if own.is_object() { own.clone() } else { json!({}) };
            for number in 1..=MANY {
                // The texts in a map seldom name objects, so they get no marker, for which objects would be made.
                let marker = if inner.is_string() { "explored" } else { "explore" };
                json_patch::merge(&mut whole, &copy(&json!({key: inner}), number, marker)?);
            }
            Some(whole)
        }
        _ => None,
    }
}

/// A map or a list with no entry.
pub(super) fn empty(node: &Value) -> Option<Value> {
    (node["type"] == "array")
        .then(|| json!([]))
        .or(node["additionalProperties"].is_object().then(|| json!({})))
}

/// The same text with its last number raised, as for the next version of an image or a larger size.
fn next_version(current: &Value) -> Option<Value> {
    let text = current.as_str()?;
    let digits = LAST_NUMBER.captures(text)?.get(1)?;
    let next = digits.as_str().parse::<u64>().ok()? + 1;
    Some(json!(format!("{}{next}{}", &text[..digits.start()], &text[digits.end()..])))
}

fn of_format(node: &Value) -> Option<Value> {
    Some(json!(match node["format"].as_str()? {
        "date-time" | "datetime" => "2030-07-07T07:07:07Z",
        "date" => "2030-07-07",
        "duration" => "77s",
        "byte" => "ZXhwbG9yZQ==",
        "uuid" => "77777777-7777-4777-8777-777777777777",
        "email" => "explore@example.com",
        "uri" => "https://explore.example.com",
        "ipv4" => "192.0.2.7",
        "ipv6" => "2001:db8::7",
        "cidr" => "192.0.2.0/24",
        _ => return None,
    }))
}

fn strings(path: &FieldPath, node: &Value, seed: u64) -> Vec<Value> {
    let length = node["minLength"].as_u64().unwrap_or(1).min(4096) as usize;
    let made = (0..2).filter_map(|number| match node["pattern"].as_str() {
        Some(text) => pattern::matching(text, chance(seed, path) + number),
        None => Some(["x", "y"][number].repeat(length)),
    });
    MARKERS.map(Value::from).into_iter().chain(made.map(Value::from)).collect()
}

fn numbers(path: &FieldPath, node: &Value, current: &Value, seed: u64) -> Vec<Value> {
    let (name, step) = (path.to_string().to_lowercase(), node["multipleOf"].as_i64().unwrap_or(1).max(1));
    let near = current
        .as_i64()
        .into_iter()
        .flat_map(|number| [number.saturating_add(step), number.saturating_sub(step)]);
    // A port from this range is also valid as a node port.
    let is_a_port = name.ends_with("port") || name.contains("port.");
    let usual = if is_a_port { [30100 + chance(seed, path) as i64 % 2000; 2] } else { [2 * step, 4 * step] };
    let limits = [(&node["minimum"], step), (&node["minimum"], 0), (&node["maximum"], 0)];
    let limits = limits
        .into_iter()
        .filter_map(|(limit, offset)| Some((limit.as_f64()? as i64).saturating_add(offset)));
    let whole = near.filter(|number| *number != 0).chain(usual).chain(limits).map(Value::from);
    whole.chain((node["type"] == "number").then(|| json!(0.5))).collect()
}

//! Matches objects against partial patterns, and describes the differences.

use std::fmt::Display;

use derive_more::{Display, Error};
use serde_json::Value;

use crate::output::secrets;

/// A check saw the cluster's state, and it was not the expected one.
///
/// Conditions return it, and so does a wait that runs out of time. It is kept apart from other
/// errors, such as a refused request, because only a mismatch says something about behaviour.
#[derive(Clone, Debug, Display, Error, PartialEq, Eq)]
pub struct Mismatch(#[error(not(source))] String);

impl Mismatch {
    /// A mismatch that says what was expected and what was seen.
    pub fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }

    /// `Ok` if `holds`, and otherwise a mismatch with this message.
    pub fn unless(holds: bool, message: impl Display) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::new(message)) }
    }

    /// Says which object the mismatch is about.
    #[must_use]
    pub fn of(self, subject: impl Display) -> Self {
        Self(format!("{subject}: {}", self.0))
    }
}

/// Checks that `actual` holds everything in `pattern`. The rules are on `conditions::has`.
pub(crate) fn matches(pattern: &Value, actual: &Value) -> Result<(), Mismatch> {
    judge(pattern, actual, differences)
}

/// Like `matches`, by kuttl's rules: lists must agree in length and order, and `null` is an ordinary value.
pub(crate) fn matches_in_order(pattern: &Value, actual: &Value) -> Result<(), Mismatch> {
    judge(pattern, actual, differences_in_order)
}

fn judge(
    pattern: &Value,
    actual: &Value,
    compare: fn(&str, &Value, &Value) -> Vec<String>,
) -> Result<(), Mismatch> {
    if actual["kind"] == "Secret" {
        // The pattern's values are registered too, so that the mismatch message shows neither side.
        [pattern, actual].into_iter().for_each(secrets::learn_fields);
    }
    let differences = compare("", pattern, actual);
    if !differences.is_empty() {
        secrets::learn(actual);
    }
    Mismatch::unless(differences.is_empty(), differences.join("; "))
}

fn differences_in_order(path: &str, pattern: &Value, actual: &Value) -> Vec<String> {
    match (pattern, actual) {
        (Value::Object(wanted), Value::Object(fields)) => {
            let of_field = |(key, wanted): (&String, &Value)| match fields.get(key) {
                Some(field) => differences_in_order(&format!("{path}.{key}"), wanted, field),
                None => difference(&format!("{path}.{key}"), wanted, "nothing"),
            };
            wanted.iter().flat_map(of_field).collect()
        }
        (Value::Array(wanted), Value::Array(items)) if wanted.len() == items.len() => {
            let pairs = wanted.iter().zip(items).enumerate();
            pairs
                .flat_map(|(index, (wanted, item))| {
                    differences_in_order(&format!("{path}[{index}]"), wanted, item)
                })
                .collect()
        }
        (Value::Array(wanted), Value::Array(items)) => difference(
            path,
            format!("a list of {}", wanted.len()),
            format!("one of {}: {actual}", items.len()),
        ),
        _ if pattern == actual => Vec::new(),
        _ => difference(path, pattern, actual),
    }
}

fn difference(path: &str, expected: impl Display, seen: impl Display) -> Vec<String> {
    vec![format!("{}: expected {expected}, saw {seen}", path.trim_start_matches('.'))]
}

fn differences(path: &str, pattern: &Value, actual: &Value) -> Vec<String> {
    match (pattern, actual) {
        (Value::Object(fields), Value::Object(_) | Value::Null) if !fields.is_empty() => fields
            .iter()
            .flat_map(|(key, field)| differences(&format!("{path}.{key}"), field, &actual[key]))
            .collect(),
        (Value::Object(_), Value::Object(_)) => Vec::new(),
        (Value::Array(wanted), Value::Array(items)) if !wanted.is_empty() && !items.is_empty() => {
            let closest = |wanted| {
                let each = items.iter().enumerate();
                each.map(|(index, item)| differences(&format!("{path}[{index}]"), wanted, item))
                    .min_by_key(Vec::len)
            };
            wanted.iter().filter_map(closest).flatten().collect()
        }
        // The API server omits empty lists, so `[]` also matches an absent field.
        (Value::Array(wanted), Value::Null) if wanted.is_empty() => Vec::new(),
        _ if pattern == actual => Vec::new(),
        _ => difference(path, shown(pattern), shown(actual)),
    }
}

fn shown(value: &Value) -> String {
    if value.is_null() { "nothing".to_owned() } else { value.to_string() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mismatch_gives_the_path_and_both_values() {
        let pod = json!({"spec": {"dns": "A", "ports": [{"n": "a", "p": 1}, {"n": "b", "p": 2}]}});
        let check = |pattern| matches(&pattern, &pod).map_err(|mismatch| mismatch.to_string());
        assert_eq!(check(json!({"spec": {"ports": [{"p": 2}], "host": null, "none": []}})), Ok(()));
        for (pattern, message) in [
            (json!({"spec": {"dns": "B"}}), r#"spec.dns: expected "B", saw "A""#),
            (json!({"spec": {"dns": null}}), r#"spec.dns: expected nothing, saw "A""#),
            (json!({"status": {"ok": true}}), "status.ok: expected true, saw nothing"),
            (json!({"status": {}}), "status: expected {}, saw nothing"),
            (json!({"spec": {"ports": [{"n": "b", "p": 3}]}}), "spec.ports[1].p: expected 3, saw 2"),
        ] {
            assert_eq!(check(pattern).unwrap_err(), message);
        }
        assert!(check(json!({"spec": {"ports": []}})).is_err());
    }
}

//! The changes of the resource that are tried for one field.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{FieldPath, Schema, catalog, node, values};
use crate::output::shorten;

/// What a variant is tried for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// All checks.
    Effect,
    /// All checks, but only if no earlier value has had an effect.
    Fallback,
    /// All checks but `no_effect`, since the default may be just the same.
    Presence,
    /// Only `crash` and `stuck`, with a value that no pod can run with.
    Recovery,
    /// Only what one creation and deletion show.
    Creation,
}

/// Two specs that differ in one field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Variant {
    pub path: FieldPath,
    pub from: Value,
    pub to: Value,
    pub purpose: Purpose,
    /// A pod spec has the same field, and the sample uses the section that this one is in.
    pub must_have_effect: bool,
}

impl Variant {
    /// Such as "spec.size set to 3", for one of the two specs.
    pub fn describe(&self, spec: &Value) -> String {
        match self.path.of(spec) {
            Value::Null => format!("{} left out", self.path),
            value => format!("{} set to {}", self.path, shorten(&value.to_string(), 160)),
        }
    }

    /// Whether the field turns its section on or off.
    pub fn is_a_switch(&self) -> bool {
        values::SWITCHES.contains(&self.path.name())
    }
}

impl Schema {
    /// `stored` is the sample's spec with the defaults that the server and the operator give it.
    pub fn variants(&self, path: &FieldPath, stored: &Value) -> Vec<Variant> {
        let (node, seed) = (node::at(&self.schema, path).unwrap_or(&Value::Null), self.seed);
        let parent =
            node::at(&self.schema, &path.parents().last().unwrap_or_default()).unwrap_or(&Value::Null);
        let (context, is_required) = (self.context(path), node::requires(parent, path.name()));
        let own = if is_required { path.of(&context) } else { path.of(&self.spec) };
        let from = path.set(&context, own.clone());
        // A default in a map or a list is the operator's to add, but a value must differ from a scalar one.
        let default = [path.of(stored), &node["default"]]
            .into_iter()
            .find(|value| !value.is_null() && !value.is_object() && !value.is_array());
        let current = if own.is_null() { default.unwrap_or(own) } else { own };

        let entry = catalog::entry(path, node);
        let mut tried = Vec::new();
        if let Some(given) = self.values.get(&path.to_string()) {
            tried.extend(given.iter().map(|value| (value.clone(), Purpose::Effect)));
        } else if entry.is_none() && node::properties(node).is_some() {
            let [bare, in_use] =
                [false, true].map(|is_in_use| values::section(path, node, own, is_in_use, seed));
            if own.is_null() && in_use != json!({}) {
                tried.push((in_use, Purpose::Presence));
            }
            tried.push((bare, Purpose::Creation));
        } else {
            let always = if node["enum"].is_array() { 3 } else { 1 };
            let others = values::others(path, node, current, seed).into_iter().take(always.max(2));
            tried.extend(
                others.enumerate().map(|(at, value)| {
                    (value, if at < always { Purpose::Effect } else { Purpose::Fallback })
                }),
            );
            let bad = entry.and_then(|entry| entry.bad.as_ref());
            tried.extend(
                bad.map(|bad| (values::added(path, node, own, bad, &Value::Null, seed), Purpose::Recovery)),
            );
            if node["type"] == "integer" && node::takes(node, &json!(0)) {
                tried.push((json!(0), Purpose::Creation));
            }
        }
        tried.extend((!is_required).then_some((Value::Null, Purpose::Presence)));

        let is_deprecated =
            node["description"].as_str().is_some_and(|text| text.to_lowercase().contains("deprecated"));
        let is_in_use = context == self.spec || path.parents().all(|parent| !parent.of(stored).is_null());
        let must_have_effect = entry.is_some_and(|entry| entry.for_pods) && is_in_use && !is_deprecated;
        let mut variants = Vec::<Variant>::new();
        for (value, purpose) in tried {
            let to = path.set(&from, value);
            if to != from && variants.iter().all(|earlier| earlier.to != to) {
                variants.push(Variant {
                    path: path.clone(),
                    from: from.clone(),
                    to,
                    purpose,
                    must_have_effect,
                });
            }
        }
        variants
    }

    /// The sample's spec, with the sections above the field added and switched on.
    fn context(&self, path: &FieldPath) -> Value {
        path.parents().fold(self.spec.clone(), |spec, parent| {
            let node = node::at(&self.schema, &parent).unwrap_or(&Value::Null);
            match values::switch(node) {
                _ if parent.of(&spec).is_null() && node["type"] == "array" => parent.set(&spec, json!([])),
                _ if parent.of(&spec).is_null() => {
                    parent.set(&spec, values::section(&parent, node, &Value::Null, true, self.seed))
                }
                Some(switch) if parent.child(switch) != *path => parent.child(switch).set(&spec, json!(true)),
                _ => spec,
            }
        })
    }
}

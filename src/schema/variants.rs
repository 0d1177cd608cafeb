//! The changes of the resource that are tried for one field.

use std::collections::BTreeSet;

use itertools::Itertools;
use regex::regex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{FieldPath, MARKERS, Schema, catalog, node, values};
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
    /// The same, and `unstable_order`, with many entries in a map or a list.
    Many,
}

impl Purpose {
    /// Whether a resource is also changed to the value and back.
    pub fn is_a_change(self) -> bool {
        !matches!(self, Self::Creation | Self::Many)
    }
}

/// Two specs that differ in one field, or in two.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Variant {
    pub path: FieldPath,
    pub from: Value,
    pub to: Value,
    pub purpose: Purpose,
    /// A pod spec has the same field, and the sample uses the section that this one is in.
    pub must_have_effect: bool,
    /// The other field of a pair.
    #[serde(default)]
    pub second: Option<FieldPath>,
    /// The field gets a marker and is not deprecated, so the marker belongs in some object.
    #[serde(default)]
    pub must_reach: bool,
    /// For such a field, a value for each other plain field of its section.
    #[serde(default)]
    pub siblings: Vec<(FieldPath, Value)>,
    /// The keys that the operator has asked for in the Secrets and ConfigMaps that are made up.
    #[serde(default)]
    pub keys: BTreeSet<String>,
}

impl Variant {
    /// Such as "spec.size set to 3", for one of the two specs.
    pub fn describe(&self, spec: &Value) -> String {
        let one = |path: &FieldPath| match path.of(spec) {
            Value::Null => format!("{path} left out"),
            value => format!("{path} set to {}", shorten(&value.to_string(), 160)),
        };
        [&self.path].into_iter().chain(&self.second).map(one).join(" and ")
    }

    /// The marker that the field gets, alone or in a map, a list or an embedded type.
    pub fn marker(&self) -> Option<&'static str> {
        let [old, new] = [&self.from, &self.to].map(|spec| self.path.of(spec).to_string());
        let is_new = |marker: &&str| new.contains(&format!("\"{marker}\"")) && !old.contains(marker);
        MARKERS
            .into_iter()
            .find(is_new)
            .filter(|_| matches!(self.purpose, Purpose::Effect | Purpose::Fallback))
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
            let many = tried.first().and_then(|(value, _)| values::many(value, own));
            let sizes = [(many, Purpose::Many), (values::empty(node), Purpose::Creation)];
            tried.extend(
                sizes.into_iter().filter_map(|(value, purpose)| {
                    Some((value.filter(|it| node::takes(node, it))?, purpose))
                }),
            );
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
                let (second, siblings, keys, must_reach) = Default::default();
                let mut variant = Variant {
                    path: path.clone(),
                    from: from.clone(),
                    to,
                    purpose,
                    must_have_effect,
                    second,
                    siblings,
                    keys,
                    must_reach,
                };
                if variant.marker().is_some() && !is_deprecated {
                    variant.siblings = self.siblings(path, parent, &variant.to);
                    variant.must_reach = true;
                }
                variants.push(variant);
            }
        }
        variants
    }

    /// Each switch of a section turned on, and each text that `spec` lacks set to another marker.
    fn siblings(&self, path: &FieldPath, section: &Value, spec: &Value) -> Vec<(FieldPath, Value)> {
        let (parent, stops_it) =
            (path.parents().last().unwrap_or_default(), regex!("(?i)paus|suspend|stop|disable|host"));
        let other = MARKERS[usize::from(path.of(spec).to_string().contains(MARKERS[0]))];
        let value = |(key, node): (&String, &Value)| {
            let sibling = parent.child(key);
            let value = match node["type"].as_str()? {
                "boolean" if !stops_it.is_match(key) => json!(true),
                "string" if node["enum"].is_null() => {
                    let first = values::others(&sibling, node, &Value::Null, self.seed).into_iter().next()?;
                    if first == MARKERS[0] {
                        json!(other)
                    } else {
                        sibling.of(spec).as_str().map_or(first, Value::from)
                    }
                }
                _ => return None,
            };
            (sibling != *path).then_some((sibling, value))
        };
        node::properties(section).into_iter().flatten().filter_map(value).collect()
    }

    /// The sample's spec, with the sections above the field added, switched on and selected.
    fn context(&self, path: &FieldPath) -> Value {
        path.parents().fold(self.spec.clone(), |spec, parent| {
            let node = node::at(&self.schema, &parent).unwrap_or(&Value::Null);
            match values::switch(node) {
                _ if parent.of(&spec).is_null() && node["type"] == "array" => parent.set(&spec, json!([])),
                _ if parent.of(&spec).is_null() => {
                    let section = values::section(&parent, node, &Value::Null, true, self.seed);
                    let selected =
                        self.selector(&parent).map_or(spec.clone(), |(path, value)| path.set(&spec, value));
                    parent.set(&selected, section)
                }
                Some(switch) if parent.child(switch) != *path => parent.child(switch).set(&spec, json!(true)),
                _ => spec,
            }
        })
    }

    /// In a union, an enum says which section counts, as `backend: s3` does for the section `s3`.
    pub(super) fn selector(&self, section: &FieldPath) -> Option<(FieldPath, Value)> {
        let parent = section.parents().last().unwrap_or_default();
        let mut siblings = node::at(&self.schema, &parent).and_then(node::properties).into_iter().flatten();
        let names_it =
            |value: &&Value| value.as_str().is_some_and(|text| text.eq_ignore_ascii_case(section.name()));
        let found =
            siblings.find_map(|(key, node)| Some((key, node["enum"].as_array()?.iter().find(names_it)?)));
        found.map(|(key, value)| (parent.child(key), value.clone()))
    }
}

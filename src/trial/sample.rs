//! The user's sample resource, and when it is ready.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use regex::regex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{NEIGHBOUR, Neighbour, references::is_reference};
use crate::{
    api::conditions::{Check, condition, has},
    config::Project,
    manifest::{ObjectKey, is_built_in},
};

#[derive(Clone, Default)]
pub(crate) struct Sample {
    /// As it stands in the names of cases.
    pub name: String,
    /// Its path as e2e.toml has it.
    pub file: String,
    /// The objects that are applied before the resource.
    pub companions: Vec<Value>,
    pub resource: Value,
    pub ready: Option<Readiness>,
    /// How long nothing may change, unless that is learnt.
    pub quiet: Duration,
    /// Objects that need not come back or go, each as "Kind" or "Kind/name".
    pub ignore: Vec<String>,
    /// The namespace to run in, in place of a new one.
    pub namespace: Option<String>,
    /// The labels of the pods that must not be replaced. Without it, that is all pods.
    pub selector: Option<String>,
    /// How long an upgrade is watched.
    pub observe: Duration,
    /// Each process of the operator gets a network namespace.
    pub own_network: bool,
}

impl Sample {
    pub fn with_spec(&self, spec: &Value) -> Value {
        let mut resource = self.resource.clone();
        // Some kinds have their fields at the top, and the server refuses a spec for them.
        let is_empty = spec.as_object().is_none_or(serde_json::Map::is_empty);
        if !spec.is_null() && (!is_empty || resource.get("spec").is_some()) {
            resource["spec"] = spec.clone();
        }
        resource
    }

    /// The names of the Secrets and ConfigMaps that come with it.
    pub fn references(&self) -> Vec<String> {
        let own = self.companions.iter().filter(|object| is_reference(object, None));
        own.map(|object| ObjectKey::of(object).name).unique().collect()
    }

    /// The sample as a user would copy it under another name. An operator may find an object by the resource's name,
    /// so each that has that in its own gets a copy too.
    pub(super) fn named(&self, name: &str) -> Self {
        let (old, mut copy) = (ObjectKey::of(&self.resource).name, self.clone());
        copy.resource["metadata"]["name"] = json!(name);
        for mut object in self.companions.iter().filter(|object| is_reference(object, None)).cloned() {
            let own = ObjectKey::of(&object).name;
            object["metadata"]["name"] = json!(own.replacen(&old, name, 1));
            copy.companions
                .extend((own.contains(&old) && own.len() + name.len() - old.len() <= 253).then_some(object));
        }
        copy
    }

    /// A second resource, after the objects that it needs and the first has not brought.
    pub(super) fn neighbour(&self, which: Neighbour) -> Vec<Value> {
        if which == Neighbour::SameName {
            return [&self.companions[..], std::slice::from_ref(&self.resource)].concat();
        }
        let copy = self.named(NEIGHBOUR);
        let spec = with_name_replaced(&self.resource["spec"], &ObjectKey::of(&self.resource).name, NEIGHBOUR);
        [&copy.companions[self.companions.len()..], &[copy.with_spec(&spec)]].concat()
    }
}

/// The spec with `new` for `old` in each field that may name an object.
pub(crate) fn with_name_replaced(spec: &Value, old: &str, new: &str) -> Value {
    match spec {
        Value::Array(items) => items.iter().map(|item| with_name_replaced(item, old, new)).collect(),
        Value::Object(fields) => {
            let replaced = |key: &str, value: &Value| match value.is_string() && !may_name_an_object(key) {
                true => value.clone(),
                false => with_name_replaced(value, old, new),
            };
            fields.iter().map(|(key, value)| (key.clone(), replaced(key, value))).collect()
        }
        _ if spec == old => json!(new),
        _ => spec.clone(),
    }
}

fn may_name_an_object(key: &str) -> bool {
    regex!("(?i)name$|secret|config|ref$|cert|^ca$|account|credentials").is_match(key)
        && !regex!("(?i)key$|^user|^(db|database)").is_match(key)
}

#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub(crate) enum Readiness {
    /// The resource is ready when the condition of this type is "True".
    Condition(String),
    /// The resource is ready when its status has these fields.
    Status(serde_json::Map<String, Value>),
}

impl Readiness {
    pub fn validate(&self) -> Result<()> {
        match self {
            Self::Status(fields) => ensure!(
                !fields.is_empty(),
                "`ready.status` is empty, so it would check nothing; name a field"
            ),
            Self::Condition(kind) => {
                ensure!(
                    !kind.is_empty() && !kind.contains('='),
                    "`ready.condition` is a condition's type alone, like \"Ready\""
                )
            }
        }
        Ok(())
    }

    pub fn check(&self, resource: &impl Serialize) -> Check {
        match self {
            Self::Condition(kind) => condition(kind, "True")(resource),
            Self::Status(fields) => has(json!({"status": fields}))(resource),
        }
    }
}

/// Returns the file's supporting objects, such as a Secret, and the operator's resource. That is the file's last
/// custom resource, or if it has none, its last object.
pub(crate) fn read(project: &Project, path: &Path) -> Result<(Vec<Value>, Value)> {
    let mut companions = project.read_objects(path)?;
    // Each case applies the sample in its own namespace.
    for metadata in companions.iter_mut().filter_map(|object| object["metadata"].as_object_mut()) {
        metadata.remove("namespace");
        // The owners of an object that was saved from another cluster are not here, so Kubernetes would collect it.
        metadata.remove("ownerReferences");
    }
    let last = companions.len().checked_sub(1).context("the sample is empty")?;
    let resource =
        companions.remove(companions.iter().rposition(|object| !is_built_in(object)).unwrap_or(last));
    ensure!(
        resource["metadata"]["name"].is_string(),
        "the resource in {} needs `metadata.name`",
        path.display()
    );
    Ok((companions, resource))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_resource_without_a_spec_gets_no_empty_one() {
        let with = |resource, spec| Sample { resource, ..Sample::default() }.with_spec(&spec);
        assert_eq!(with(json!({"data": 1}), json!({})), json!({"data": 1}));
        assert_eq!(with(json!({}), json!({"a": 1})), json!({"spec": {"a": 1}}));
        assert_eq!(with(json!({"spec": {"a": 1}}), json!({})), json!({"spec": {}}));
    }
}

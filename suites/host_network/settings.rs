//! `[suite.host_network]` in e2e.toml.

use std::{num::NonZeroU16, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use derive_more::Deref;
use kind_e2e::{Project, Value, json};
use serde::Deserialize;

use crate::trial::{Readiness, read_sample};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[cfg_attr(test, schemars(rename = "HostNetwork"))]
pub(crate) struct Table {
    sample: PathBuf,
    pub(super) ready: Readiness,
    pub(super) cluster_domain: Option<String>,
    #[serde(default)]
    pub(super) needs_all_replicas_to_start: bool,
    pub(super) components: Vec<Component>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct Component {
    pub name: String,
    pub switch: FieldPath,
    pub replicas: FieldPath,
    pub selector: String,
    pub service: String,
    pub port: NonZeroU16,
}

#[derive(Deref)]
pub(super) struct Settings {
    #[deref]
    table: Table,
    /// What the sample file has besides the resource, such as a Secret.
    pub companions: Vec<Value>,
    /// The operator's resource, with every switch removed.
    pub resource: Value,
}

impl Settings {
    pub fn check(table: Table, project: &Project) -> Result<Self> {
        let (companions, mut resource) = read_sample(project, &table.sample)?;
        let sample = table.sample.display();
        table.ready.validate()?;
        ensure!(
            !table.components.is_empty(),
            "`components` is empty; add a [[suite.host_network.components]]"
        );
        for (index, component) in table.components.iter().enumerate() {
            let Component { name, switch, replicas, selector, service, .. } = component;
            ensure!(
                !selector.contains(':'),
                "the selector of {name} must be written like \"app=demo,tier=db\""
            );
            let is_name =
                !service.is_empty() && service.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
            ensure!(is_name, "the service of {name} must be a Service's name alone");
            let has_root = switch.0.split('.').next().is_some_and(|key| resource.get(key).is_some());
            ensure!(
                has_root && matches!(switch.get(&resource), Value::Null | Value::Bool(_)),
                "the switch of {name} must be the whole path of a true-or-false field, like spec.hostNetwork"
            );
            ensure!(
                !selector.trim().is_empty(),
                "the selector of {name} is empty, so it would match every pod"
            );
            ensure!(
                replicas.count_in(&resource) > 0,
                "the resource in {sample} must set {}, the replicas of {name}, to 1 or more",
                replicas.0
            );
            if let Some(other) = table.components[..index].iter().find(|other| other.switch.0 == switch.0) {
                bail!("{} and {name} have the same switch, {}; give each its own", other.name, switch.0);
            }
            switch
                .set(&mut resource.clone(), json!(true))
                .with_context(|| format!("the switch of {name} in {sample}"))?;
            switch.remove(&mut resource);
        }
        Ok(Self { table, companions, resource })
    }

    /// The largest replica count. On the host network each replica needs a worker of its own.
    pub fn most_replicas(&self) -> usize {
        self.components.iter().map(|component| component.replicas.count_in(&self.resource)).max().unwrap_or(1)
    }
}

/// A field's path, as keys joined by dots. A number picks an item of a list: `spec.pools.0.replicas`.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(try_from = "String")]
pub(super) struct FieldPath(pub String);

impl TryFrom<String> for FieldPath {
    type Error = &'static str;

    fn try_from(path: String) -> Result<Self, Self::Error> {
        let is_key = |key: &str| !key.is_empty() && !key.contains(['[', '/', '~', ' ']);
        if path.split('.').all(is_key) {
            Ok(Self(path))
        } else {
            Err("write keys joined by dots, like spec.pools.0.hostNetwork")
        }
    }
}

impl FieldPath {
    pub fn count_in(&self, object: &Value) -> usize {
        self.get(object).as_u64().and_then(|count| count.try_into().ok()).unwrap_or(0)
    }

    pub fn get<'a>(&self, object: &'a Value) -> &'a Value {
        object.pointer(&pointer(&self.0)).unwrap_or(&Value::Null)
    }

    pub fn set(&self, object: &mut Value, value: Value) -> Result<()> {
        let mut place = object;
        for key in self.0.split('.') {
            place = match place {
                Value::Array(items) => key.parse().ok().and_then(|index: usize| items.get_mut(index)),
                Value::Object(_) | Value::Null => Some(&mut place[key]),
                _ => None,
            }
            .with_context(|| format!("cannot follow the path {} at `{key}`", self.0))?;
        }
        *place = value;
        Ok(())
    }

    fn remove(&self, object: &mut Value) {
        let (parent, key) = self.0.rsplit_once('.').unwrap_or(("", &self.0));
        if let Some(fields) = object.pointer_mut(&pointer(parent)).and_then(Value::as_object_mut) {
            fields.remove(key);
        }
    }
}

fn pointer(path: &str) -> String {
    path.split_terminator('.').flat_map(|key| ["/", key]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_reaches_into_lists_and_makes_missing_maps() {
        let mut object = json!({"spec": {"pools": [{"size": 3}]}});
        let path = |text: &str| FieldPath::try_from(text.to_owned()).unwrap();
        assert_eq!(path("spec.pools.0.size").count_in(&object), 3);

        path("spec.pools.0.net.host").set(&mut object, json!(true)).unwrap();
        assert_eq!(object["spec"]["pools"][0]["net"], json!({"host": true}));
        path("spec.pools.0.net.host").remove(&mut object);
        assert_eq!(object["spec"]["pools"][0]["net"], json!({}));

        assert!(path("spec.pools.1.host").set(&mut object, json!(true)).is_err());
        assert!(FieldPath::try_from("spec.pools[0]".to_owned()).is_err());
    }
}

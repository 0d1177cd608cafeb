//! The user's sample resource, and when it is ready.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    api::conditions::{Check, condition, has},
    config::Project,
    manifest::is_built_in,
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
        if !spec.is_null() {
            resource["spec"] = spec.clone();
        }
        resource
    }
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

//! Reading the user's sample resource, for the suites that work with any operator.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use kind_e2e::{
    Project, Value,
    conditions::{Check, condition, has},
    json,
    kube::api::DynamicObject,
};
use serde::Deserialize;

#[derive(Clone, Deserialize)]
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

    pub fn check(&self, resource: &DynamicObject) -> Check {
        match self {
            Self::Condition(kind) => condition(kind, "True")(resource),
            Self::Status(fields) => has(json!({"status": fields}))(resource),
        }
    }
}

/// Returns the file's supporting objects, such as a Secret, and its last object, the operator's resource.
pub(crate) fn read(project: &Project, path: &Path) -> Result<(Vec<Value>, Value)> {
    let mut companions = project.read_objects(path)?;
    // Each case applies the sample in its own namespace.
    for metadata in companions.iter_mut().filter_map(|object| object["metadata"].as_object_mut()) {
        metadata.remove("namespace");
    }
    let resource = companions.pop().context("the sample is empty")?;
    ensure!(
        resource["metadata"]["name"].is_string(),
        "the last object in {} needs `metadata.name`",
        path.display()
    );
    Ok((companions, resource))
}

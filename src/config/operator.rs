//! The `[operator]` table.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::Project;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OperatorTable {
    namespace: Option<String>,
    manifests: Vec<PathBuf>,
    #[serde(default)]
    images: Vec<Image>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    local: Option<LocalProcess>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Image {
    pub name: String,
    pub build: Option<CommandLine>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LocalProcess {
    pub build: Option<CommandLine>,
    pub command: CommandLine,
}

/// A program and its arguments. No shell reads them.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub(crate) struct CommandLine(pub Vec<String>);

impl TryFrom<Vec<String>> for CommandLine {
    type Error = &'static str;

    fn try_from(words: Vec<String>) -> Result<Self, Self::Error> {
        if words.is_empty() { Err("name a program, as in [\"make\", \"image\"]") } else { Ok(Self(words)) }
    }
}

#[derive(Clone)]
pub(crate) struct OperatorSettings {
    pub namespace: String,
    pub objects: Vec<Value>,
    pub images: Vec<Image>,
    pub env: BTreeMap<String, String>,
    pub local: Option<LocalProcess>,
}

impl OperatorTable {
    pub fn load(self, project: &Project) -> Result<OperatorSettings> {
        let mut objects = Vec::new();
        for path in &self.manifests {
            objects.extend(project.read_objects(path).context("operator.manifests")?);
        }
        anyhow::ensure!(
            !objects.is_empty() || self.local.is_some(),
            "operator.manifests is empty; list the files that deploy the operator"
        );
        let namespace = self.namespace.unwrap_or_else(|| "default".to_owned());
        Ok(OperatorSettings { namespace, objects, images: self.images, env: self.env, local: self.local })
    }
}

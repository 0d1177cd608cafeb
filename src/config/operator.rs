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
    /// Where the image is, if not in the engine.
    pub archive: Option<PathBuf>,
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

impl Image {
    /// Whether a container's `image` means this one, however the two are abbreviated.
    pub fn is(&self, reference: &Value) -> bool {
        fn short(name: &str) -> &str {
            let name = name.strip_prefix("docker.io/").unwrap_or(name);
            name.trim_start_matches("library/").trim_end_matches(":latest")
        }
        reference.as_str().is_some_and(|reference| short(reference) == short(&self.name))
    }
}

/// Otherwise a released image could be pulled and pass, with the new build never run.
fn check_images_are_used(images: &[Image], objects: &[Value]) -> Result<()> {
    let containers =
        objects.iter().filter_map(|object| object["spec"]["template"]["spec"]["containers"].as_array());
    let named: Vec<_> = containers.flatten().map(|container| &container["image"]).collect();
    anyhow::ensure!(
        images.is_empty() || named.iter().any(|name| images.iter().any(|image| image.is(name))),
        "no container in operator.manifests runs an image of operator.images; the manifests name {}",
        serde_json::json!(named)
    );
    Ok(())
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
        check_images_are_used(&self.images, &objects)?;
        let namespace = self.namespace.unwrap_or_else(|| "default".to_owned());
        Ok(OperatorSettings { namespace, objects, images: self.images, env: self.env, local: self.local })
    }
}

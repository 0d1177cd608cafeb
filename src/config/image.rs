//! An entry of `operator.images`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::{CommandLine, Overridable};

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Image {
    pub name: Overridable,
    /// A command that builds the image or its inputs. It runs before the `dockerfile` is built.
    pub build: Option<CommandLine>,
    pub dockerfile: Option<PathBuf>,
    pub context: Option<PathBuf>,
    /// An image archive to load, instead of taking the image from the engine.
    pub archive: Option<Overridable>,
    /// Every path that the build reads. On a kept cluster, the build is skipped if none has changed.
    #[serde(default)]
    pub sources: Vec<PathBuf>,
    /// The checkout of an earlier commit in which it is built, once.
    #[serde(skip)]
    pub checkout: Option<PathBuf>,
    /// The `GOFLAGS` of its build, under `--coverage`.
    #[serde(skip)]
    pub go_flags: Option<String>,
}

impl Image {
    /// Whether a container's `image` means this one, however the two are abbreviated.
    pub fn is(&self, reference: &Value) -> bool {
        fn short(name: &str) -> &str {
            let name = name.strip_prefix("docker.io/").unwrap_or(name);
            name.trim_start_matches("library/").trim_end_matches(":latest")
        }
        reference.as_str().is_some_and(|reference| short(reference) == short(&self.name.0))
    }

    pub fn is_built(&self) -> bool {
        self.build.is_some() || self.dockerfile.is_some()
    }

    pub(super) fn check(&self, project: &Path) -> Result<()> {
        let name = &self.name.0;
        ensure!(
            self.dockerfile.is_none() || self.archive.is_none(),
            "{name} has a `dockerfile` and an `archive`; keep one"
        );
        ensure!(
            self.dockerfile.is_some() || self.context.is_none(),
            "{name} has a `context` and no `dockerfile`; add one"
        );
        ensure!(
            self.sources.is_empty() || self.is_built(),
            "{name} has `sources`, and nothing builds it; remove them"
        );
        for path in self.sources.iter().map(|path| project.join(path)) {
            ensure!(path.exists(), "{} does not exist; correct the `sources` of {name}", path.display());
        }
        // With a `build` command these paths need not exist yet, because it may create them.
        if self.build.is_none() {
            let archive = self.archive.as_ref().map(|archive| PathBuf::from(&archive.0));
            for path in [&self.dockerfile, &self.context, &archive].into_iter().flatten() {
                let path = project.join(path);
                ensure!(path.exists(), "{name} needs {}, which does not exist", path.display());
            }
        }
        Ok(())
    }
}

/// Fails if no container uses one of `images`, because the cases would then test a released image instead.
pub(crate) fn check_images_are_used(images: &[Image], objects: &[Value]) -> Result<()> {
    let containers =
        objects.iter().filter_map(|object| object["spec"]["template"]["spec"]["containers"].as_array());
    let named: Vec<_> = containers.flatten().map(|container| &container["image"]).collect();
    ensure!(
        images.is_empty() || named.iter().any(|name| images.iter().any(|image| image.is(name))),
        "no container runs an image of `images`; the manifests name {}",
        serde_json::json!(named)
    );
    Ok(())
}

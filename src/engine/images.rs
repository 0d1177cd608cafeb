//! Building, pulling, listing and saving images.

use std::path::Path;

use anyhow::Result;

use super::{Engine, EngineKind, full_name, reference::short_name};
use crate::tools::{Cmd, Env};

const NO_ATTESTATIONS: &str = "BUILDX_NO_DEFAULT_ATTESTATIONS";

impl Engine {
    /// The environment of every build, a user's script included.
    ///
    /// In Docker's containerd store an attestation gives each build a new id, even of the same
    /// sources. The image would then be loaded again, and the operator restarted.
    pub fn build_env(&self) -> Env {
        self.env().set(NO_ATTESTATIONS, self.env.get(NO_ATTESTATIONS).unwrap_or("1".to_owned()))
    }

    /// The command that builds a Dockerfile.
    pub fn build(&self, image: &str, dockerfile: &Path, context: &Path) -> Cmd {
        let command = self.command().env(&self.build_env()).arg("build");
        command.flag("tag", image).flag("file", dockerfile).arg(context)
    }

    pub async fn pull(&self, image: &str) -> Result<()> {
        // Podman has no default registry for a short name.
        let image = if self.kind == EngineKind::Podman { full_name(image) } else { image.to_owned() };
        self.command().args(["pull", "--", &image]).run().await.map(drop)
    }

    pub async fn image_id(&self, image: &str) -> Result<String> {
        let id = self.command().args(["image", "inspect", "--format={{.Id}}", "--", image]).run().await?;
        Ok(id.trim().to_owned())
    }

    /// The name and id of every image. Names lose their `docker.io/` or `localhost/` prefix.
    pub async fn images(&self) -> Result<Vec<(String, String)>> {
        let list = self.command().args(["images", "--no-trunc", "--format={{.Repository}}:{{.Tag}} {{.ID}}"]);
        let listed = list.run().await?;
        let pairs = listed.lines().filter_map(|line| line.split_once(' '));
        Ok(pairs.map(|(name, id)| (short_name(name).to_owned(), id.to_owned())).collect())
    }

    pub async fn remove_image(&self, image: &str) -> Result<()> {
        self.command().args(["rmi", "--", image]).run().await.map(drop)
    }

    /// The command that prints an image archive to stdout, as Docker from a snap cannot write to the cache.
    pub fn save(&self, image: &str) -> Cmd {
        self.command().args(["save", "--", image])
    }
}

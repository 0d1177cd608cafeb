//! Getting images into the nodes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Nodes;
use crate::{
    event::progress,
    tools::{Cmd, Env, cache},
};

/// The id of the engine's image with this name.
pub(crate) async fn image_id(image: &str, engine: &Env) -> Result<String> {
    Cmd::new("docker").args(["image", "inspect", "--format={{.Id}}", "--", image]).env(engine).run().await
}

impl Nodes {
    /// Copies an image from the engine to every node, unless they have this build. Returns its id.
    pub async fn load_image(&self, image: &str, may_pull: bool) -> Result<String> {
        let engine = self.env();
        let inspect = || image_id(image, &engine);
        if may_pull && inspect().await.is_err() {
            let pull =
                progress::step(format!("Pulling {image}"), self.docker().args(["pull", "--", image]).run());
            pull.await.with_context(|| {
                format!("the engine has no image {image}, and cannot pull it; say how to build it")
            })?;
        }
        let id = inspect()
            .await
            .with_context(|| format!("the engine has no image {image}; its `build` must tag it so"))?;
        let load = async {
            let archive = tempfile::NamedTempFile::new_in(self.dir())?;
            self.docker().arg("save").flag("output", archive.path()).args(["--", image]).run().await?;
            self.import(archive.path(), image).await
        };
        self.load_once(image, id.trim(), load).await
    }

    /// Like `load_image`, from a file that `docker save` or the like has written.
    pub async fn load_archive(&self, image: &str, archive: &Path) -> Result<String> {
        let id = cache::fingerprint_of_file(archive)
            .with_context(|| format!("cannot read {}", archive.display()))?;
        self.load_once(image, &id, self.import(archive, image)).await
    }

    /// The id of the build that the nodes have, if it came from sources with this stamp.
    pub fn image_from(&self, image: &str, stamp: &str) -> Option<String> {
        let [id, sources] =
            ["image", "sources"].map(|topic| std::fs::read_to_string(self.note(topic, image)).ok());
        id.filter(|_| sources.as_deref() == Some(stamp))
    }

    /// Records what the build that was just loaded came from.
    pub fn note_sources(&self, image: &str, stamp: &str) -> Result<()> {
        Ok(std::fs::write(self.note("sources", image), stamp)?)
    }

    fn note(&self, topic: &str, image: &str) -> PathBuf {
        self.dir().join(format!("{topic}-{}", cache::fingerprint([image])))
    }

    async fn load_once(
        &self,
        image: &str,
        id: &str,
        load: impl Future<Output = Result<()>>,
    ) -> Result<String> {
        let loaded = self.note("image", image);
        if std::fs::read_to_string(&loaded).ok().as_deref() != Some(id) {
            // Until all nodes have the new build, they have neither.
            let _ = std::fs::remove_file(self.note("sources", image));
            let _ = std::fs::remove_file(&loaded);
            progress::step(format!("Loading {image} into the nodes"), load).await?;
            std::fs::write(loaded, id)?;
        }
        Ok(id.to_owned())
    }

    /// `kind load` imports all platforms. An archive from Docker's containerd store names all, and holds one.
    async fn import(&self, archive: &Path, image: &str) -> Result<()> {
        let import = async |node: String| {
            let command = self.docker().args(["exec", "--interactive", &node, "sh", "-ec", IMPORT]);
            command.input(archive).run().await.with_context(|| format!("cannot load {image} into {node}"))
        };
        futures::future::try_join_all(self.names().await?.into_iter().map(import)).await.map(drop)
    }
}

/// The node's snapshotter is overlayfs, unless kind has picked another for the engine's file system.
const IMPORT: &str = r#"snapshotter=$(sed -n 's/^ *snapshotter *= *"\(..*\)".*/\1/p' /etc/containerd/config.toml | head -n 1)
exec ctr --namespace=k8s.io images import --digests --snapshotter="${snapshotter:-overlayfs}" -"#;

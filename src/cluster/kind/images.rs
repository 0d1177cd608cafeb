//! Getting images into the nodes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Nodes;
use crate::{
    engine::full_name,
    event::progress,
    tools::{Cmd, cache},
};

impl Nodes {
    /// Copies an image from the engine to every node, unless they have this build. Returns its id.
    pub async fn load_image(&self, image: &str, may_pull: bool) -> Result<String> {
        let engine = self.engine();
        if may_pull && engine.image_id(image).await.is_err() {
            progress::step(format!("Pulling {image}"), engine.pull(image)).await.with_context(|| {
                format!("the engine has no image {image}, and cannot pull it; say how to build it")
            })?;
        }
        let id = engine.image_id(image).await;
        let id =
            id.with_context(|| format!("the engine has no image {image}; its `build` must tag it so"))?;
        // An archive of Podman's has the name `localhost/…`, and one of an image pulled by digest has none.
        self.load_once(image, &id, self.import(engine.save(image), image, true)).await
    }

    /// Like `load_image`, from a file that `docker save` or the like has written.
    pub async fn load_archive(&self, image: &str, archive: &Path) -> Result<String> {
        let id = cache::fingerprint_of_file(archive)
            .with_context(|| format!("cannot read {}", archive.display()))?;
        // The file may hold several images, so their own names count. But it cannot hold a name with a digest.
        self.load_once(image, &id, self.import(Cmd::new("cat").arg(archive), image, image.contains('@')))
            .await
    }

    /// Loads the probe image through the engine, which has the user's login, mirror and cache.
    ///
    /// If that fails, the nodes may still be able to pull it themselves.
    pub async fn provide_probe_image(&self, image: &str) {
        let is_provided = self.note("probe", image);
        let provide = async {
            let first = self.names().await?.into_iter().next().context("the cluster has no node")?;
            let built_in =
                self.exec(&first, &["ctr", "--namespace=k8s.io", "images", "list", "--quiet"]).await?;
            if built_in.lines().all(|name| name != full_name(image)) {
                self.load_image(image, true).await?;
            }
            anyhow::Ok(())
        };
        if !is_provided.exists() {
            if let Err(error) = provide.await {
                let cause = error.root_cause();
                progress::note(format_args!("warning: each node must pull the probe image {image}: {cause}"));
            }
            let _ = std::fs::write(is_provided, "");
        }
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
    ///
    /// `archive` prints the archive. With `needs_name`, the image in it is given the name `image`.
    async fn import(&self, archive: Cmd, image: &str, needs_name: bool) -> Result<()> {
        let name = if needs_name { full_name(image) } else { String::new() };
        let import = async |node: String| {
            let command = self.engine().exec(&node, &["sh", "-ec", IMPORT, "sh", &name]);
            let imported = command.input_from(archive.clone()).run().await;
            imported.with_context(|| format!("cannot load {image} into {node}"))
        };
        futures::future::try_join_all(self.names().await?.into_iter().map(import)).await.map(drop)
    }
}

/// The node's snapshotter is overlayfs, unless kind has picked another for the engine's file system.
const IMPORT: &str = r#"snapshotter=$(sed -n 's/^ *snapshotter *= *"\(..*\)".*/\1/p' /etc/containerd/config.toml | head -n 1)
exec ctr --namespace=k8s.io images import --digests --snapshotter="${snapshotter:-overlayfs}" ${1:+"--index-name=$1"} -"#;

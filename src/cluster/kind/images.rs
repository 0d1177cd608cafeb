//! Getting images into the nodes.

use std::{fs::File, path::Path};

use anyhow::{Context, Result};

use super::Nodes;
use crate::{
    cluster::record::LoadedImage,
    engine::full_name,
    output::{Warning, progress},
    tools::{Cmd, cache},
};

impl Nodes {
    /// Copies an image from the engine to every node, unless they have this build. Returns its id.
    pub async fn load_image(&self, image: &str, may_pull: bool) -> Result<String> {
        let engine = &self.engine;
        if may_pull && engine.image_id(image).await.is_err() {
            progress::step(format!("Pulling {image}"), engine.pull(image)).await.with_context(|| {
                format!("the engine has no image {image}, and cannot pull it; say how to build it")
            })?;
        }
        let id = engine.image_id(image).await;
        let id =
            id.with_context(|| format!("the engine has no image {image}; its `build` must use that tag"))?;
        // The import sets the name: Podman saves it as `localhost/…`, and an image pulled by digest has none.
        self.load_once(image, id, engine.save(image), true).await
    }

    /// Like `load_image`, from a file that `docker save` or the like has written.
    pub async fn load_archive(&self, image: &str, archive: &Path) -> Result<String> {
        let path = archive.to_owned();
        let id = tokio::task::spawn_blocking(move || cache::sha256(&File::open(path)?))
            .await?
            .with_context(|| format!("cannot read {}", archive.display()))?;
        // The archive may hold several images, so they keep their names. Only a digest name must be added.
        self.load_once(image, id, Cmd::new("cat").arg(archive), image.contains('@')).await
    }

    /// Loads the probe image through the engine, which has the user's login, mirror and cache.
    ///
    /// If that fails, the nodes may still be able to pull it themselves.
    pub async fn provide_probe_image(&self, image: &str) {
        let provide = async {
            let first = self.names().await?.into_iter().next().context("the cluster has no node")?;
            let built_in =
                self.exec(&first, &["ctr", "--namespace=k8s.io", "images", "list", "--quiet"]).await?;
            if built_in.lines().all(|name| name != full_name(image)) {
                self.load_image(image, true).await?;
            }
            anyhow::Ok(())
        };
        if self.state.record().probe_image.as_deref() != Some(image) {
            if let Err(error) = provide.await {
                let cause = error.root_cause();
                Warning::minor(format!("each node must pull the probe image {image}: {cause}")).raise();
            }
            let _ = self.state.update(|record| record.probe_image = Some(image.to_owned()));
        }
    }

    /// The id of the build that the nodes have, if it came from sources with this fingerprint.
    pub fn image_from(&self, image: &str, sources: &str) -> Option<String> {
        let loaded = self.state.record().images.remove(&key(image))?;
        (loaded.sources.as_deref() == Some(sources)).then_some(loaded.id)
    }

    /// Records the fingerprint of the sources of the build that was just loaded.
    pub fn note_sources(&self, image: &str, sources: Option<String>) -> Result<()> {
        self.state.update(|record| {
            _ = record.images.entry(key(image)).and_modify(|loaded| loaded.sources = sources)
        })
    }

    /// `archive` prints an archive with the build `id`. With `needs_name`, the image in it is given the name `image`.
    async fn load_once(&self, image: &str, id: String, archive: Cmd, needs_name: bool) -> Result<String> {
        if self.state.record().images.get(&key(image)).is_none_or(|loaded| loaded.id != id) {
            // If loading stops half way, the nodes have different builds, and neither may be trusted.
            self.state.update(|record| _ = record.images.remove(&key(image)))?;
            let load = self.import(archive, image, needs_name);
            progress::step(format!("Loading {image} into the nodes"), load).await?;
            let loaded = LoadedImage { id: id.clone(), sources: None };
            self.state.update(|record| _ = record.images.insert(key(image), loaded))?;
        }
        Ok(id)
    }

    /// Imports an archive into every node. `kind load` is not used because it imports all platforms, and an
    /// archive from Docker's containerd store lists them all but holds only one.
    async fn import(&self, archive: Cmd, image: &str, needs_name: bool) -> Result<()> {
        let name = if needs_name { full_name(image) } else { String::new() };
        let import = async |node: String| {
            let command = self.engine.exec(&node, &["sh", "-ec", IMPORT, "sh", &name]);
            let imported = command.input_from(archive.clone()).run().await;
            imported.with_context(|| format!("cannot load {image} into {node}"))
        };
        futures::future::try_join_all(self.names().await?.into_iter().map(import)).await.map(drop)
    }
}

fn key(image: &str) -> String {
    cache::fingerprint([image])
}

/// The node's snapshotter is overlayfs, unless kind has picked another for the engine's file system.
const IMPORT: &str = r#"snapshotter=$(sed -n 's/^ *snapshotter *= *"\(..*\)".*/\1/p' /etc/containerd/config.toml | head -n 1)
exec ctr --namespace=k8s.io images import --digests --snapshotter="${snapshotter:-overlayfs}" ${1:+"--index-name=$1"} -"#;

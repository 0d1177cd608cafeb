use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::{
    cluster::slot::Slot,
    event::progress,
    tools::{Cmd, Env, cache},
};

/// The containers that are a kind cluster's nodes.
#[derive(Clone)]
pub(crate) struct Nodes {
    cluster: String,
    dir: PathBuf,
    engine: Env,
}

impl Nodes {
    pub(super) fn new(slot: &Slot, engine: Env) -> Self {
        Self { cluster: slot.name.clone(), dir: slot.dir.clone(), engine }
    }

    /// The environment in which `docker` and `kind` reach these nodes.
    pub fn env(&self) -> Env {
        self.engine.clone().set("KIND_CLUSTER_NAME", &self.cluster)
    }

    /// Copies an image from the engine to every node, unless they have this build. Returns its id.
    pub async fn load_image(&self, image: &str) -> Result<String> {
        let inspected = self.docker().args(["image", "inspect", "--format={{.Id}}", "--", image]).run().await;
        let id = inspected
            .with_context(|| format!("the engine has no image {image}; its `build` must tag it so"))?;
        let loaded = self.dir.join(format!("image-{}", cache::fingerprint([image])));
        if std::fs::read_to_string(&loaded).ok().as_ref() != Some(&id) {
            let load = async {
                let archive = tempfile::NamedTempFile::new_in(&self.dir)?;
                let save = self.docker().arg("save").flag("output", archive.path());
                // From Docker's containerd store, only a single platform loads. Older Dockers lack the flag.
                let platform =
                    self.docker().args(["version", "--format={{.Server.Os}}/{{.Server.Arch}}"]).run().await?;
                if save.clone().flag("platform", platform.trim()).args(["--", image]).run().await.is_err() {
                    save.args(["--", image]).run().await?;
                }
                let kind = super::kind(&self.engine).await?;
                kind.args(["load", "image-archive"])
                    .flag("name", &self.cluster)
                    .arg(archive.path())
                    .run()
                    .await
            };
            progress::step(format!("Loading {image} into the nodes"), load).await?;
            std::fs::write(loaded, &id)?;
        }
        Ok(id.trim().to_owned())
    }

    /// The names of the containers, which are those of their Nodes too.
    pub async fn names(&self) -> Result<Vec<String>> {
        let label = format!("--filter=label=io.x-k8s.kind.cluster={}", self.cluster);
        let listed = self.docker().args(["ps", "--all", "--format={{.Names}}", &label]).run().await?;
        // With several control planes, kind adds a container that is no node.
        Ok(listed
            .lines()
            .filter(|name| !name.ends_with("external-load-balancer"))
            .map(str::to_owned)
            .collect())
    }

    pub(super) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(super) fn docker(&self) -> Cmd {
        Cmd::new("docker").env(&self.engine)
    }
}
